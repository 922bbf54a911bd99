"""Running a processor over a fileset, with an exact account of the input."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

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
from hcol.engine.inputs.survey import Finding, listed_files
from hcol.engine.job import Job
from hcol.engine.loaded_code import LoadedCode
from hcol.engine.merging import Tally
from hcol.engine.source_code import hcol_fingerprint
from hcol.engine.tasks import Progress, task_window
from hcol.errors import InputError
from hcol.kernels.device import require_device

if TYPE_CHECKING:
    from distributed import Client

PHASES = ("check", "read", "compute", "score", "write", "merge")


@dataclass(frozen=True)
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


def run(
    processor: Any,
    fileset: Any,
    *,
    client: "Client | None" = None,
    chunk_size: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool | str = False,
    cache: Any = None,
    schema: Any = None,
    tree: str | None = None,
    skip_bad_files: bool = False,
    progress: Progress | None = None,
) -> RunResult:
    """Process every event of `fileset` exactly once, and add the outputs.

    All files are checked first, and one error lists whatever is missing, unreadable or repeated.

    Args:
        processor: Any coffea processor, or a function of events.
        fileset: A coffea fileset, `{"name": [paths]}`, or paths, globs, folders and URLs.
        client: A Dask client; None runs in this process.
        chunk_size: The most events in a chunk; by default 100,000, or fewer if they are very large.
        checkpoint: A folder that keeps finished chunks. They are reused only with `resume`, or if
            the processor's own class has a `fingerprint()` that states all that decides its result.
        resume: True says that nothing has changed since the last run with this `checkpoint`, so
            that its chunks may be reused. An earlier run can be given by its name.
        cache: A folder, on each worker's disk, that keeps decompressed columns for the next run.
        schema: The NanoEvents schema for a plain coffea processor; by default `NanoAODSchema`.
        tree: The tree of files for which the fileset names none; by default it is found.
        skip_bad_files: Leave out, whole, files that cannot be read, and list them in the account.
        progress: Called with the chunks done and the chunks in all.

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
        checkpoints = identity.checkpoints(Path(checkpoint).absolute(), resume, "run", schema)
    job = Job(
        processor,
        schema=schema,
        chunk_size=chunk_size,
        skip_bad_files=skip_bad_files,
        checkpoints=checkpoints,
        cache=cache,
    )
    result = execute(job, datasets, identity, client, progress)
    return replace(result, output=postprocessed(processor, result.output))


def check_input(processor: Any, fileset: Any, *, client: "Client | None", **options: Any) -> None:
    """Raise what `run` would before any work, given its `chunk_size` and `skip_bad_files`."""
    job = Job(processor, schema=None, checkpoints=None, **options)
    with _executor(job, LoadedCode(processor), client) as executor:
        _surveyed(job, load_fileset(fileset), executor)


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
    progress: Progress | None,
    on_start: Callable[[], None] | None = None,
) -> RunResult:
    """Check the input, call `on_start`, do the work, and give its sum and its account."""
    report = progress or (lambda done, total: None)
    with _executor(job, identity.loaded, client) as executor:
        findings = _with_empty_chunks(_surveyed(job, fileset, executor))
        if on_start:
            on_start()
        files, notes = [finding.file for finding in findings], []
        if job.checkpoints:
            job.checkpoints = job.checkpoints.for_input(files)
            notes = job.checkpoints.passed_over(_chunks(findings))
        count = sum(file.chunks for file in files)
        report(0, count)
        tally = executor.tally(_chunks(findings), count, report)
        if job.checkpoints:
            job.checkpoints.drop_earlier_runs(files)
        findings = [
            replace(finding, unreadable=tally.failures.get(finding.file.number, finding.unreadable))
            for finding in findings
        ]
        if all(finding.unreadable for finding in findings):
            refuse_problems(findings, skip_bad_files=False)
        by_dataset: dict[str, list[Finding]] = {name: [] for name in fileset}
        for finding in findings:
            by_dataset.setdefault(finding.file.dataset, []).append(finding)
        accounts = {name: _account(found, tally, executor) for name, found in by_dataset.items()}
    output = tally.output
    seconds = dict.fromkeys(PHASES, 0.0) | tally.seconds
    seconds["check"] += sum(finding.seconds for finding in findings)
    account = Account(accounts, identity.description, versions(), tuple(notes))
    return RunResult(output, account, seconds)


def _chunks(findings: Sequence[Finding]) -> Iterator[Chunk]:
    return (Chunk(f.file, *map(int, span)) for f in findings for span in pairwise(f.edges))


@contextmanager
def _executor(
    job: Job, code: LoadedCode, client: "Client | None"
) -> Iterator[InProcess | OnCluster]:
    folder = job.checkpoints.folder if job.checkpoints else None
    if folder:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
    if client is None:
        require_device(job.device)
        try:
            yield InProcess(job)
        finally:
            job.open_files.close()
            # What the processor imported as it ran must not pass for a later edit of its file.
            code.sources()
    else:
        with task_window(client, job, code, job.device, folder) as window:
            yield OnCluster(job, client, window)


def _surveyed(job: Job, fileset: Fileset, executor: InProcess | OnCluster) -> Sequence[Finding]:
    findings = with_data_apart(executor.each("survey", listed_files(fileset)))
    refuse_problems(findings, job.skip_bad_files)
    return findings


def _with_empty_chunks(findings: Sequence[Finding]) -> list[Finding]:
    """Give a dataset with no events one chunk of none, so that its output has the usual shape."""
    served = {finding.file.dataset for finding in findings if finding.file.chunks}
    completed = []
    for finding in findings:
        if finding.file.dataset not in served and not finding.unreadable:
            served.add(finding.file.dataset)
            file = replace(finding.file, chunks=1)
            finding = replace(finding, file=file, edges=np.zeros(2, np.int64))
        completed.append(finding)
    return completed


def _account(
    findings: Sequence[Finding], tally: Tally, executor: InProcess | OnCluster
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
                events_read=file.events or 0,
                runs_sum_weights=file.runs.sum_weights if file.runs else None,
                runs_event_count=file.runs.events if file.runs else None,
                chunks=file.chunks,
                chunks_reused=tally.reused[file.number],
            )
        )
        sections_read += [] if pairs is None else [pairs]
    read = as_sections(np.concatenate(sections_read)) if sections_read else None
    return DatasetAccount(tuple(files), tuple(failed), read)
