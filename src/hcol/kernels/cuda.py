"""Row kernels on a GPU. Nothing else in hcol uses numba-cuda."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hcol.errors import InputError, UnavailableError, import_extra
from hcol.kernels.device import on_device_of, on_gpu
from hcol.kernels.numba_internals import cache_on_disk
from hcol.kernels.rows import leaves, map_leaves

THREADS_PER_BLOCK = 128


@contextmanager
def _naming_the_clash() -> Iterator[None]:
    """numba-cuda uses names that NumPy 2.5 dropped, and meets them on import or on compiling."""
    try:
        yield
    except AttributeError as error:
        if error.obj is not np:
            raise
        raise UnavailableError(
            f"numba-cuda does not work with NumPy {np.__version__} ({error}): install 'numpy<2.5'"
        ) from error


with _naming_the_clash():
    _VERSION = import_extra("numba_cuda", "cuda").__version__
    from numba import cuda


@_naming_the_clash()
def row_kernel(body: Callable[[int, Any, Any], None], digest: str | None) -> Any:
    """A kernel in which each thread runs `body` on one row. It is kept on disk under `digest`."""

    def kernel(rows: int, inputs: tuple, outputs: tuple) -> None:
        row: int = cuda.grid(1)  # type: ignore[call-arg]
        if row < rows:
            body(row, inputs, outputs)

    kernel.__qualname__ = body.__name__
    dispatcher = cuda.jit(kernel)
    if digest and not os.environ.get("NUMBA_ENABLE_CUDASIM"):
        cache_on_disk(dispatcher, lambda kernel: f"{digest} {_VERSION}", cuda.dispatcher.CUDACache)
    return dispatcher


@_naming_the_clash()
def launch(kernel: Any, rows: int, inputs: tuple, outputs: tuple) -> None:
    """Queue `kernel` on its arrays' GPU, in CuPy's current stream among CuPy's own work."""
    with on_device_of(*leaves((inputs, outputs))), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # A small chunk is no mistake.
        handle = import_extra("cupy", "cuda").cuda.get_current_stream().ptr
        stream = cuda.external_stream(handle) if handle else 0
        blocks = -(-rows // THREADS_PER_BLOCK)
        kernel[blocks, THREADS_PER_BLOCK, stream](rows, *map_leaves(_argument, (inputs, outputs)))


def _argument(value: Any) -> Any:
    if on_gpu(value):
        return cuda.as_cuda_array(value, sync=False)
    if isinstance(value, np.ndarray):
        raise InputError("a kernel was given arrays on both the CPU and the GPU: move them to one")
    return value
