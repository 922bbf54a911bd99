"""What a stage works with: its settings, its files, the cluster, and work that it may keep."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hcol.engine.cluster.settings import BatchCluster
from hcol.engine.source_code import code_fingerprint
from hcol.engine.tasks import Progress, map_tasks
from hcol.files import read_json, write_json, writing_here
from hcol.study.definition import Study, StudySettings
from hcol.study.records import StageRecord

if TYPE_CHECKING:
    from distributed import Client

    from hcol.columns.io.cache_store import ColumnCache
    from hcol.engine.runner import RunResult

S = TypeVar("S", bound=StudySettings, covariant=True)
Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Execution:
    """How to run, as opposed to what: no stage is repeated because one of these changed.

    Attributes:
        workers: The number of local processes; 0 runs everything in this one.
        scheduler: The address of a Dask scheduler, in place of local workers.
        device: "cpu" or "cuda".
        chunk_size: The most events in a chunk, or None for the default.
        skip_bad_files: Whether files that cannot be read are left out and listed.
        cache: Where the workers keep decompressed columns, if anywhere.
        batch: Jobs to submit to a batch system, in place of local workers.
    """

    workers: int = 0
    scheduler: str | None = None
    device: str = "cpu"
    chunk_size: int | None = None
    skip_bad_files: bool = False
    cache: "ColumnCache | None" = None
    batch: BatchCluster | None = None

    def options(self) -> dict[str, Any]:
        """Keyword arguments for `hcol.run` and `hcol.skim` on users' files."""
        return {name: getattr(self, name) for name in ("chunk_size", "skip_bad_files", "cache")}


@dataclass(frozen=True)
class Work(Generic[Task]):
    """One piece of a stage's work, whose files `StageContext.cached` keeps between runs.

    Attributes:
        task: What the stage's function is called with.
        place: How the files' names start, relative to the output folder, such as "models/bdt".
        recipe: The settings and inputs that decide the files. A `Path` counts by its content.
        endings: How each file's name ends. A hash of the recipe goes between place and ending.

    >>> Work(task=3, place="models/bdt", recipe={"depth": 3}, endings=[".json"]).place
    'models/bdt'
    """

    task: Task
    place: str
    recipe: Any
    endings: Sequence[str]


@dataclass
class StageContext(Generic[S]):
    """What a stage's function is given. Write `StageContext[MySettings]` to have it typed.

    Attributes:
        study: The study that the stage belongs to.
        settings: The study's settings. Reading one that the stage did not declare is an error.
        out: The output folder.
        execution: The device, the chunk size and the cluster.
        client: Gives the Dask client, starting it on first use; None means this process.
        progress: Takes the work done and the work in all, for the progress bar.
        skipped: A line for each thing left out. They are shown, and the next run tries again.

    >>> def count(context: StageContext) -> None:
    ...     events = context.run(len, context.settings.files).output
    ...     context.save("results.json", {"events": events})
    """

    study: Study
    settings: S
    out: Path
    execution: Execution
    client: Callable[[], "Client | None"]
    progress: Progress
    _record: StageRecord
    skipped: list[str] = field(default_factory=list)

    def outputs(self, names: Iterable[str]) -> list[Path]:
        """Claim files that this stage will write. Those it claimed before, and not now, go."""
        return self._record.claim(list(names))

    def output(self, name: str) -> Path:
        """Claim one file, named relative to `out`. A user's file in the way is an error."""
        return self.outputs([name])[0]

    def save(self, name: str, content: Any) -> None:
        """Write a dict to `NAME.json`, or histograms and arrays to `NAME.hcol`."""
        if name.endswith(".json"):
            write_json(self.output(name), {"format_version": 1, **content})
        else:
            from hcol.engine.stored_outputs import save_output

            save_output(self.output(name), content)

    def load(self, name: str) -> Any:
        """Read what an earlier stage saved."""
        from hcol.engine.stored_outputs import load_output

        return (read_json if name.endswith(".json") else load_output)(self.out / name)

    def watch(self, paths: Iterable[Path]) -> None:
        """Have the stage repeated if these files, which something else manages, go missing."""
        self._record.watch(list(paths))

    def run(self, processor: Any, fileset: Any, **options: Any) -> "RunResult":
        """Call `hcol.run` on the study's cluster, with its progress bar and its column cache."""
        from hcol.engine.runner import run

        options.setdefault("cache", self.execution.cache)
        return run(processor, fileset, client=self.client(), progress=self.progress, **options)

    def map(
        self,
        function: Callable[[Any], Result],
        tasks: Iterable[Task],
        device: str | Callable[[Task], str] = "cpu",
        prepare: Callable[[Task], Any] | None = None,
    ) -> list[Result]:
        """Give `function` of each task, worked out on the workers.

        They may not see the output folder, so a task reads and writes there through `hcol.files`.
        `device` and `prepare` are those of `hcol.engine.tasks.map_tasks`.
        """
        options = {"device": device, "prepare": prepare, "folder": self.out}
        return map_tasks(function, tasks, client=self.client(), progress=self.progress, **options)  # type: ignore[arg-type]

    def cached(
        self,
        function: Callable[[Task, list[Path]], None],
        work: Sequence[Work[Task]],
        *,
        version: int | None = None,
        libraries: Sequence[str] = (),
        device: str | Callable[[Task], str] | None = "cpu",
    ) -> list[list[Path]]:
        """Give the files of each piece of work, calling `function(task, paths)` for those missing.

        Args:
            function: Writes each of the paths whole, or not at all.
            work: The pieces. Their files stay for as long as their recipes are the same.
            version: By default, any edit to the function's code makes the files again. With a
                version, only raising it does. Files under `samples/` and `models/` that have
                one are never deleted by an upgrade.
            libraries: Those whose versions also decide the files.
            device: Which workers call the function, or a function of the task that says so. None
                calls it in this process.
        """
        stated = version or code_fingerprint(getattr(function, "func", function).__module__)
        stems = self._record.stems([(w.place, w.recipe) for w in work], stated, libraries)
        names = [[stem + end for end in w.endings] for stem, w in zip(stems, work, strict=True)]
        self.outputs(name for files in names for name in files)
        paths = [[self.out / name for name in files] for files in names]
        tasks = zip((piece.task for piece in work), paths, strict=True)
        missing = [task for task in tasks if not all(map(Path.exists, task[1]))]
        if missing and device:
            device_of = device if callable(device) else lambda task: device
            self.map(partial(_written, function), missing, lambda task: device_of(task[0]))
        for task in missing * (device is None):
            function(*task)
        return paths


def _written(function: Callable[[Any, list[Path]], None], work: tuple[Any, list[Path]]) -> None:
    with writing_here(work[1]) as paths:
        function(work[0], paths)
