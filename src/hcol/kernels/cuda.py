"""Row kernels on a GPU. Nothing else in hcol uses numba-cuda."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from hcol.errors import InputError, import_extra
from hcol.kernels.device import on_gpu
from hcol.kernels.rows import map_leaves

THREADS_PER_BLOCK = 128


def row_kernel(body: Callable[[int, Any, Any], None]) -> Any:
    """A kernel in which each thread runs `body` on one row."""
    import_extra("numba_cuda", "cuda")

    def kernel(rows: int, inputs: tuple, outputs: tuple) -> None:
        row: int = cuda.grid(1)  # type: ignore[call-arg]
        if row < rows:
            body(row, inputs, outputs)

    return cuda.jit(kernel)


def launch(kernel: Any, rows: int, inputs: tuple, outputs: tuple) -> None:
    """Queue `kernel` on CuPy's current stream, where it is ordered with CuPy's own work."""
    handle = import_extra("cupy", "cuda").cuda.get_current_stream().ptr
    stream = cuda.external_stream(handle) if handle else 0
    blocks = -(-rows // THREADS_PER_BLOCK)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # A small chunk is no mistake.
        kernel[blocks, THREADS_PER_BLOCK, stream](rows, *map_leaves(_argument, (inputs, outputs)))


def _argument(value: Any) -> Any:
    if on_gpu(value):
        return cuda.as_cuda_array(value, sync=False)
    if isinstance(value, np.ndarray):
        raise InputError("a kernel was given arrays on both the CPU and the GPU: move them to one")
    return value
