"""What hcol reads from inside Dask's scheduler. No other file uses Dask's private names."""

import time
from typing import Any, NamedTuple


class WorkerFacts(NamedTuple):
    pid: int
    resources: list[str]
    #: When its last heartbeat came, and how many seconds ago that is.
    last_seen: float
    silence: float
    tasks: int


def workers_of(dask_scheduler: Any) -> dict[str, WorkerFacts]:
    """By address. Like the others here, it is for `client.run_on_scheduler`."""
    return {
        address: WorkerFacts(
            worker.pid,
            [name for name, amount in (worker.resources or {}).items() if amount],
            worker.last_seen,
            time.time() - worker.last_seen,
            len(worker.processing),
        )
        for address, worker in list(dask_scheduler.workers.items())
    }


def worker_name(dask_scheduler: Any, address: str) -> str:
    return str(dask_scheduler.workers[address].name)


def orphaned_plugins(prefix: str, dask_scheduler: Any) -> list[str]:
    """The plugins named `prefix` + CLIENT/... whose clients were killed."""
    names = [name for name in dask_scheduler.worker_plugins if name.startswith(prefix)]
    return [name for name in names if name.split("/")[1] not in dask_scheduler.clients]


def is_abandoned(worker: Any) -> bool:
    """On a worker, whether nobody waits any more for the tasks that it is running."""
    return all(task.state == "cancelled" for task in list(worker.state.executing))


def keep_in_place(prefix: str) -> None:
    """Stop idle workers from taking over the tasks whose keys start so."""
    from distributed.stealing import fast_tasks

    fast_tasks.add(prefix)


def drop_worker(dask_scheduler: Any, address: str) -> None:
    """From another thread of the scheduler's process."""
    dask_scheduler.loop.add_callback(dask_scheduler.remove_worker, address, stimulus_id="hcol")
