"""Running a processor over a fileset, with an exact account of the input."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from math import isnan, nan
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hcol.columns.io.cache_store import ColumnCache
from hcol.columns.io.locations import is_url
from hcol.columns.io.sources import RunsTotals
from hcol.engine.account import (
    Account,
    DatasetAccount,
    FailedFile,
    FileAccount,
    as_sections,
    versions,
)
from hcol.engine.checkpoints import Checkpoints, Chunk, writing_to
from hcol.engine.executors import InProcess, OnCluster
from hcol.engine.fingerprints import fingerprint, has_own_fingerprint
from hcol.engine.inputs.filesets import Fileset, load_fileset
from hcol.engine.inputs.refusals import refuse_problems, with_data_apart
from hcol.engine.inputs.survey import File, Finding, listed_files
from hcol.engine.job import Job
from hcol.engine.loaded_code import LoadedCode
from hcol.engine.merging import Tally
from hcol.engine.source_code import hcol_fingerprint
from hcol.engine.summaries import ProgressLine, account_rows, as_html, as_text, outline
from hcol.engine.tasks import Progress, task_window
from hcol.errors import InputError
from hcol.files import place_of
from hcol.kernels.device import require_device

if TYPE_CHECKING:
    from distributed import Client

PHASES = ("check", "read", "compute", "score", "write", "merge")


@dataclass(frozen=True, repr=False)
class RunResult:
    """What `hcol.run` and `hcol.skim` give.

    Attributes:
        output: The sum of the processor's outputs, after its `postprocess`.
        account: What was read, reused and lost.
        seconds: Wall-clock seconds, summed over the workers, for each phase of the work.
    """

    output: Any
    account: Account
    seconds: dict[str, float]

    def __repr__(self) -> str:
        return as_text(*self._table())

    def _repr_html_(self) -> str:
        return as_html(*self._table())

    def _table(self) -> tuple[list[list[str]], list[str]]:
        times = ", ".join(f"{name} {took:.2g} s" for name, took in self.seconds.items() if took)
        lines = [f"output: {outline(self.output)}", f"time: {times}", *self.account.notes]
        return account_rows(self.account), lines


@dataclass(frozen=True)
class Reading:
    """How much of the input a run takes, and how it shows its progress."""

    max_chunks: int | None = None
    shared_files: bool = False
    progress: Progress | bool | None = None

    def __post_init__(self) -> None:
        most = self.max_chunks
        if most is not None and not (isinstance(most, Integral) and most > 0):
            raise InputError(f"max_chunks must be a whole number above 0, not {most!r}")


def run(
    processor: Any,
    fileset: Any,
    *,
    client: "Client | None" = None,
    chunk_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool | str = False,
    cache: str | os.PathLike[str] | ColumnCache | None = None,
    schema: Any = None,
    tree: str | None = None,
    skip_bad_files: bool = False,
    max_chunks: int | None = None,
    shared_files: bool = False,
    progress: Progress | bool | None = None,
) -> RunResult:
    """Process every event of `fileset` exactly once, and add the outputs.

    All files are checked first, and one error lists whatever is missing, unreadable or repeated.

    Args:
        processor: Any coffea processor, or a function of events.
        fileset: A coffea fileset, `{"name": [paths]}`, or paths, globs, folders and URLs.
        client: A Dask client; None runs in this process.
        chunk_size: The most events in a chunk; by default 100,000, or fewer if they are very large.
        checkpoint: A folder or URL that keeps finished chunks. They are reused only with `resume`,
            or if the processor's own class has a `fingerprint()` that states all that decides its
            result.
        resume: True says that nothing has changed since the last run with this `checkpoint`, so
            that its chunks may be reused. An earlier run can be given by its name.
        cache: A folder, on each worker's disk, that keeps decompressed columns for the next run.
            A `hcol.columns.ColumnCache` also sets its size.
        schema: The NanoEvents schema for a plain coffea processor; by default `NanoAODSchema`.
        tree: The tree of files for which the fileset names none; by default it is found.
        skip_bad_files: Leave out, whole, files that cannot be read, and list them in the account.
        max_chunks: For a quick try, read only so many chunks of each dataset. The account then
            says that it is partial.
        shared_files: Allow one file in several datasets, if they differ in their metadata.
        progress: True shows the chunks done and the events per second. A function is called with
            the chunks done and the chunks in all.

    Returns:
        The sum of the outputs, the account of the input, and where the time went.

    >>> import pyarrow, pyarrow.parquet, tempfile
    >>> from coffea.nanoevents import BaseSchema
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     pyarrow.parquet.write_table(pyarrow.table({"pt": [1, 2, 4]}), f"{folder}/a.parquet")
    ...     result = run(lambda events: int(sum(events.pt)), folder, schema=BaseSchema)
    >>> result.output, result.account.events_read
    (7, 3)
    """
    datasets = load_fileset(fileset, tree=tree)
    if resume and checkpoint is None:
        raise InputError("there is nothing to resume without a `checkpoint` folder")
    identity = Identity(processor)
    checkpoints = None
    if checkpoint is not None:
        checkpoints = identity.checkpoints(place_of(checkpoint), resume, "run", schema)
    job = Job(
        processor,
        schema=schema,
        chunk_size=chunk_size,
        skip_bad_files=skip_bad_files,
        checkpoints=checkpoints,
        cache=cache,
    )
    result = execute(job, datasets, identity, client, Reading(max_chunks, shared_files, progress))
    return replace(result, output=postprocessed(processor, result.output))


def check_input(processor: Any, fileset: Any, *, client: "Client | None", **options: Any) -> None:
    """Raise what `run` would before any work, given its `chunk_size` and `skip_bad_files`."""
    job = Job(processor, schema=None, checkpoints=None, **options)
    with _executor(job, LoadedCode(processor), client) as executor:
        _surveyed(job, load_fileset(fileset), executor, False)


class Identity:
    """What tells one processor from another: in the account, in checkpoints and on workers."""

    def __init__(self, processor: Any) -> None:
        if isinstance(processor, type) or not callable(getattr(processor, "process", processor)):
            raise InputError(f"{processor!r} is not a processor: pass an instance, or a function")
        named = processor if hasattr(processor, "__qualname__") else type(processor)
        settings: Any = getattr(processor, "settings", None)
        self.loaded, self._is_stated = LoadedCode(processor), has_own_fingerprint(processor)
        self._code = self.loaded.code
        stated = processor.fingerprint() if self._is_stated else None
        self.description = {
            "name": f"{named.__module__}.{named.__qualname__}",
            "settings": settings.model_dump(mode="json", fallback=repr)
            if hasattr(settings, "model_dump")
            else None,
            "state": json.loads(json.dumps(stated, default=str, skipkeys=True)),
            "fingerprint": fingerprint(self._code, self.loaded.state),
        }

    def checkpoints(self, folder: Path, resume: bool | str, *more: Any) -> Checkpoints:
        """`more` is whatever else decides a chunk's record, such as the schema."""
        others = LoadedCode(more)
        code = fingerprint(self._code, others.code, others.state, hcol_fingerprint())
        return Checkpoints(folder, code, self.loaded.state, self._is_stated, resume)


