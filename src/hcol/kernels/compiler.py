"""numba compilation with hcol's options, and a cache on disk that cannot go stale.

`outside_values` says what a function's code depends on, and `numba_internals` stores the code.
"""

from collections.abc import Callable
from typing import Any

import numba

from hcol.kernels.numba_internals import cache_on_disk
from hcol.kernels.outside_values import OutsideValues


def compiled(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function for the CPU: `numba.njit` that releases the GIL and divides like NumPy.

    The code is cached on disk if it can be. Cached code is used only while the function, its
    callees and every value that they read from outside are the same.

    Args:
        function: The function, when this is used as a bare decorator.
        **options: Further options of `numba.njit`.

    Returns:
        The compiled function, or a decorator if only options were given.

    >>> @compiled
    ... def square(x):
    ...     return x * x
    >>> square(3.0)
    9.0
    """
    if function is None:
        return lambda function: compiled(function, **options)
    kernel: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    if kernel is not function:  # as it is under NUMBA_DISABLE_JIT
        cache_on_disk(kernel, lambda kernel: OutsideValues(kernel).digest)
    return kernel
