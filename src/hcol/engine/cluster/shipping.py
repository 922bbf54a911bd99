"""Sending an object to each worker once, and naming any worker that could not do its part."""

import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

import hcol
from hcol.engine.cluster.connecting import require_gpu_worker
from hcol.engine.cluster.dask_internals import orphaned_plugins
from hcol.engine.loaded_code import Import, LoadedCode, difference
from hcol.errors import HcolError, InputError
from hcol.files import PARTIAL_SUFFIX

if TYPE_CHECKING:
    from distributed import Client

_PREFIX = "hcol/"
#: The first argument of the error that an unfit worker raises, since it may lack hcol's classes.
UNFIT = "unfit for hcol"


def _by_value() -> tuple[Callable[..., str | None], Callable[..., Any]]:
    """Functions defined in here travel whole, so they run on a worker that cannot import hcol."""

    def problem(version: str, token: str | None) -> str | None:
        from importlib import import_module

        try:
            theirs = import_module("hcol").__version__
        except (ImportError, AttributeError):
            return "lacks hcol"
        if theirs != version:
            return f"has hcol {theirs}, not {version}"
        if token and not (Path(token).exists() and os.access(Path(token).parent, os.W_OK)):
            return f"cannot write to {Path(token).parent}"
        return None

    def call_shipped(name: str, item: bytes) -> Any:
        from distributed import get_worker

        worker = get_worker()
        plugin: Any = worker.plugins[name]
        if plugin.shipment is None:
            if found := plugin.problem():
                raise RuntimeError(UNFIT, f"worker {worker.address} {found}")
            plugin.shipment = pickle.loads(plugin.packed)
        return plugin.shipment(worker.address, item)

    return problem, call_shipped


_PROBLEM, CALL_SHIPPED = _by_value()


def _plugin(packed: bytes, version: str, token: str | None) -> Any:
    """The scheduler hands a plugin to every worker, those that join or restart later included."""
    from distributed import WorkerPlugin

    class Plugin(WorkerPlugin):
        def __init__(self, packed: bytes) -> None:
            self.packed, self.shipment = packed, None

        def problem(self) -> str | None:
            return _PROBLEM(version, token)

    return Plugin(packed)


class _Shipment:
    """A function on a worker. Each thread has its own copy, so none needs to be thread-safe."""

    def __init__(self, content: bytes, imports: dict[str, Import]) -> None:
        self._content, self._imports = content, imports
        self._unpacked: dict[int, Any] = {}
        self._checked: set[str] = set()
        self._client_started = process_start()
        self._maybe_older: set[str] | None = None

    def __call__(self, worker: str, item: bytes) -> Any:
        thread = threading.get_ident()
        if self._maybe_older is None:
            # A worker that the client started itself has imported the client's script already.
            is_older = process_start() < self._client_started
            self._maybe_older = set(sys.modules) if is_older else set()
        if thread not in self._unpacked:
            self._check_imports(worker, self._imports)
        try:
            if thread not in self._unpacked:
                self._unpacked[thread] = _unpacked(self._content, worker)
            argument = _unpacked(item, worker)
            self._check_imports(worker, sys.modules)
            return self._unpacked[thread](argument)
        finally:
            # The function may have imported more as it ran.
            self._check_imports(worker, sys.modules)

    def _check_imports(self, worker: str, among: Container[str]) -> None:
        for name in sorted(n for n in self._imports.keys() - self._checked if n in among):
            is_new = name not in (self._maybe_older or ())
            if what := difference(name, self._imports[name], is_new=is_new):
                raise HcolError(
                    f"worker {worker} has other code in the module {name} than this process "
                    f"({what} differs): update it there and restart the workers "
                    "(client.restart()), or reload it here. A value that a script sets on a "
                    "module does not reach the workers: pass it to the processor"
                )
            if name in sys.modules:
                self._checked.add(name)


def process_start() -> float:
    import psutil

    return psutil.Process().create_time()


def _unpacked(content: bytes, worker: str) -> Any:
    try:
        return pickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise HcolError(
            f"worker {worker} lacks the code that it is to run ({error}): "
            "install it there, or send it with client.upload_file"
        ) from error


def unfit_cluster(problems: list[str]) -> HcolError:
    return HcolError(
        f"the cluster cannot run this: {'; '.join(problems)}. Every machine needs the same "
        "hcol, and must see the output folder under the same path"
    )


@contextmanager
def shipped(
    client: "Client",
    function: Callable[..., Any],
    code: LoadedCode,
    device: str,
    folder: Path | None,
) -> Iterator[str]:
    """Keep `function` on all workers, under the name that `CALL_SHIPPED` takes.

    Those that are there are checked now, and any that joins later before its first task.
    """
    try:
        packed = pickle.dumps(_Shipment(cloudpickle.dumps(function), code.imports()))
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"the work cannot be sent to the workers ({error}): leave that object out in "
            "__getstate__ and make it on first use"
        ) from error
    name = f"{_PREFIX}{client.id}/{uuid.uuid4().hex}"
    with _token_in(folder) as token:
        _check_cluster(client, device, token)
        for orphan in client.run_on_scheduler(orphaned_plugins, _PREFIX):
            _withdraw(client, orphan)
        try:
            # A worker that is dropped meanwhile gives this error, once all others have the plugin.
            with suppress(OSError):
                client.register_plugin(_plugin(packed, hcol.__version__, token), name=name)
            yield name
        finally:
            _withdraw(client, name)


@contextmanager
def _token_in(folder: Path | None) -> Iterator[str | None]:
    """A file that only those see who share the folder, and not just its name."""
    if folder is None:
        yield None
        return
    token = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    token.touch()
    try:
        yield str(token)
    finally:
        token.unlink(missing_ok=True)


def _check_cluster(client: "Client", device: str, token: str | None) -> None:
    answers = client.run(_PROBLEM, hcol.__version__, token, on_error="return")
    # A worker that has just died is no reason to refuse the others.
    problems = [
        f"worker {address} {answer if isinstance(answer, str) else f'fails with {answer!r}'}"
        for address, answer in sorted(answers.items())
        if answer and not isinstance(answer, OSError)
    ]
    if answer := client.run_on_scheduler(_PROBLEM, hcol.__version__, None):
        problems.append(f"the scheduler {answer}")
    if problems:
        raise unfit_cluster(problems)
    if device == "cuda":
        require_gpu_worker(client)


def _withdraw(client: "Client", name: str) -> None:
    # A worker that dies meanwhile must not cost the result, or hide the error that ended the run.
    with suppress(Exception):
        client.unregister_worker_plugin(name)