def postprocessed(processor: Any, output: Any) -> Any:
    finished = processor.postprocess(output) if hasattr(processor, "postprocess") else None
    return output if finished is None else finished


def execute(
    job: Job,
    fileset: Fileset,
    identity: Identity,
    client: "Client | None",
    reading: Reading,
    on_start: Callable[[], None] | None = None,
) -> RunResult:
    """Check the input, call `on_start`, do the work, and give its sum and its account."""
    # Files past those that can hold the chunks are not even opened.
    opened = {n: replace(d, files=d.files[: reading.max_chunks]) for n, d in fileset.items()}
    with _executor(job, identity.loaded, client) as executor:
        findings = _surveyed(job, opened, executor, reading.shared_files)
        findings, spans, partial = _planned(findings, fileset, reading.max_chunks)
        if on_start:
            on_start()
        files, notes = [finding.file for finding in findings], []
        if job.checkpoints:
            job.checkpoints = job.checkpoints.for_input(files)
            notes = job.checkpoints.passed_over(_chunks(files, spans))
        count = sum(file.chunks for file in files)
        report: Any = reading.progress or (lambda done, total: None)
        report = (
            ProgressLine(int(sum(np.diff(each).sum() for each in spans)))
            if report is True
            else report
        )
        report(0, count)
        tally = executor.tally(_chunks(files, spans), count, report)
        if job.checkpoints:
            job.checkpoints.drop_earlier_runs(files)
        findings = [
            replace(finding, unreadable=tally.failures.get(finding.file.number, finding.unreadable))
            for finding in findings
        ]
        _refuse_replaced(findings, executor)
        if all(finding.unreadable for finding in findings):
            refuse_problems(findings, skip_bad_files=False)
        by_dataset: dict[str, list[Finding]] = {name: [] for name in fileset}
        for finding in findings:
            by_dataset.setdefault(finding.file.dataset, []).append(finding)
        accounts = {
            name: replace(_account(found, spans, tally, executor), is_partial=name in partial)
            for name, found in by_dataset.items()
        }
    output = tally.output
    seconds = dict.fromkeys(PHASES, 0.0) | tally.seconds
    seconds["check"] += sum(finding.seconds for finding in findings)
    account = Account(accounts, identity.description, versions(), tuple(notes))
    return RunResult(output, account, seconds)


def _refuse_replaced(findings: Sequence[Finding], executor: InProcess | OnCluster) -> None:
    files = [each.file for each in findings if is_url(each.file.path) and not each.unreadable]
    for file in compress(files, executor.each("replaced", files) if files else ()):
        raise InputError(f"{file.path} was replaced during the run: run again")


