"""A Dask client for a local cluster of hcol's own, or for anyone's scheduler."""

import gc
import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any

from hcol.engine.cluster.waiting import FrozenWorkers
from hcol.errors import HcolError, InputError, import_extra

if TYPE_CHECKING:
    from distributed import Client

#: The worker resource that marks the owner of a GPU.
GPU_RESOURCE = "GPU"
CONNECT_SECONDS = 10

_LOCAL_CONFIG = {
    # Profilers and monitors cost a few percent, and nobody looks at them without a dashboard.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    # `FrozenWorkers` takes the place of this.
    "distributed.scheduler.worker-ttl": None,
    # The scheduler lives in this process, and its logs would grow with the number of tasks.
    "distributed.admin.low-level-log-length": 100,
    "distributed.admin.log-length": 100,
}


@contextmanager
def connect(
    workers: int, scheduler: str | None = None, device: str = "cpu"
) -> Iterator["Client | None"]:
    """A client of `scheduler`, else of `workers` local processes, else (for 0) None.

    A local cluster listens on loopback only, and each worker has one thread. With the device
    "cuda", each GPU is visible to one worker, which has the resource `GPU`.
    """
    if workers < 0:
        raise InputError(f"the number of workers must be 0 or more, not {workers}")
    if scheduler is None and device != "cpu":
        from hcol.kernels.device import require_device

        require_device(device)
    if scheduler is not None:
        with _remote_client(scheduler) as client:
            if device == "cuda":
                require_gpu_worker(client)
            yield client
    elif workers:
        with _local_client(workers, _visible_gpus() if device == "cuda" else None) as client:
            yield client
    else:
        yield None


def worker_details(client: "Client") -> dict[str, Any]:
    return client.sync(client.scheduler.identity, n_workers=-1)["workers"]


def require_gpu_worker(client: "Client") -> None:
    """Refuse a cluster on which GPU tasks would wait for ever. An empty one may yet get workers."""
    workers = worker_details(client).values()
    if workers and not any(worker["resources"].get(GPU_RESOURCE) for worker in workers):
        raise HcolError(
            "CUDA was asked for, but no worker owns a GPU: start one per GPU with "
            f"`dask worker --resources {GPU_RESOURCE}=1`, or use the device 'cpu'"
        )


def _remote_client(scheduler: str) -> "Client":
    from distributed import Client

    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler}: check the address (tcp://HOST:PORT) "
            "and that `dask scheduler` is running"
        ) from error


def _visible_gpus() -> list[str]:
    count = import_extra("cupy", "cuda").cuda.runtime.getDeviceCount()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


@contextmanager
def _local_client(workers: int, gpus: list[str] | None) -> Iterator["Client"]:
    import dask
    from distributed import Client, LocalCluster, Nanny

    class GpuNanny(Nanny):
        """Worker number `name` owns GPU number `name`; any further workers see no GPU."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            own = (gpus or [])[options["name"] :][:1]
            options["env"] = {"CUDA_VISIBLE_DEVICES": "".join(own)}
            options["resources"] = {GPU_RESOURCE: 1} if own else {}
            super().__init__(*arguments, **options)

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        stack.enter_context(_environment_restored())
        with _interrupts_held():
            cluster = LocalCluster(
                n_workers=workers,
                worker_class=Nanny if gpus is None else GpuNanny,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                # One task may rightly need most of the machine; Dask would kill it at its share.
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        stack.enter_context(FrozenWorkers(cluster.scheduler))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        # Python's default spends a third of a worker's start on collecting among its imports.
        client.run(gc.set_threshold, 10_000)
        yield client


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Workers inherit this, so that Ctrl-C reaches only the client, which ends them in order."""
    # Starting the tracker lifts the hold, so it must already be running.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Nannies set their workers' thread limits in this process's environment, and leave them."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
