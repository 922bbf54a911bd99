"""The check before any work: what each file holds, what is wrong with it, and where to cut it."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from hcol.borrowing import BORROWER, Stamp, local_stamp
from hcol.columns.branches import Origin, choices_for
from hcol.columns.io.cache_store import ColumnCache, Store
from hcol.columns.io.cached_sources import open_cached
from hcol.columns.io.locations import ReadError, is_remote, with_retries
from hcol.columns.io.remote import AHEAD
from hcol.columns.io.sources import FileBranches, RunsTotals, Source, open_source
from hcol.engine.fingerprints import stamp_or_none
from hcol.engine.inputs.filesets import Fileset
from hcol.engine.processor import ColumnProcessor
from hcol.errors import InputError

#: How many of a file's events a processor's `check` sees.
FIRST_EVENTS = 1000
#: Past this many files of a dataset, that check waits for the file's first chunk wherever doing it
#: beforehand would take about as long as the work.
FIRST_FILES = 16
_KEPT = 2


class OpenFiles:
    """The files that one thread has open. A copy sent to a worker starts with none."""

    def __init__(self, cache: ColumnCache | None = None) -> None:
        self._sources: dict[str, Source] = {}
        self.cache = cache
        self._opening: dict[tuple[str, str | None], Future[Source]] = {}

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(AHEAD, "hcol-opening")

    def open_ahead(self, file: "File", names: Sequence[str] = (), span: Any = (0, 0)) -> None:
        """Start to open a remote file, and to fetch these branches, while other work goes on."""
        key, opener = (file.path, file.tree), self._open

        def opened() -> Source:
            (source := opener(*key)).expect(names, *span)
            return source

        if opening := self._opening.get(key):
            if opening.done() and not opening.exception():
                opening.result().expect(names, *span)
        elif file.path in self._sources:
            self._sources[file.path].expect(names, *span)
        elif len(self._opening) <= AHEAD and is_remote(file.path):
            self._opening[key] = self._threads.submit(copy_context().run, opened)

    @cached_property
    def _open(self) -> Callable[[str, str | None], Source]:
        # On first use, so that the cache's folder is made only where files are read.
        return partial(open_cached, Store(self.cache).trimmed()) if self.cache else open_source

    @contextmanager
    def source(self, path: str, tree: str | None) -> Iterator[Source]:
        source = self._sources.pop(path, None)
        if source is not None and source.tree != tree:
            source.close()
            source = None
        if source is None and (opening := self._opening.pop((path, tree), None)):
            source = opening.result()
        source = source or self._open(path, tree)
        try:
            yield source
        finally:
            # Another try starts from a new connection.
            if source.failure:
                source.close()
            else:
                source.flush()
                self._sources[path] = source
            self._keep(_KEPT)

    def close(self) -> None:
        self._keep(0)
        self.drop_unused()

    def drop_unused(self) -> None:
        """Close what was opened ahead and then not needed."""
        while self._opening:
            opening = self._opening.popitem()[1]
            opening.add_done_callback(lambda done: done.exception() or done.result().close())

    def _keep(self, count: int) -> None:
        while len(self._sources) > count:
            self._sources.pop(next(iter(self._sources))).close()

    def __del__(self) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, (self.cache,)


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
    #: How the client sees it, so that no worker need ask whether its own is the same file.
    clients_stamp: Stamp = None
    file_id: str = ""
    stored_bytes: int = 0
    stamp: Any = None
    events: int | None = None
    runs: RunsTotals | None = None
    before_cuts: RunsTotals | None = None
    is_data: bool | None = None
    #: What the processor's `conventions` gave.
    conventions: Mapping[str, str] = field(default_factory=dict)
    chunks: int = 0

    @property
    def origin(self) -> Origin:
        return Origin(self.dataset, self.path, self.file_id, self.metadata)

    def is_in(self, source: Source) -> bool:
        """Whether this is still the file that the check found."""
        found = source.file_id, source.num_entries, source.stored_bytes
        return found == (self.file_id, self.events, self.stored_bytes)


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


def survey(file: File, processor: Any, chunk_size: int | None, open_files: OpenFiles) -> Finding:
    """Check a file and cut it into chunks, on a worker or in this process."""
    start = time.perf_counter()
    try:
        finding = with_retries(file.path, lambda: _look(file, processor, chunk_size, open_files))
    except InputError as error:
        if isinstance(error, ReadError) and error.path == file.path:
            finding = Finding(file, unreadable=error.reason)
        else:
            finding = Finding(file, problems=[str(error)])
    return replace(finding, seconds=time.perf_counter() - start)


def _look(file: File, processor: Any, chunk_size: int | None, open_files: OpenFiles) -> Finding:
    # Taken before the file is opened, as a remote file's own is.
    stamp = None if is_remote(file.path) else stamp_or_none(file.path)
    with open_files.source(file.path, file.tree) as source:
        stamp = stamp or (source.remote.stamp if source.remote else stamp_or_none(file.path))
        file = replace(
            file,
            tree=source.tree,
            file_id=source.file_id,
            stored_bytes=source.stored_bytes,
            stamp=stamp,
            events=source.num_entries,
            runs=source.runs_totals(),
            before_cuts=source.before_cuts(),
        )
        columns, problems = examine(processor, source, file.origin, with_events=False)
        if problems:
            return Finding(file, problems=problems)
        with source.reading("its index"):
            if file.checked_late and stamp and is_one_chunk(source, stamp[0], chunk_size):
                edges = np.array([0, source.num_entries])
            else:
                edges = chunk_edges(source, columns, chunk_size)
                late = file.checked_late and _starts_with_most(source, columns)
                file = replace(file, checked_late=late)
        if not file.checked_late:
            problems = examine(processor, source, file.origin)[1]
        if isinstance(processor, ColumnProcessor):
            file = replace(file, is_data=processor.is_data(source.names, file.origin))
            if not problems:
                conventions = processor.conventions(_first_events(source, file.origin))
                file = replace(file, conventions=conventions)
    return Finding(replace(file, chunks=len(edges) - 1), edges, problems=problems)


def _starts_with_most(source: Source, columns: Collection[str]) -> bool:
    """Whether reading the first events inflates much of the file, as with one row group."""
    entries = source.num_entries
    return entries > 0 and any((2 * source.edges(name)[1:2] >= entries).any() for name in columns)


def _first_events(source: Source, origin: Origin) -> FileBranches:
    return FileBranches(source, origin, 0, min(source.num_entries, FIRST_EVENTS))


def examine(
    processor: Any, source: Source, origin: Origin, with_events: bool = True
) -> tuple[Collection[str], list[str]]:
    """The branches that a processor declares for a file, and its problems with that file."""
    if not isinstance(processor, ColumnProcessor):
        return (), []
    try:
        columns = list(dict.fromkeys(processor.columns(source.names, origin)))
        if missing := [name for name in columns if name not in source.names]:
            if choices := choices_for(missing[0], source.names):
                raise InputError(f"{source.path} has several branches {missing[0]}{choices}")
            kind = "branches" if len(missing) > 1 else "branch"
            raise InputError(
                f"{source.path} lacks the {kind} {', '.join(missing)}: leave the file out, or "
                "change the settings that name what is read"
            )
        if with_events:
            source.expect(columns, 0, FIRST_EVENTS)
            processor.check(_first_events(source, origin))
    except InputError as error:
        if source.failure:
            raise source.failure from None
        return (), [str(error) if source.path in str(error) else f"{source.path}: {error}"]
    return columns, []


def introduce(files: Iterable[File]) -> None:
    """Tell a worker what the client has under these files' names."""
    if borrower := BORROWER.get():
        borrower.stamps.update((file.path, file.clients_stamp) for file in files)


