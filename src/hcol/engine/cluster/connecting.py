"""A Dask client for a local cluster of hcol's own, or for anyone's scheduler."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any

from hcol.engine.cluster.dask_internals import workers_of
from hcol.engine.cluster.waiting import FrozenWorkers
from hcol.errors import HcolError, InputError, import_extra

if TYPE_CHECKING:
    from distributed import Client

    from hcol.engine.cluster.settings import BatchCluster

#: The worker resource that marks the owner of a GPU.
GPU_RESOURCE = "GPU"
CONNECT_SECONDS = 10

#: For the clusters that hcol starts.
_OWN_CONFIG = {
    # Profilers and monitors cost a few percent, and nobody looks at them without a dashboard.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "1s",
    # The scheduler lives in this process, and its logs would grow with the number of tasks.
    "distributed.admin.low-level-log-length": 100,
    "distributed.admin.log-length": 100,
}


@contextmanager
def connect(
    workers: int = 0,
    scheduler: str | None = None,
    device: str = "cpu",
    batch: "BatchCluster | None" = None,
) -> Iterator["Client | None"]:
    """Give a Dask client for the length of a `with` block.

    A local cluster listens on loopback only, and each worker has one thread.

    Args:
        workers: The number of local processes to start. With 0, and no scheduler, there is none.
        scheduler: The address of a running scheduler, in place of local workers.
        device: With "cuda", each GPU is visible to one local worker, which has the resource `GPU`.
        batch: Jobs to submit to Slurm or HTCondor, in place of local workers.

    Returns:
        The client, or None, which `hcol.run` takes to mean this process.

    >>> with connect(0) as client:
    ...     print(client)
    None
    """
    if workers < 0:
        raise InputError(f"the number of workers must be 0 or more, not {workers}")
    if scheduler is None and batch is None and device != "cpu":
        from hcol.kernels.device import require_device

        require_device(device)
    if scheduler is not None:
        with _remote_client(scheduler) as client:
            if device == "cuda":
                require_gpu_worker(client)
            yield client
    elif batch:
        from hcol.engine.cluster.batch import batch_client

        with _configured(), batch_client(batch) as client:
            _tune(client)
            yield client
    elif workers:
        with _local_client(workers, _visible_gpus() if device == "cuda" else None) as client:
            yield client
    else:
        yield None


def require_gpu_worker(client: "Client") -> None:
    """Refuse a cluster on which GPU tasks would wait for ever. An empty one may yet get workers."""
    workers = client.run_on_scheduler(workers_of).values()
    if workers and not any(GPU_RESOURCE in worker.resources for worker in workers):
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
    from distributed import Client, LocalCluster, Nanny

    class GpuNanny(Nanny):
        """Worker number `name` owns GPU number `name`; any further workers see no GPU."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            gpu = (gpus or [])[options["name"] :][:1]
            options["env"] = {"CUDA_VISIBLE_DEVICES": "".join(gpu)}
            options["resources"] = {GPU_RESOURCE: 1} if gpu else {}
            super().__init__(*arguments, **options)

    with ExitStack() as stack:
        # `FrozenWorkers` takes the place of Dask's own limit on a worker's silence.
        stack.enter_context(_configured({"distributed.scheduler.worker-ttl": None}))
        environment = dict(os.environ)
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
        # A nanny sets its worker's variables in this process, and again if it restarts the worker.
        added = os.environ.items() - environment.items()
        _undo(added, environment)
        stack.callback(_undo, added, environment)
        stack.enter_context(FrozenWorkers(cluster.scheduler))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        _tune(client)
        yield client


def _configured(more: dict[str, Any] | None = None) -> Any:
    import dask

    return dask.config.set(_OWN_CONFIG | (more or {}))


def _tune(client: "Client") -> None:
    from distributed import WorkerPlugin

    class Tuning(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            # A worker that lacks hcol is named when it is given work.
            with suppress(ImportError):
                from hcol.allocator import tune_process

                tune_process()

    client.register_plugin(Tuning())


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


def _undo(added: set[tuple[str, str]], before: dict[str, str]) -> None:
    for name, _ in added & os.environ.items():
        del os.environ[name]
        os.environ.update({name: before[name]} if name in before else {})
