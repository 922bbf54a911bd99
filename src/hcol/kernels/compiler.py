"""numba compilation with hcol's options, and a cache on disk that cannot go stale."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import entrypoints
from numba.core.caching import FunctionCache, NullCache

from hcol.kernels.outside_values import OutsideValues


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` that releases the GIL, divides like NumPy, and is cached on disk if it can be.

    Use it bare, or with further `njit` options. Cached code is used only while the function, its
    callees and every value that they read from outside are the same.
    """
    if function is None:
        return lambda function: compiled(function, **options)
    kernel: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    if kernel is not function:  # as it is under NUMBA_DISABLE_JIT
        kernel._compilation_chain_init_hook = lambda: None  # it would load the extensions
        kernel._cache = _Cache(kernel)
    return kernel


class _Cache(NullCache):
    """Gives each version and signature of a function its own files, named when it is first called.

    numba's own cache misses changes to callees and to globals. Its files are also numbered in an
    index, so two processes that compile different things at once can take the same number.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._name = kernel, kernel.py_func.__qualname__
        self._files: dict[Any, Any] = {}

    @property
    def cache_path(self) -> str | None:
        return next((files.cache_path for files in self._files.values()), None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        digest, function = OutsideValues(self._kernel).digest, self._kernel.py_func
        if digest is None:
            return None
        version = f"{digest} {signature} {context.codegen().magic_tuple()}"
        function.__qualname__ = f"{self._name}_{hashlib.sha256(version.encode()).hexdigest()[:16]}"
        with suppress(RuntimeError):  # no folder is writable, or the function is in no file
            self._files[signature] = _Files(function)
        if signature not in self._files:
            return None
        # Kernels take plain arrays, and loading awkward's and vector's numba extensions costs most
        # of a second. So they stay unloaded until something is really compiled.
        loaded, entrypoints._already_initialized = entrypoints._already_initialized, True
        try:
            return self._files[signature].load_overload(signature, context)
        finally:
            entrypoints._already_initialized = loaded

    def save_overload(self, signature: Any, result: Any) -> None:
        if signature in self._files:
            self._files[signature].save_overload(signature, result)


class _Files(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba's holds a pickle of the closure, which differs from one process to the next."""
        return signature
