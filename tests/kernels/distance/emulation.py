"""A stand-in for the GPU: pairwise.cu runs on CPU threads, and NumPy arrays play CuPy's."""

import ctypes
import re
import subprocess
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch

from hcol.kernels.distance import cuda
from hcol.stats.dependence import samples as distance_samples, tensors as distance_torch
from tests.cuda_tools import find_tool

KERNELS = re.findall(r"__global__ void \S+\(.*\)\s+(\w+)\(", cuda.SOURCE.read_text("utf-8"))
MARGIN = 64


@cache
def library(constants):
    header = Path(__file__).with_name("cuda_on_cpu.h")
    source = "\n".join([cuda.SOURCE.read_text("utf-8"), *(f"LAUNCHER({k})" for k in KERNELS)])
    with TemporaryDirectory() as folder:
        built = Path(folder, "pairwise.so")
        # Without these two, the variants would share their static variables.
        flags = ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-std=c++20", "-shared", "-fPIC", "-pthread"]
        command = [find_tool("g++"), *flags, *constants.definitions(), "-include", header]
        subprocess.run([*command, "-o", built, "-xc++", "-"], input=source.encode(), check=True)
        return ctypes.CDLL(str(built))


def load(constants, name):
    def launch(grid, block, arguments):
        # Arrays are set between margins of NaN, which show any read or write beyond their ends.
        padded, words = [], []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                assert argument.flags.c_contiguous
                memory = np.pad(argument.ravel().view(np.uint8), MARGIN, constant_values=255)
                padded.append((argument, memory))
                words.append(memory.ctypes.data + MARGIN)
            else:
                assert argument is None or type(argument) is np.int64
                words.append(int(argument or 0))
        launcher = getattr(library(constants), f"launch_{name}")
        launcher.restype = ctypes.c_bool
        assert launcher(*(*grid, 1)[:2], *block, (ctypes.c_int64 * len(words))(*words), len(words))
        for argument, memory in padded:
            assert (memory[:MARGIN] == 255).all() and (memory[-MARGIN:] == 255).all()
            argument.ravel().view(np.uint8)[:] = memory[MARGIN:-MARGIN]

    return launch


def emulate_gpu(monkeypatch, *, small_blocks=True):
    """Send every call down the GPU's path. With small blocks, 50 rows cross every boundary."""
    unwritten = SimpleNamespace(
        ascontiguousarray=np.ascontiguousarray,
        empty=lambda shape, dtype=float: np.full(shape, np.nan, dtype),
    )
    monkeypatch.setattr(cuda, "load", load)
    monkeypatch.setattr(cuda, "array_module", lambda array: unwritten)
    monkeypatch.setattr(distance_samples, "on_gpu", lambda array: True)
    monkeypatch.setattr(distance_torch, "_gpu_of", lambda *inputs: torch.device("cpu"))
    monkeypatch.setattr(distance_torch, "_gpu_view", distance_torch._cpu_view)
    monkeypatch.setattr(distance_torch, "_cupy_beside_torch", nullcontext)
    if small_blocks:
        full, small = cuda.variant, {"threads": 4, "rows": 3, "tile": 32, "group_threads": 4}
        monkeypatch.setattr(cuda, "variant", lambda *shape: full(*shape)._replace(**small))
        monkeypatch.setattr(cuda, "_BLOCKS", 8)
