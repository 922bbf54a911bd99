"""The check before any work: what each file holds, and every reason to refuse the input."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hcol.columns.branches import Origin
from hcol.columns.locations import ReadError, with_retries
from hcol.columns.sources import FileBranches, RunsTotals, Source
from hcol.engine.chunks import chunk_edges, is_one_chunk
from hcol.engine.filesets import DEFAULT_DATASET, Fileset
from hcol.engine.fingerprints import stamp_or_none
from hcol.engine.open_files import OpenFiles
from hcol.engine.processor import ColumnProcessor
from hcol.errors import InputError

#: How many of a file's events a processor's `check` sees.
FIRST_EVENTS = 1000
#: Past this many files of a dataset, one of a single small chunk gets that check as it is
#: processed: checking it beforehand would take as long again.
FIRST_FILES = 16
SKIP_ADVICE = " (--skip-bad-files, or skip_bad_files=True, leaves out such files and lists them)"
DATA_DATASET = "data"
_PROBLEMS_SHOWN = 200


@dataclass(frozen=True)
class File:
    """An input file, as the fileset gives it and then as the check finds it."""

    number: int
    dataset: str
    path: str
    tree: str | None
    metadata: Mapping[str, Any]
    #: Whether the processor's `check` may wait, and then whether it does.
    checked_late: bool = False
    file_id: str = ""
    stamp: Any = None
    events: int | None = None
    runs: RunsTotals | None = None
    is_data: bool | None = None
    chunks: int = 0

    @property
    def origin(self) -> Origin:
        return Origin(self.dataset, self.path, self.file_id, self.metadata)


@dataclass(frozen=True)
class Finding:
    file: File
    #: The first entry of each chunk, and then the number of entries.
    edges: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    #: Why the file cannot be read, which can be skipped.
    unreadable: str | None = None
    #: Why it would give a wrong result, which cannot.
    problems: Sequence[str] = ()
    #: How long the check took.
    seconds: float = 0.0


@dataclass
class Surveyor:
    """Checks files, on a worker or in this process."""

    processor: Any
    chunk_size: int | None
    open_files: OpenFiles

    def __call__(self, files: Sequence[File]) -> list[Finding]:
        return [self._timed(file) for file in files]

    def _timed(self, file: File) -> Finding:
        start = time.perf_counter()
        return replace(self._finding(file), seconds=time.perf_counter() - start)

    def _finding(self, file: File) -> Finding:
        try:
            return with_retries(file.path, lambda: self._look(file))
        except InputError as error:
            if isinstance(error, ReadError) and error.path == file.path:
                return Finding(file, unreadable=error.reason)
            return Finding(file, problems=[str(error)])

    def _look(self, file: File) -> Finding:
        stamp = stamp_or_none(file.path)
        with self.open_files.source(file.path, file.tree) as source:
            file = replace(
                file,
                tree=source.tree,
                file_id=source.file_id,
                stamp=stamp,
                events=source.num_entries,
                runs=source.runs_totals(),
                checked_late=file.checked_late
                and stamp is not None
                and is_one_chunk(source.num_entries, stamp[0], self.chunk_size),
            )
            columns, problems = examine(self.processor, source, file.origin, not file.checked_late)
            if problems:
                return Finding(file, problems=problems)
            if isinstance(self.processor, ColumnProcessor):
                file = replace(file, is_data=self.processor.is_data(source.names, file.origin))
            edges = np.array([0, source.num_entries])
            if not file.checked_late:
                with source.reading("its index"):
                    edges = chunk_edges(source, columns, self.chunk_size)
        return Finding(replace(file, chunks=len(edges) - 1), edges)


def examine(
    processor: Any, source: Source, origin: Origin, with_events: bool = True
) -> tuple[Collection[str], list[str]]:
    """The branches that a processor declares for a file, and its problems with that file."""
    if not isinstance(processor, ColumnProcessor):
        return (), []
    try:
        columns = list(dict.fromkeys(processor.columns(source.names, origin)))
        if missing := [name for name in columns if name not in source.names]:
            kind = "branches" if len(missing) > 1 else "branch"
            raise InputError(
                f"{source.path} lacks the {kind} {', '.join(missing)}: leave the file out, or "
                "change the settings that name what is read"
            )
        if with_events:
            processor.check(FileBranches(source, origin, 0, min(source.num_entries, FIRST_EVENTS)))
    except InputError as error:
        if source.failure:
            raise source.failure from None
        return (), [str(error) if source.path in str(error) else f"{source.path}: {error}"]
    return columns, []


def listed_files(fileset: Fileset) -> list[File]:
    listed = [
        (name, *file, dataset.metadata, index >= FIRST_FILES)
        for name, dataset in fileset.items()
        for index, file in enumerate(dataset.files)
    ]
    return [File(number, *about) for number, about in enumerate(listed)]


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