def _chunks(files: Sequence[File], spans: Sequence[np.ndarray]) -> Iterator[Chunk]:
    return (Chunk(file, *span) for file in files for span in spans[file.number].tolist())


@contextmanager
def _executor(
    job: Job, code: LoadedCode, client: "Client | None"
) -> Iterator[InProcess | OnCluster]:
    if job.checkpoints:
        with writing_to(job.checkpoints.folder):
            job.checkpoints.folder.mkdir(parents=True, exist_ok=True)
    if client is None:
        require_device(job.device)
        try:
            yield InProcess(job)
        finally:
            job.open_files.close()
            # What the processor imported as it ran must not pass for a later edit of its file.
            code.sources()
    else:
        with task_window(client, job, code, job.device, job.folder) as window:
            yield OnCluster(job, client, window)


def _surveyed(
    job: Job, fileset: Fileset, executor: InProcess | OnCluster, shared_files: bool
) -> Sequence[Finding]:
    findings = with_data_apart(executor.each("survey", listed_files(fileset)))
    refuse_problems(findings, job.skip_bad_files, shared_files)
    return findings


def _planned(
    findings: Sequence[Finding], fileset: Fileset, max_chunks: int | None
) -> tuple[list[Finding], list[np.ndarray], set[str]]:
    """The findings, each file's chunks as rows of start and stop, and the datasets left partial."""
    listed = [(name, d) for name, d in fileset.items() for _ in d.files[:max_chunks]]
    taken, spans, partial = Counter[str](), [], set()
    for finding, (name, dataset) in zip(findings, listed, strict=True):
        file, found = finding.file, np.column_stack([finding.edges[:-1], finding.edges[1:]])
        if (steps := dataset.steps.get(file.path)) is not None:
            found = np.concatenate([found[:0], *(found.clip(*step) for step in steps)])
            found = found[found[:, 0] < found[:, 1]]
        spans.append(found[: max_chunks and max_chunks - taken[name]])
        taken[name] += len(spans[-1])
        is_cut = not finding.unreadable and np.diff(spans[-1]).sum() < (file.events or 0)
        if is_cut or len(dataset.files) > (max_chunks or len(dataset.files)):
            partial.add(file.dataset)
    served, planned = {f.file.dataset for f in findings if len(spans[f.file.number])}, []
    for finding in findings:
        file = finding.file
        # A dataset with no events gets one chunk of none, so that its output has the usual shape.
        # So does an empty file that states sums, which a skim must carry on.
        has_sums = not file.events and any(s and s.events for s in (file.runs, file.before_cuts))
        if (file.dataset not in served or has_sums) and not finding.unreadable:
            served.add(file.dataset)
            spans[file.number] = np.zeros((1, 2), np.int64)
        if np.diff(spans[file.number]).sum() < (file.events or 0):
            # The sums that the file states are not those of the events that are read.
            runs, before = (
                s and s._replace(sum_weights=nan) for s in (file.runs, file.before_cuts)
            )
            file = replace(file, runs=runs, before_cuts=before)
        planned.append(replace(finding, file=replace(file, chunks=len(spans[file.number]))))
    return planned, spans, partial


def _account(
    findings: Sequence[Finding],
    spans: Sequence[np.ndarray],
    tally: Tally,
    executor: InProcess | OnCluster,
) -> DatasetAccount:
    sections = [None] * len(findings)
    if any(finding.unreadable for finding in findings):
        sections = executor.each("luminosity_sections", [finding.file for finding in findings])
    files, failed = [], []
    sections_read: list[np.ndarray] = []
    for finding, pairs in zip(findings, sections, strict=True):
        file = finding.file
        if finding.unreadable:
            lost = None if pairs is None else as_sections(pairs)
            failed.append(
                FailedFile(file.dataset, file.path, finding.unreadable, file.events, lost)
            )
            continue
        files.append(
            FileAccount(
                path=file.path,
                file_id=file.file_id,
                tree=file.tree,
                events_read=int(np.diff(spans[file.number]).sum()),
                runs_sum_weights=_known_sum(file.runs),
                runs_event_count=file.runs.events if file.runs else None,
                chunks=file.chunks,
                chunks_reused=tally.reused[file.number],
                events_before_cuts=file.before_cuts.events if file.before_cuts else None,
                sum_weights_before_cuts=_known_sum(file.before_cuts),
            )
        )
        sections_read += [] if pairs is None else [pairs]
    read = as_sections(np.concatenate(sections_read)) if sections_read else None
    return DatasetAccount(tuple(files), tuple(failed), read)


def _known_sum(totals: RunsTotals | None) -> float | None:
    return None if totals is None or isnan(totals.sum_weights) else totals.sum_weights
