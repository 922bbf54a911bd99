"""A stand-in for the GPU: pairwise.cu runs on CPU threads, and NumPy arrays play CuPy's."""

import ctypes
import re
import subprocess
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from hcol.kernels.distance import cuda
from hcol.stats.dependence import samples as distance_samples, tensors as distance_torch
from tests.cuda_tools import find_tool

KERNELS = re.findall(r"__global__ void \S+\(.*\)\s+(\w+)\(", cuda.SOURCE.read_text("utf-8"))
MARGIN = 64


@cache
def library(constants, text):
    header = Path(__file__).with_name("cuda_on_cpu.h")
    kernels = ["formula"] if text else KERNELS
    text = text or cuda.SOURCE.read_text("utf-8")
    source = "\n".join([text, *(f"LAUNCHER({name})" for name in kernels)])
    with TemporaryDirectory() as folder:
        built = Path(folder, "pairwise.so")
        # Without these two, the variants would share their static variables.
        flags = ["-fno-gnu-unique", "-Wl,-Bsymbolic", "-std=c++20", "-shared", "-fPIC", "-pthread"]
        command = [find_tool("g++"), *flags, *constants.definitions(), "-include", header]
        subprocess.run([*command, "-o", built, "-xc++", "-"], input=source.encode(), check=True)
        return ctypes.CDLL(str(built))


def load(constants, name, text=""):
    if text:  # A formula uses none of the constants, and so is compiled once.
        constants = cuda.Variant("float", *[1] * 6)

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
        launcher = getattr(library(constants, text), f"launch_{name}")
        launcher.restype = ctypes.c_bool
        assert launcher(*(*grid, 1)[:2], *block, (ctypes.c_int64 * len(words))(*words), len(words))
        for argument, memory in padded:
            assert (memory[:MARGIN] == 255).all() and (memory[-MARGIN:] == 255).all()
            argument.ravel().view(np.uint8)[:] = memory[MARGIN:-MARGIN]

    return launch


class Unwritten:
    """As much of CuPy as the launches use. Fresh memory is all ones, which is NaN or -1."""

    ascontiguousarray = staticmethod(np.ascontiguousarray)

    @staticmethod
    def empty(shape, dtype=float):
        array = np.empty(shape, dtype)
        array.view(np.uint8).fill(255)
        return array


class OnGpu(np.ndarray):
    def get(self):
        return np.asarray(self)


def gpu_view(tensor):
    return None if tensor is None else distance_torch._cpu_view(tensor).view(OnGpu)


def emulate_gpu(monkeypatch, *, small_blocks=True):
    """Send every call on tensors down the GPU's path. 50 rows cross every small block's edge."""
    monkeypatch.setattr(cuda, "load", load)
    monkeypatch.setattr(cuda, "array_module", lambda array: Unwritten)
    monkeypatch.setattr(distance_samples, "on_gpu", lambda array: isinstance(array, OnGpu))
    monkeypatch.setattr(distance_samples, "_convert", np.asanyarray)
    monkeypatch.setattr(distance_torch, "_gpu_of", lambda *inputs: torch.device("cpu"))
    monkeypatch.setattr(distance_torch, "_gpu_view", gpu_view)
    monkeypatch.setattr(distance_torch, "_cupy_beside_torch", nullcontext)
    if small_blocks:
        full, small = cuda.variant, {"threads": 4, "rows": 3, "tile": 32, "group_threads": 4}
        monkeypatch.setattr(cuda, "variant", lambda *shape: full(*shape)._replace(**small))
        monkeypatch.setattr(cuda, "_BLOCKS", 8)
