"""Running each benchmark in a process of its own, so that none slows or ends another."""

import inspect
import multiprocessing
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection

from bench import timing
from bench.memory import keep_freed_memory
from bench.results import Failed, NotRun, Result
from hcol.errors import HcolError, UnavailableError

_HOW_TO_INSTALL = {"jax": "pip install jax", "weaver": "pip install --no-deps weaver-core"}


@dataclass(frozen=True)
class Options:
    """What the command line chose. A benchmark gets these if its `rows` takes an argument."""

    only: str = ""
    rounds: int | None = None
    scheduler: str | None = None
    files: tuple[str, ...] = ()
    chunk_size: int | None = None


def results_of(module: str, options: Options) -> Iterator[Result]:
    """The results of a module's `rows`, as they come."""
    context = multiprocessing.get_context("spawn")
    received, sent = context.Pipe(duplex=False)
    process = context.Process(target=_send_results, args=(module, options, sent))
    process.start()
    sent.close()
    try:
        with suppress(EOFError):
            while True:
                yield received.recv()
    finally:
        received.close()
        process.join()
    if process.exitcode:
        yield Failed(_title(module), f"its process ended with status {process.exitcode}")


def _send_results(module: str, options: Options, pipe: Connection) -> None:
    # Set before a numerical library is imported.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    # The parent must see the pipe close even if something that a row started lives on.
    os.set_inheritable(pipe.fileno(), False)
    timing.forced_rounds = options.rounds
    with suppress(KeyboardInterrupt), _reported(_title(module), pipe):
        benchmark = import_module(module)
        if not getattr(benchmark, "DEFAULT_ALLOCATOR", False):
            keep_freed_memory()
        rows = benchmark.rows
        for row in rows(options) if inspect.signature(rows).parameters else rows():
            if options.only.lower() in row.work.lower():
                with _reported(row.work, pipe):
                    pipe.send(row.run() if isinstance(row, timing.Row) else row)


@contextmanager
def _reported(work: str, pipe: Connection) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        pipe.send(NotRun(work, str(error)))
    except HcolError as error:
        pipe.send(Failed(work, str(error)))
    except Exception as error:
        if package := _absent_package(error):
            how = _HOW_TO_INSTALL.get(package, 'pip install ".[bench]"')
            pipe.send(NotRun(work, f"{package} is not installed: {how}"))
        else:
            traceback.print_exc(file=sys.stderr)
            pipe.send(Failed(work, f"{type(error).__name__}: {error}"))


def _absent_package(error: Exception) -> str | None:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return name if name and "." not in name and not name.startswith("hcol") else None


def _title(module: str) -> str:
    return f"Rows of {module.rpartition('.')[2]}"
