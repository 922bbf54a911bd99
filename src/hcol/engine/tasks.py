"""Running many tasks on Dask with few in flight, or in this process."""

import queue
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import cloudpickle

from hcol.engine.cluster.connecting import GPU_RESOURCE
from hcol.engine.cluster.dask_internals import keep_in_place
from hcol.engine.cluster.shipping import CALL_SHIPPED, UNFIT, shipped, unfit_cluster
from hcol.engine.cluster.waiting import Watch
from hcol.engine.loaded_code import LoadedCode
from hcol.errors import HcolError

if TYPE_CHECKING:
    from distributed import Client, Future

__all__ = ["Progress", "map_tasks"]

T = TypeVar("T")
#: Called with the work done and the work in all.
Progress = Callable[[int, int], None]

_RECOUNT_SECONDS = 2.0


def map_tasks(
    function: Callable[[Any], T],
    items: Iterable[Any],
    *,
    client: "Client | None",
    progress: Progress | None = None,
    device: str | Callable[[Any], str] = "cpu",
    folder: Path | None = None,
    prepare: Callable[[Any], Any] | None = None,
) -> list[T]:
    """`[function(item) for item in items]`, on the workers of `client` if there is one.

    Args:
        function: It goes to each worker once. Its first error ends the work, and is raised.
        items: Its arguments, one for each task.
        client: A Dask client; None runs in this process.
        progress: Called with the tasks done and the tasks in all.
        device: With "cuda", tasks run only on workers that own a GPU. A function gives the device
            for each item.
        folder: One that the tasks read or write. A worker that does not share it reaches it
            through `hcol.files`.
        prepare: Turns an item into the argument of `function`. It runs on any worker, so that all
            the cores can feed a GPU.

    Returns:
        The results, in the order of the items.

    >>> map_tasks(abs, [-1, 2], client=None)
    [1, 2]
    """
    items, work = list(items), _Steps(function, prepare)
    results: dict[int, T] = {}
    report = progress or (lambda done, total: None)
    report(0, len(items))
    if client is None:
        for index, item in enumerate(items):
            results[index] = work(item)
            report(len(results), len(items))
    elif items:
        on_gpu = [(device(item) if callable(device) else device) == "cuda" for item in items]
        code = LoadedCode((function, prepare) if prepare else function)
        needed = "cuda" if any(on_gpu) else "cpu"
        with task_window(client, work, code, needed, folder) as window:
            # A GPU's worker takes other tasks too, so it is given its own first.
            ordered = sorted(enumerate(items), key=lambda task: not on_gpu[task[0]])
            for index, future in window.completed(
                ordered, on_gpu=on_gpu.__getitem__, fed=bool(prepare)
            ):
                results[index] = result_of(future, f"task {index + 1} of {len(items)}")
                report(len(results), len(items))
    return [results[index] for index in range(len(items))]


@dataclass(frozen=True)
class _Steps:
    function: Callable[[Any], Any]
    prepare: Callable[[Any], Any] | None

    def __call__(self, item: Any) -> Any:
        """A `_Preparing` is only prepared, and a `_Prepared` only finished."""
        if isinstance(item, _Prepared):
            return self.function(item.argument)
        if self.prepare and isinstance(item, _Preparing):
            return cloudpickle.dumps(_Prepared(self.prepare(item.item)))
        return self.function(self.prepare(item) if self.prepare else item)


class _Preparing(NamedTuple):
    item: Any


class _Prepared(NamedTuple):
    argument: Any


def result_of(future: "Future", what: str) -> Any:
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        return future.result()
    except KilledWorker:
        raise HcolError(
            f"{what} killed each worker that took it: it may need more memory than a worker has"
        ) from None
    except RuntimeError as error:
        if error.args[:1] != (UNFIT,):
            raise
        raise unfit_cluster([error.args[1]]) from None
    except FutureCancelledError as error:
        raise HcolError(
            f"the cluster dropped {what} ({error.reason}): check the scheduler, then run again"
        ) from None


class TaskWindow:
    """Calls one shipped function on many items, with a few tasks in flight for each thread."""

    def __init__(self, client: "Client", name: str, device: str, watch: Watch) -> None:
        self._client, self._name, self._watch = client, name, watch
        self._device = device
        self._threads, self._counted = 1, -_RECOUNT_SECONDS
        self._submitted, self._placed = 0, "hcol"
        self.running: dict[Any, tuple[Any, Future]] = {}

    @property
    def threads(self) -> int:
        """The cluster's size, which batch systems change during a run."""
        if time.monotonic() - self._counted >= _RECOUNT_SECONDS:
            self._threads = max(sum(self._client.nthreads().values()), 1)
            self._counted = time.monotonic()
        return self._threads

    def wait_for_preferred(self) -> None:
        """From now on, a task stays with a preferred worker even while others are idle."""
        self._placed = "hcol_cached"
        self._client.run_on_scheduler(keep_in_place, self._placed)

    def completed(
        self,
        labelled: Iterable[tuple[Any, Any]],
        on_submit: Callable[["Future"], None] | None = None,
        preferred: Callable[[Any], Sequence[str]] = lambda label: (),
        on_gpu: Callable[[Any], bool] = lambda label: True,
        fed: bool = False,
    ) -> Iterator[tuple[Any, "Future"]]:
        """Run each (label, item), drawn only when there is room, and give futures as they end.

        A task goes to one of the workers `preferred` for its label, if any of them is there.
        Those `on_gpu` go to a GPU's worker, if the window has that device. If they are `fed`, any
        worker first prepares them.
        """
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for label, item in labelled:
            needs_gpu = self._device == "cuda" and on_gpu(label)
            # As bytes, which Dask neither searches for tasks nor unpacks on an unfit worker.
            if needs_gpu and fed:
                argument = self._submit(cloudpickle.dumps(_Preparing(item)), [], needs_gpu=False)
            else:
                argument = cloudpickle.dumps(item)
            future = self._submit(argument, list(preferred(label)), needs_gpu=needs_gpu)
            self.running[future.key] = label, future
            future.add_done_callback(lambda done: ended.put(done.key))
            if on_submit:
                on_submit(future)
            # An adaptive cluster grows with the tasks that it sees waiting.
            while len(self.running) >= 3 * self.threads + 2 or not ended.empty():
                yield self._next(ended)
        while self.running:
            yield self._next(ended)

    def _submit(self, argument: Any, workers: list[str], *, needs_gpu: bool) -> "Future":
        self._submitted += 1
        # Dask learns how long tasks take from those of the same prefix.
        prefix = self._placed if workers else "hcol_gpu" if needs_gpu else "hcol"
        return self._client.submit(
            CALL_SHIPPED,
            self._name,
            argument,
            key=f"{prefix}-{self._name[-12:]}{self._submitted:020x}",
            resources={GPU_RESOURCE: 1} if needs_gpu else None,
            priority=int(needs_gpu),
            workers=workers or None,
            allow_other_workers=bool(workers),
        )

    def _next(self, ended: "queue.SimpleQueue[Any]") -> tuple[Any, "Future"]:
        label, future = self.running.pop(ended.get())
        self._watch.progressed()
        return label, future


@contextmanager
def task_window(
    client: "Client",
    function: Callable[[Any], Any],
    code: LoadedCode,
    device: str,
    folder: Path | None,
) -> Iterator[TaskWindow]:
    watch = Watch(client, GPU_RESOURCE if device == "cuda" else None)
    with watch, shipped(client, function, code, device, folder) as name:
        window = TaskWindow(client, name, device, watch)
        try:
            yield window
        finally:
            if window.running and client.status == "running":
                client.cancel([future for _, future in window.running.values()])
