"""numba compilation with hcol's options and a cache that notices changed callees."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, divides like NumPy, and is cached on disk.

    Use it bare, or with further `njit` options.
    """
    if function is None:
        return lambda function: compiled(function, **options)
    # numba keeps cached code when a callee in another file changes. It names the cache after the
    # function, so a name that depends on those files cures that.
    captured = inspect.getclosurevars(function).nonlocals.values()
    modules = [function.__module__, *filter(None, map(_home_of, captured))]
    function.__qualname__ += "_" + _digest(*modules)
    return numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)


def _home_of(value: Any) -> str | None:
    """The name of the module that defines `value`, if it is a function, class or module."""
    if inspect.ismodule(value):
        return value.__name__
    value = getattr(value, "py_func", value) if numba.extending.is_jitted(value) else value
    return value.__module__ if inspect.isfunction(value) or inspect.isclass(value) else None


@cache
def _digest(*roots: str) -> str:
    """A hash of these modules' source, and of all they use from their own packages and hcol."""
    packages = {"hcol", *(name.partition(".")[0] for name in roots)}
    reached: set[str] = set()
    pending = set(roots)
    while pending:
        name = pending.pop()
        reached.add(name)
        homes = filter(None, map(_home_of, list(vars(sys.modules[name]).values())))
        pending |= {home for home in homes if home.partition(".")[0] in packages} - reached
    files = filter(None, (getattr(sys.modules[name], "__file__", None) for name in sorted(reached)))
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()[:12]
