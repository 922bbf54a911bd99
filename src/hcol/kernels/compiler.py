"""numba compilation with hcol's options, and a cache on disk that cannot go stale."""

from collections.abc import Callable
from typing import Any

import numba

from hcol.kernels.numba_internals import cache_on_disk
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
        cache_on_disk(kernel, lambda kernel: OutsideValues(kernel).digest)
    return kernel
