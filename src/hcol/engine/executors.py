"""Getting a job's chunks done and added, in this process or on Dask."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

from hcol.engine.checkpoints import Chunk
from hcol.engine.cluster.placement import Placement
from hcol.engine.job import Job
from hcol.engine.merging import Tally, merge
from hcol.engine.tasks import Progress, TaskWindow, result_of

if TYPE_CHECKING:
    from distributed import Client, Future

#: The most chunks, or files to check, in one task.
TASK_SIZE = 16
_THREADS_PER_ITEM = 128
#: Workers add `FAN_IN ** DEPTH` tasks' results for each that the client receives. A deeper tree
#: would make the scheduler remember every task, in case a worker that holds a sum is lost.
FAN_IN, DEPTH = 8, 2


class InProcess:
    def __init__(self, job: Job) -> None:
        self._job = job

    def each(self, method: str, items: Sequence[Any]) -> list[Any]:
        """The job's `method` of each item."""
        return self._job((method, items))

    def tally(self, chunks: Iterable[Chunk], count: int, progress: Progress) -> Tally:
        tally = Tally()
        for done, _ in enumerate(self._job.adding(tally, chunks), 1):
            progress(done, count)
        return tally


class OnCluster:
    def __init__(self, job: Job, client: "Client", window: TaskWindow) -> None:
        self._job, self._client, self._window = job, client, window
        self._placement: Placement | None = None

    def each(self, method: str, items: Sequence[Any]) -> list[Any]:
        """The job's `method` of each file."""
        if cache := self._job.open_files.cache:
            self._placement = Placement(self._client, cache, (file.path for file in items))
            if self._placement.is_spread:
                self._window.wait_for_preferred()
        batches = enumerate(self._batches(items, len(items)))
        tasks = (((index, batch[0]), (method, batch)) for index, batch in batches)
        ended = self._window.completed(tasks, preferred=lambda label: self._holders(label[1]))
        results = {
            index: result_of(future, f"the task that starts by opening {first.path}")
            for (index, first), future in ended
        }
        return [result for index in sorted(results) for result in results[index]]

    def tally(self, chunks: Iterable[Chunk], count: int, progress: Progress) -> Tally:
        tree = _MergeTree(self._client, lambda: self._window.threads)
        checkpoints, batches = self._job.checkpoints, self._batches(chunks, count)
        tasks = ((batch, ("tally", (batch, checkpoints))) for batch in batches)
        done = 0
        for batch, future in self._window.completed(tasks, tree.add, lambda b: self._holders(b[0])):
            if future.status != "finished":
                result_of(future, f"the task that starts with {batch[0]}")
            done += len(batch)
            progress(done, count)
        return tree.finish()

    def _holders(self, item: Any) -> tuple[str, ...]:
        """The workers whose caches hold a chunk, or the check of a file."""
        if self._placement is None:
            return ()
        if isinstance(item, Chunk):
            return self._placement.of_chunk(item.file.path, item.start, item.stop)
        return self._placement.of_check(item.path)

    def _batches(self, items: Iterable[Any], count: int) -> Iterator[list[Any]]:
        """Runs of items, so that a worker stays in one file; shorter ones share out the end."""
        remaining, total = iter(items), count
        while count:
            threads = self._window.threads
            # On a large cluster, the shortest tasks would come faster than Dask can hand them out.
            least = 1 + min(threads // _THREADS_PER_ITEM, total // threads)
            size = min(TASK_SIZE, count, max(least, count // (4 * threads)))
            yield from (list(run) for _, run in groupby(islice(remaining, size), self._holders))
            count -= size


class _MergeTree:
    """Adds tallies on the workers, in the order of their chunks, so that sums are reproducible."""

    def __init__(self, client: "Client", threads: Callable[[], int]) -> None:
        self._client, self._threads = client, threads
        self._levels: list[list[Future]] = [[] for _ in range(DEPTH)]
        self._roots: deque[Future] = deque()
        self._total = Tally()

    def add(self, future: "Future", level: int = 0) -> None:
        if level == DEPTH:
            self._roots.append(future)
        else:
            self._levels[level].append(future)
            if len(self._levels[level]) == FAN_IN:
                self._close(level)
        # Waiting for the oldest sum bounds what piles up behind one slow task.
        most = 4 + 12 * self._threads() // FAN_IN**DEPTH
        while self._roots and (self._roots[0].done() or len(self._roots) > most):
            self._collect()

    def finish(self) -> Tally:
        for level in range(DEPTH):
            if self._levels[level]:
                self._close(level)
        while self._roots:
            self._collect()
        return self._total

    def _close(self, level: int) -> None:
        group, self._levels[level] = self._levels[level], []
        if len(group) > 1:
            group = [self._client.submit(merge, *group, pure=False, priority=1)]
        self.add(group[0], level + 1)

    def _collect(self) -> None:
        self._total.extend(result_of(self._roots.popleft(), "a task of this run"))
