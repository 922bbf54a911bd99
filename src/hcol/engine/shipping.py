"""Sending an object to each worker once, however many tasks use it."""

import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
from distributed import Client, WorkerPlugin, get_worker

import hcol
from hcol.allocator import keep_freed_memory
from hcol.engine.fingerprints import module_of
from hcol.engine.worker_code import require_same_code, users_code
from hcol.errors import HcolError, InputError

_PREFIX = "hcol/"


class Parcel(WorkerPlugin):
    """The scheduler hands a plugin to every worker, those that join or restart later included."""

    def __init__(self, content: bytes, code: dict[str, str]) -> None:
        self.content, self.code, self.version = content, code, hcol.__version__

    def setup(self, worker: Any) -> None:
        self._unpacked: dict[int, Any] = {}
        keep_freed_memory()

    def teardown(self, worker: Any) -> None:
        self._unpacked.clear()

    def unpacked(self, address: str) -> Any:
        """This thread's own copy, so that nothing sent needs to be thread-safe."""
        thread = threading.get_ident()
        if thread not in self._unpacked:
            if self.version != hcol.__version__:
                raise HcolError(f"worker {address} has hcol {hcol.__version__}, not {self.version}")
            try:
                function = pickle.loads(self.content)
            except (ImportError, AttributeError) as error:
                raise HcolError(
                    f"worker {address} lacks the code that it is to run ({error}): "
                    "install it there, or send it with client.upload_file"
                ) from error
            require_same_code(self.code, address)
            self._unpacked[thread] = function
        return self._unpacked[thread]


@contextmanager
def shipped(client: Client, function: Callable[..., Any]) -> Iterator[str]:
    """Keep `function` on all workers, under the name that `call_shipped` takes."""
    code = users_code(module_of(getattr(function, "processor", function)))
    try:
        parcel = Parcel(cloudpickle.dumps(function), code)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"the work cannot be sent to the workers ({error}): leave that object out in "
            "__getstate__ and make it on first use"
        ) from error
    for orphan in client.run_on_scheduler(_orphans):
        _withdraw(client, orphan)
    name = f"{_PREFIX}{client.id}/{uuid.uuid4().hex}"
    client.register_plugin(parcel, name=name)
    try:
        yield name
    finally:
        _withdraw(client, name)


def call_shipped(name: str, *arguments: Any) -> Any:
    worker = get_worker()
    parcel: Any = worker.plugins[name]
    return parcel.unpacked(worker.address)(*arguments)


def _orphans(dask_scheduler: Any) -> list[str]:
    """The parcels of clients that were killed."""
    names = [name for name in dask_scheduler.worker_plugins if name.startswith(_PREFIX)]
    return [name for name in names if name.split("/")[1] not in dask_scheduler.clients]


def _withdraw(client: Client, name: str) -> None:
    # A worker that dies meanwhile must not cost the result, or hide the error that ended the run.
    with suppress(Exception):
        client.unregister_worker_plugin(name)
