"""A stand-in for the GPU: pairwise.cu runs on CPU threads, and NumPy arrays play CuPy's."""

from contextlib import nullcontext

import numpy as np
import torch

from hcol.kernels.distance import cuda
from hcol.stats.dependence import samples as distance_samples, tensors as distance_torch
from tests.kernels.cuda_on_cpu import kernel_on_threads


def load(constants, name, source=""):
    if source:  # A formula uses none of the constants, and so is compiled once.
        return kernel_on_threads(source, name, ())
    return kernel_on_threads(cuda.SOURCE.read_text("utf-8"), name, constants.definitions())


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
