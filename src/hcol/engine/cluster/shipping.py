"""Sending an object and its modules to each worker once, and naming any that cannot do its part."""

import pickle
import shutil
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

import hcol
from hcol.borrowing import BORROWER, Borrower
from hcol.engine.cluster.connecting import require_gpu_worker
from hcol.engine.cluster.dask_internals import orphaned_plugins
from hcol.engine.cluster.lending import answering, caller
from hcol.engine.cluster.modules import INSTALL, packed_modules
from hcol.engine.loaded_code import Import, LoadedCode, difference
from hcol.errors import HcolError, InputError
from hcol.files import PARTIAL_SUFFIX

if TYPE_CHECKING:
    from distributed import Client

_PREFIX = "hcol/"
#: The first argument of the error that an unfit worker raises, since it may lack hcol's classes.
UNFIT = "unfit for hcol"
_STARTING = threading.Lock()


def _by_value() -> tuple[Callable[..., str | None], Callable[..., Any]]:
    """Functions defined in here travel whole, so they run on a worker that cannot import hcol."""

    def problem(version: str) -> str | None:
        from importlib import import_module

        try:
            theirs = import_module("hcol").__version__
        except (ImportError, AttributeError):
            return "lacks hcol"
        if theirs != version:
            return f"has hcol {theirs}, not {version}"
        return None

    def call_shipped(name: str, item: bytes) -> Any:
        from distributed import get_worker

        worker = get_worker()
        plugin: Any = worker.plugins[name]
        if plugin.shipment is None:
            if found := plugin.problem():
                raise RuntimeError(UNFIT, f"worker {worker.address} {found}")
            plugin.shipment = pickle.loads(plugin.packed)
        return plugin.shipment(worker, name, item)

    return problem, call_shipped


_PROBLEM, CALL_SHIPPED = _by_value()


def _plugin(packed: bytes, version: str, modules: dict[str, bytes]) -> Any:
    """The scheduler hands a plugin to every worker, those that join or restart later included."""
    from distributed import WorkerPlugin

    install = INSTALL

    class Plugin(WorkerPlugin):
        def __init__(self, packed: bytes) -> None:
            self.packed, self.shipment = packed, None

        def setup(self, worker: Any) -> None:
            # Not at its first task: any worker may be given sums of the user's classes to merge.
            install(modules, worker.local_directory)

        def teardown(self, worker: Any) -> None:
            if self.shipment:
                self.shipment.close()

        def problem(self) -> str | None:
            return _PROBLEM(version)

    return Plugin(packed)


class _Shipment:
    """A function on a worker. Each thread has its own copy, so none needs to be thread-safe."""

    def __init__(self, content: bytes, imports: dict[str, Import], token: Any) -> None:
        self._content, self._imports, self._token = content, imports, token
        self._borrower: Borrower | None = None
        self._unpacked: dict[int, Any] = {}
        self._checked: dict[str, Any] = {}
        self._client_started = process_start()
        self._maybe_older: set[str] | None = None

    def __call__(self, worker: Any, topic: str, item: bytes) -> Any:
        with _STARTING:
            if self._borrower is None:
                scratch = Path(tempfile.mkdtemp(prefix="hcol-", dir=worker.local_directory))
                self._borrower = Borrower(caller(worker, topic), self._token, scratch)
        self._borrower.start_task()
        previous = BORROWER.set(self._borrower)
        try:
            with self._borrower.guarded():
                return self._call(worker.address, item)
        finally:
            BORROWER.reset(previous)

    def close(self) -> None:
        if self._borrower:
            shutil.rmtree(self._borrower.scratch, ignore_errors=True)

    def _call(self, worker: str, item: bytes) -> Any:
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
        # Another run on this cluster may have sent its own module of the same name meanwhile.
        same = {n for n, module in self._checked.copy().items() if sys.modules.get(n) is module}
        for name in sorted(n for n in self._imports.keys() - same if n in among):
            is_new = name not in (self._maybe_older or ())
            if what := difference(name, self._imports[name], is_new=is_new):
                raise HcolError(
                    f"worker {worker} has other code in the module {name} than this process "
                    f"({what} differs): update it there and restart the workers "
                    "(client.restart()), or reload it here. A value that a script sets on a "
                    "module does not reach the workers: pass it to the processor. Runs that "
                    "share a cluster at one time need the same version of a module"
                )
            if name in sys.modules:
                self._checked[name] = sys.modules[name]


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
        f"the cluster cannot run this: {'; '.join(problems)}. Every machine needs the same hcol"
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
        content, imports = cloudpickle.dumps(function), code.imports()
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"the work cannot be sent to the workers ({error}): leave that object out in "
            "__getstate__ and make it on first use"
        ) from error
    name = f"{_PREFIX}{client.id}/{uuid.uuid4().hex}"
    with _token_in(folder) as token, answering(client, name):
        _check_cluster(client, device)
        packed = pickle.dumps(_Shipment(content, imports, token))
        modules = packed_modules(name for name, held in imports.items() if held.is_needed)
        for orphan in client.run_on_scheduler(orphaned_plugins, _PREFIX):
            _withdraw(client, orphan)
        try:
            # A worker that is dropped meanwhile gives this error, once all others have the plugin.
            with suppress(OSError):
                client.register_plugin(_plugin(packed, hcol.__version__, modules), name=name)
            yield name
        finally:
            _withdraw(client, name)


@contextmanager
def _token_in(folder: Path | None) -> Iterator[Path | None]:
    """A file that only those see who share the folder, and not just its name."""
    if folder is None:
        yield None
        return
    token = folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    token.write_bytes(b"")
    try:
        yield token
    finally:
        token.unlink(missing_ok=True)


def _check_cluster(client: "Client", device: str) -> None:
    answers = client.run(_PROBLEM, hcol.__version__, on_error="return")
    # A worker that has just died is no reason to refuse the others.
    problems = [
        f"worker {address} {answer if isinstance(answer, str) else f'fails with {answer!r}'}"
        for address, answer in sorted(answers.items())
        if answer and not isinstance(answer, OSError)
    ]
    if answer := client.run_on_scheduler(_PROBLEM, hcol.__version__):
        problems.append(f"the scheduler {answer}")
    if problems:
        raise unfit_cluster(problems)
    if device == "cuda":
        require_gpu_worker(client)


def _withdraw(client: "Client", name: str) -> None:
    # A worker that dies meanwhile must not cost the result, or hide the error that ended the run.
    with suppress(Exception):
        client.unregister_worker_plugin(name)
