"""A row kernel's launch through the real numba-cuda, up to the calls that need a driver."""

import ctypes
import re
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from hcol.kernels.rows import map_leaves

#: The most bytes of arguments that any driver passes to a kernel.
PARAMETER_BYTES = 4096


class FirstGpu(nullcontext):
    id = 0


def launch_without_driver(kernel, rows, inputs, outputs):
    """Compile and link for an H100, check the arguments against the PTX, and return the PTX."""
    from cuda.core._kernel_arg_handler import ParamHolder
    from numba.cuda import codegen, dispatcher
    from numba.cuda.cudadrv import devices

    card = SimpleNamespace(compute_capability=(9, 0))
    launches = []

    def load(library):
        assert library.get_cubin().code
        return SimpleNamespace(kernel=library, module=Mock())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cupy.cuda.get_current_stream", lambda: SimpleNamespace(ptr=0))
        patch.setattr(devices._runtime, "ensure_context", nullcontext)
        context = SimpleNamespace(device=card)
        patch.setattr(devices._runtime, "get_or_create_context", lambda number: context)
        patch.setattr(codegen.CUDACodeLibrary, "get_cufunc", load)
        patch.setattr(dispatcher, "launch", lambda *arguments: launches.append(arguments))
        kernel(rows, *map_leaves(_as_if_on_gpu, (inputs, outputs)))

    ((_, config, library, *arguments),) = launches
    assert config.grid[0] * config.block[0] >= rows
    ParamHolder(arguments)
    ptx = library.get_asm_str((9, 0))
    declared = re.findall(r"\.param \.[a-z](\d+)", re.search(r"\.entry \S+\((.*?)\)", ptx, re.S)[1])
    sizes = [8 if type(value) is int else ctypes.sizeof(value) for value in arguments]
    assert sizes == [int(bits) // 8 for bits in declared]
    assert sum(sizes) <= PARAMETER_BYTES
    return ptx


def _as_if_on_gpu(value):
    if not isinstance(value, np.ndarray):
        return value
    return SimpleNamespace(
        __cuda_array_interface__=value.__array_interface__, owner=value, device=FirstGpu()
    )
