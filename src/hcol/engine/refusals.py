"""Judging the input as a whole, from what the survey found in each file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hcol.columns.locations import ReadError
from hcol.engine.filesets import DEFAULT_DATASET
from hcol.engine.survey import File, Finding
from hcol.errors import InputError

SKIP_ADVICE = " (--skip-bad-files, or skip_bad_files=True, leaves out such files and lists them)"
DATA_DATASET = "data"
_PROBLEMS_SHOWN = 200


def with_data_apart(findings: Sequence[Finding]) -> list[Finding]:
    """Give data a dataset of its own, where it came with simulation and neither was named."""
    files = [finding.file for finding in findings]
    if DEFAULT_DATASET not in _mixed(files) or any(f.dataset == DATA_DATASET for f in files):
        return list(findings)
    return [
        replace(finding, file=replace(file, dataset=DATA_DATASET))
        if file.is_data and file.dataset == DEFAULT_DATASET
        else finding
        for finding, file in zip(findings, files, strict=True)
    ]


def _mixed(files: Sequence[File]) -> dict[str, str]:
    """The problem of each dataset that holds both data and simulation."""
    paths = {(file.dataset, file.is_data): file.path for file in reversed(files)}
    return {
        name: f"dataset {name!r} holds data ({path}) and simulation ({paths[name, False]}), whose "
        "weights cannot be added: make them two datasets"
        for (name, is_data), path in paths.items()
        if is_data and (name, False) in paths
    }


def refuse_problems(findings: Sequence[Finding], skip_bad_files: bool) -> None:
    """Raise one error that lists everything wrong with the input."""
    files = [finding.file for finding in findings]
    problems = [*_duplicates(files), *_mixed(files).values()]
    problems += [problem for finding in findings for problem in finding.problems]
    unreadable = [ReadError(f.file.path, f.unreadable) for f in findings if f.unreadable]
    if unreadable and not (skip_bad_files and len(unreadable) < len(findings)):
        problems += map(str, unreadable)
        if len(unreadable) < len(findings):
            problems[-1] += SKIP_ADVICE
    if len(problems) > 1:
        lines = [f"the input has {len(problems)} problems:", *problems[:_PROBLEMS_SHOWN]]
        more = len(problems) - _PROBLEMS_SHOWN
        raise InputError("\n  ".join([*lines, f"and {more} more"] if more > 0 else lines))
    if problems:
        raise InputError(problems[0])


def _duplicates(files: Sequence[File]) -> list[str]:
    first: dict[Any, File] = {}
    problems = []
    for file in files:
        # Files with nothing to count twice may well have the same bytes.
        identity = file.file_id if file.events or file.runs else file.path
        other = first.setdefault((identity, file.tree), file)
        if other is not file:
            names = [
                f"{f.path} (in {f.dataset!r})" if file.dataset != other.dataset else f.path
                for f in (other, file)
            ]
            problems.append(
                f"{names[0]} and {names[1]} are the same file, so its events would count twice: "
                "list it once"
            )
    return problems
