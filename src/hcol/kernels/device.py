"""Which device an array is on, and whether this machine has a GPU."""

from types import ModuleType
from typing import Any, Literal

import numpy as np

from hcol.errors import InputError, UnavailableError, import_extra

Device = Literal["cpu", "cuda"]
#: A NumPy or CuPy array.
Buffer = Any


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def array_module(array: Buffer) -> ModuleType:
    """Find the library that an array belongs to, so that one function serves both devices.

    Args:
        array: A NumPy or CuPy array.

    Returns:
        The module `numpy` or `cupy`.

    >>> array_module(np.ones(2)).zeros(3)
    array([0., 0., 0.])
    """
    return import_extra("cupy", "cuda") if on_gpu(array) else np


def require_device(device: str) -> None:
    """Refuse a device that this process cannot use, so that nothing falls back silently.

    Args:
        device: "cpu" or "cuda".

    >>> require_device("cpu")
    """
    if device == "cpu":
        return
    if device != "cuda":
        raise InputError(f"unknown device {device!r}: use 'cpu' or 'cuda'")
    if not import_extra("cupy", "cuda").cuda.is_available():
        raise UnavailableError(
            "CUDA was asked for, but no GPU is visible: it needs an NVIDIA GPU, its driver and "
            "hcol's `cuda` extra (hcol[cuda]); otherwise use the device 'cpu'"
        )