def is_replaced(file: File) -> bool:
    """Whether a URL now gives other events. Unlike an open file, it changes under its reader."""
    if stamp_or_none(file.path) in (None, file.stamp):
        return False
    # Replicas of one file may differ in their times.
    with with_retries(file.path, partial(open_source, file.path, file.tree)) as source:
        return not file.is_in(source)


def listed_files(fileset: Fileset) -> list[File]:
    listed = [
        (name, *file, dataset.metadata, index >= FIRST_FILES, local_stamp(file.path))
        for name, dataset in fileset.items()
        for index, file in enumerate(dataset.files)
    ]
    return [File(number, *about) for number, about in enumerate(listed)]


#: A chunk's size by default: this many events, or fewer if their branches exceed `CHUNK_BYTES`.
CHUNK_EVENTS = 100_000
CHUNK_BYTES = 128 << 20


def is_one_chunk(source: Source, file_bytes: int | None, chunk_size: int | None) -> bool:
    """Whether a file is so small that its branches need not be looked at to cut it."""
    is_small = file_bytes is not None and 4 * file_bytes <= CHUNK_BYTES
    return is_small and 0 < source.num_entries <= (chunk_size or CHUNK_EVENTS)


def chunk_edges(source: Source, columns: Collection[str], chunk_size: int | None) -> np.ndarray:
    """The first entry of each chunk, and then the number of entries.

    No chunk exceeds `chunk_size`. Where it costs under half of that, a chunk ends with a basket of
    every column, so that none is decompressed on two workers.
    """
    if chunk_size is None:
        fitting = CHUNK_BYTES / max(source.bytes_per_event(columns), 1)
        chunk_size = int(np.clip(fitting, 1, CHUNK_EVENTS))
    common = reduce(np.intersect1d, map(source.edges, columns)) if columns else _any_edges(source)
    edges = [0]
    while edges[-1] < source.num_entries:
        stop = min(edges[-1] + chunk_size, source.num_entries)
        aligned = int(common[common.searchsorted(stop, "right") - 1])
        is_near = stop < source.num_entries and 2 * (aligned - edges[-1]) > chunk_size
        edges.append(aligned if is_near else stop)
    return np.array(edges, np.int64)


def _any_edges(source: Source) -> np.ndarray:
    """The first branch's, as a hint. Nobody may need that branch, so it may be unreadable."""
    for name in islice(source.names, 1):
        with suppress(ValueError):
            return source.edges(name)
    return np.zeros(1, np.int64)
