"""numba compilation with hcol's options and a cache that notices changed callees."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import entrypoints
from numba.core.caching import FunctionCache


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, divides like NumPy, and is cached on disk if it can be.

    Use it bare, or with further `njit` options.
    """
    if function is None:
        return lambda function: compiled(function, **options)
    # numba keeps cached code when a callee in another file changes. It names the cache after the
    # function, so a name that depends on those files cures that.
    captured = inspect.getclosurevars(function).nonlocals.values()
    modules = [function.__module__, *filter(None, map(_home_of, captured))]
    function.__qualname__ += "_" + _digest(*modules)
    kernel: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    if kernel is not function:  # as it is under NUMBA_DISABLE_JIT
        kernel._compilation_chain_init_hook = lambda: None  # it would load the extensions
        with suppress(RuntimeError):  # no folder is writable, or the function is in no file
            kernel._cache = _Cache(function)
    return kernel


class _Cache(FunctionCache):
    """Leaves other libraries' numba extensions unloaded until something is really compiled.

    Kernels take plain arrays, and loading awkward's and vector's costs most of a second.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        loaded, entrypoints._already_initialized = entrypoints._already_initialized, True
        try:
            return super().load_overload(signature, context)
        finally:
            entrypoints._already_initialized = loaded


def _home_of(value: Any) -> str | None:
    """The name of the module that defines `value`, if it is a function, class or module."""
    if inspect.ismodule(value):
        return value.__name__
    if type(value).__module__.startswith("numba."):  # a compiled function, or an intrinsic
        value = getattr(value, "__wrapped__", value)
    return value.__module__ if inspect.isfunction(value) or inspect.isclass(value) else None


@cache
def _digest(*roots: str) -> str:
    """A hash of these modules, and of all they use from their own packages and hcol."""
    packages = {"hcol", *(name.partition(".")[0] for name in roots)}
    reached: set[str] = set()
    pending = set(roots)
    while pending:
        name = pending.pop()
        reached.add(name)
        homes = filter(None, map(_home_of, list(vars(sys.modules[name]).values())))
        pending |= {home for home in homes if home.partition(".")[0] in packages} - reached
    return hashlib.sha256(b"".join(map(_content, sorted(reached)))).hexdigest()[:12]


def _content(name: str) -> bytes:
    """A module's source, and its CONSTANTS, whose values do not say which file they came from."""
    members = vars(sys.modules[name])
    constants = [_numbers(value) for key, value in list(members.items()) if key.isupper()]
    file = Path(members.get("__file__") or "")
    return (file.read_bytes() if file.is_file() else b"") + repr(constants).encode()


def _numbers(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_numbers, value))
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return value if isinstance(value, int | float | np.number) else None
