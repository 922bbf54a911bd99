"""What a worker does with chunks: read, process, keep and add."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any

from hcol.columns.io.cache_store import ColumnCache
from hcol.columns.io.locations import ReadError, is_remote, with_retries
from hcol.columns.io.remote import AHEAD
from hcol.columns.io.sources import FileBranches, Source
from hcol.engine.checkpoints import Checkpoints, Chunk
from hcol.engine.inputs.refusals import SKIP_ADVICE
from hcol.engine.inputs.survey import (
    FIRST_EVENTS,
    File,
    Finding,
    OpenFiles,
    examine,
    introduce,
    is_replaced,
    survey,
)
from hcol.engine.merging import Subtotal, Tally
from hcol.engine.processor import ColumnProcessor
from hcol.engine.processor_copies import Pristine
from hcol.errors import InputError
from hcol.stopwatch import phase

_REQUESTS = 16


class _TimedBranches(FileBranches):
    """Branches are read on first use, so from inside the processor."""

    _column = phase("read")(FileBranches._column)


class Job:
    """One run's processor and open files. Each worker gets it once, for the check and the work."""

    def __init__(
        self,
        processor: Any,
        *,
        schema: Any,
        chunk_size: int | None,
        skip_bad_files: bool,
        checkpoints: Checkpoints | None,
        cache: Any = None,
    ) -> None:
        if chunk_size is not None and not (isinstance(chunk_size, Integral) and chunk_size > 0):
            raise InputError(f"the chunk size must be a whole number above 0, not {chunk_size!r}")
        if cache is not None and not isinstance(cache, ColumnCache):
            cache = ColumnCache(cache)
        self.skip_bad_files, self.checkpoints = skip_bad_files, checkpoints
        self.device = "cuda" if getattr(processor, "device", None) == "cuda" else "cpu"
        self.open_files = OpenFiles(cache)
        self._pristine, self._chunk_size = Pristine(processor), chunk_size
        self._declares_columns = isinstance(processor, ColumnProcessor)
        self._events = None
        self._coming: deque[Chunk] = deque()
        self._read_last: list[str] | None = None
        if getattr(type(processor), "process", None) is not ColumnProcessor.process:
            from hcol.engine.coffea_events import CoffeaEvents

            self._events = CoffeaEvents(schema)

    @property
    def folder(self) -> Path | None:
        """All that the workers write lies under this."""
        return self.checkpoints.folder if self.checkpoints else None

    def __call__(self, task: tuple[str, Any]) -> Any:
        method, argument = task
        return getattr(self, method)(argument)

    def survey(self, files: Sequence[File]) -> list[Finding]:
        introduce(files)
        findings = []
        for number, file in enumerate(files):
            for later in files[number : number + 1 + AHEAD]:
                names = () if later.checked_late else self._read_last or ()
                self.open_files.open_ahead(later, names, (0, FIRST_EVENTS))
            findings.append(finding := self._finding(file))
            if not (finding.unreadable or finding.problems) and is_remote(file.path):
                with self.open_files.source(file.path, finding.file.tree) as source:
                    self._guess_branches(finding.file, source)
        self.open_files.drop_unused()
        return findings

    def _finding(self, file: File) -> Finding:
        with self._pristine.copy() if self._declares_columns else nullcontext() as processor:
            return survey(file, processor, self._chunk_size, self.open_files)

    def luminosity_sections(self, files: Sequence[File]) -> list[Any]:
        """Rows of (run, section) for each file; None for simulation, or if it cannot say."""
        introduce(files)
        return [self._sections(file) for file in files]

    def replaced(self, files: Sequence[File]) -> list[bool]:
        with ThreadPoolExecutor(_REQUESTS) as threads:
            return list(threads.map(is_replaced, files))

    def _sections(self, file: File) -> Any:
        try:
            with self.open_files.source(file.path, file.tree) as source:
                return None if "genWeight" in source.names else source.luminosity_sections()
        except InputError:
            return None

    def tally(self, task: tuple[Sequence[Chunk], Checkpoints | None]) -> Tally:
        """The checkpoints come with the chunks, since their run is chosen after the check."""
        (chunks, self.checkpoints), tally = task, Tally()
        introduce(chunk.file for chunk in chunks)
        for _ in self.adding(tally, chunks):
            pass
        return tally

    def adding(self, tally: Tally, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Add each chunk to `tally`, and give it when it is done."""
        chunks = iter(chunks)
        coming = self._coming = deque(islice(chunks, 3 * AHEAD))
        try:
            while coming:
                chunk = coming.popleft()
                coming.extend(islice(chunks, 1))
                self.add_chunk(tally, chunk)
                yield chunk
        finally:
            self.open_files.drop_unused()

    def _read_ahead(self, chunk: Chunk, source: Source) -> None:
        """From remote files, fetch the branches that the last chunk read, for this one and more."""
        if source.remote:
            self._guess_branches(chunk.file, source)
        source.expect(self._read_last or (), chunk.start, chunk.stop)
        for rank, later in enumerate(self._coming):
            # Opening takes several round trips, and so starts earlier than fetching does.
            names = self._read_last if self._read_last and rank < AHEAD else ()
            if later.file.path == chunk.file.path:
                source.expect(names, later.start, later.stop)
            else:
                self.open_files.open_ahead(later.file, names, later[1:])

    def _guess_branches(self, file: File, source: Source) -> None:
        """Until a chunk has been read, those that the processor declares."""
        if self._read_last is None and self._declares_columns:
            with self._pristine.copy() as processor:
                self._read_last = list(examine(processor, source, file.origin, False)[0])

    def add_chunk(self, tally: Tally, chunk: Chunk) -> None:
        file, output = chunk.file, None
        try:
            if file.number not in tally.failures:
                with phase("read", tally.seconds):
                    output, reused = self._output(chunk)
                tally.reused[file.number] += reused
        except ReadError as error:
            if error.path != file.path:
                raise
            if not self.skip_bad_files:
                raise InputError(f"{error}{SKIP_ADVICE}") from error
            tally.failures[file.number] = error.reason
        with phase("merge", tally.seconds):
            tally.append(Subtotal(output, file.number, 1, file.chunks))

    def _output(self, chunk: Chunk) -> tuple[Any, bool]:
        """A chunk's output, and whether it came from a checkpoint."""
        name = str(self.checkpoints.name(chunk)) if self.checkpoints else ""
        if self.checkpoints and (record := self.checkpoints.load(name)) and self.is_intact(record):
            return record["output"], True
        record = with_retries(chunk.file.path, lambda: self._attempt(chunk, name))
        if self.checkpoints:
            self.checkpoints.save(name, record)
        return record["output"], False

    def _attempt(self, chunk: Chunk, name: str) -> dict[str, Any]:
        file = chunk.file
        with self.open_files.source(file.path, file.tree) as source:
            if not file.is_in(source):
                raise ReadError(file.path, "it was replaced during the run")
            if file.checked_late and chunk.start == 0:
                with phase("check"), self._pristine.copy() as processor:
                    if problems := examine(processor, source, file.origin)[1]:
                        raise InputError(problems[0])
            self._read_ahead(chunk, source)
            try:
                origin = replace(file.origin, metadata=deepcopy(file.metadata))
                with phase("compute"), self._pristine.copy() as processor:
                    branches = _TimedBranches(source, origin, *chunk[1:])
                    record = self.process(processor, branches, name)
                    self._read_last = branches.names_read
                    record["output"] = self._pristine.detached(record["output"])
            except Exception as error:
                if source.failure is None:
                    error.add_note(f"while processing {chunk}")
                    raise
            if source.failure:
                raise source.failure
        return record

    def process(self, processor: Any, branches: FileBranches, name: str) -> dict[str, Any]:
        """The record of a chunk, which holds its `output`."""
        if self._events is None:
            return {
                "output": {branches.origin.dataset: processor.process_branches(branches).summary}
            }
        output = getattr(processor, "process", processor)(self._events(branches))
        if output is None:
            raise InputError(f"{type(processor).__name__} returned None, and not things that add")
        return {"output": output}

    def is_intact(self, record: dict[str, Any]) -> bool:
        """Whether all that a checkpointed chunk wrote is still there."""
        return True
