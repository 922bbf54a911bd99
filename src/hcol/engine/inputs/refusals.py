"""Judging the input as a whole, from what the survey found in each file."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from hcol.columns.io.locations import ReadError, is_url, with_retries
from hcol.columns.io.sources import open_source
from hcol.engine.fingerprints import fingerprint
from hcol.engine.inputs.filesets import DEFAULT_DATASET
from hcol.engine.inputs.survey import File, Finding
from hcol.errors import InputError

SKIP_ADVICE = " (--skip-bad-files, or skip_bad_files=True, leaves out such files and lists them)"
_SHARING = ", or pass shared_files=True if each dataset takes other events from it"
DATA_DATASET = "data"
_PROBLEMS_SHOWN = 200
_QUICK_TO_READ = 16 << 20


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


def refuse_problems(
    findings: Sequence[Finding], skip_bad_files: bool, shared_files: bool = False
) -> None:
    """Raise one error that lists everything wrong with the input."""
    files = [finding.file for finding in findings]
    problems = [*_duplicates(files, shared_files), *_mixed(files).values(), *_disagreements(files)]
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


def _disagreements(files: Sequence[File]) -> list[str]:
    paths: dict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        for subject, meaning in file.conventions.items():
            paths[subject].setdefault(meaning, file.path)
    return [
        f"the files disagree on {subject}: "
        + "; ".join(f"{meaning} in {path}" for meaning, path in meanings.items())
        for subject, meanings in paths.items()
        if len(meanings) > 1
    ]


def _duplicates(files: Sequence[File], shared_files: bool) -> list[str]:
    pairs: list[tuple[File, File]] = []
    for alike in _groups(files, lambda f: (_outline(f), shared_files and fingerprint(f.metadata))):
        # Once the input is refused anyway, large files are not read through just to be listed.
        is_moot = bool(pairs) and alike[0].stored_bytes > _QUICK_TO_READ
        for first, *others in [alike] if is_moot else _with_same_events(alike):
            pairs += [(first, other) for other in others]
    problems = []
    for first, other in sorted(pairs, key=lambda pair: pair[1].number):
        names = [
            f"{file.path} (in {file.dataset!r})" if first.dataset != other.dataset else file.path
            for file in (first, other)
        ]
        problems.append(
            f"{names[0]} and {names[1]} are the same file, so its events would count twice: "
            "list it once" + _SHARING * (fingerprint(first.metadata) != fingerprint(other.metadata))
        )
    return problems


def _outline(file: File) -> Hashable:
    """What a file shares with its copies, and now and then with another file of the same UUID."""
    # Files with nothing to count twice may well have the same bytes.
    if not file.events and not file.runs:
        return file.path, file.tree
    tree = (file.tree or "").partition(";")[0]
    return file.file_id, tree, file.events, file.stored_bytes, repr(file.runs)


def _with_same_events(alike: list[File]) -> Iterable[list[File]]:
    places = {_place(file): file for file in alike}
    if len(places) == 1:
        return [alike]
    try:
        digests = {place: _events_digest(file) for place, file in places.items()}
    except ReadError:
        # Only the workers can reach them. Counting events twice is the worse mistake.
        return [alike]
    return _groups(alike, lambda file: digests[_place(file)])


def _place(file: File) -> str:
    return file.path if is_url(file.path) else os.path.realpath(file.path)


def _events_digest(file: File) -> str:
    def attempt() -> str:
        with open_source(file.path, file.tree) as source:
            return source.events_digest()

    return with_retries(file.path, attempt)


def _groups(files: Sequence[File], key: Callable[[File], Hashable]) -> Iterator[list[File]]:
    """The files that share their key with another."""
    by_key = defaultdict(list)
    for file in files:
        by_key[key(file)].append(file)
    return (group for group in by_key.values() if len(group) > 1)
