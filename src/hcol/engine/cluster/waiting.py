"""Saying what a run waits for, and ending a local worker that has frozen."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from hcol.engine.cluster.dask_internals import WorkerFacts, drop_worker, workers_of

if TYPE_CHECKING:
    from distributed import Client

#: Seconds without a finished task before a run says that it lacks a worker, or that one is silent.
NOTICE_SECONDS = 10.0
#: The same, while every worker is well. Each notice doubles the wait for the next.
BUSY_SECONDS = 120.0
#: A local worker that uses no CPU and sends no heartbeat for so long has frozen.
FROZEN_SECONDS = 120.0
_LOOKS = 10
_logger = logging.getLogger("hcol")


def waited_for(seconds: float, function: Callable[..., Any], *arguments: Any) -> None:
    """Dask's calls to a worker that is frozen or cut off never return, so they are left behind."""
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    thread.join(seconds)


class Periodic:
    """Calls `look` in a thread, since the run itself may be held in any call to Dask."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._stopped = seconds, threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._repeat, name="hcol-watch", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stopped.set()

    def _repeat(self) -> None:
        while not self._stopped.wait(self._seconds):
            # The cluster may be closing. If that is a fault, the run reports it.
            with suppress(Exception):
                self.look()

    def look(self) -> None:
        raise NotImplementedError


class Watch(Periodic):
    """Says, while no task ends, what the run is waiting for."""

    def __init__(self, client: "Client", resource: str | None) -> None:
        super().__init__(NOTICE_SECONDS / 2)
        self._client, self._resource = client, resource
        self.progressed()

    def progressed(self) -> None:
        self._since = time.monotonic()
        self._notices: Counter[float] = Counter()

    def look(self) -> None:
        waited = time.monotonic() - self._since
        if waited < NOTICE_SECONDS:
            return
        patience, what = self._awaited(self._client.run_on_scheduler(workers_of))
        if waited >= patience * 2 ** self._notices[patience] and not self._stopped.is_set():
            self._notices[patience] += 1
            _logger.warning("hcol: waiting for %s (%.0f s so far)", what, waited)

    def _awaited(self, workers: dict[str, WorkerFacts]) -> tuple[float, str]:
        scheduler = self._client.scheduler.address
        if not workers:
            return NOTICE_SECONDS, f"a worker to join the scheduler at {scheduler}"
        if self._resource and not any(self._resource in w.resources for w in workers.values()):
            return NOTICE_SECONDS, f"a worker with the resource {self._resource} at {scheduler}"
        if silent := [key for key, w in workers.items() if w.silence > 3 * NOTICE_SECONDS]:
            return 3 * NOTICE_SECONDS, f"worker {', '.join(silent[:5])}, which does not answer"
        busy = [key for key, worker in workers.items() if worker.tasks]
        return BUSY_SECONDS, f"the tasks on worker {', '.join(busy[:5] or list(workers)[:5])}"


class FrozenWorkers(Periodic):
    """Kills a local worker that has stopped, so that its nanny replaces it and its work is redone.

    Dask's own rule, silence alone, would also kill one that is in a long call that holds the GIL.
    """

    def __init__(self, scheduler: Any) -> None:
        super().__init__(FROZEN_SECONDS / _LOOKS)
        self._scheduler = scheduler
        self._still: dict[str, tuple[Any, int]] = {}

    def look(self) -> None:
        import psutil

        for address, worker in workers_of(self._scheduler).items():
            process = psutil.Process(worker.pid)
            signs = worker.last_seen, sum(process.cpu_times())
            before, looks = self._still.get(address, (None, 0))
            # Counted in looks, so that a pause of this process too, as by Ctrl-Z, does not count.
            self._still[address] = signs, looks + 1 if signs == before else 0
            if self._still[address][1] == _LOOKS:
                _logger.warning("hcol: worker %s has frozen, and its work is redone", address)
                process.kill()
                # One that is stuck in the kernel, on a dead mount, does not even die.
                drop_worker(self._scheduler, address)
