"""Which device an array is on, and whether this machine has a GPU."""

from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, Literal

import numpy as np

from hcol.errors import InputError, UnavailableError, import_extra

Device = Literal["cpu", "cuda"]
#: How a GPU rounds the inputs of a network's products: to 24, 11 or 8 significant bits.
Precision = Literal["float32", "tf32", "bf16"]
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


def on_device_of(*arrays: Buffer) -> AbstractContextManager:
    """Within this, CuPy allocates and launches on the GPU that holds these arrays, if one does."""
    gpus = {array.device.id: array.device for array in arrays if on_gpu(array)}
    if len(gpus) > 1:
        raise InputError(f"the arrays are on the GPUs {sorted(gpus)}: move them to one")
    return next(iter(gpus.values()), nullcontext())


def check_device_name(device: str) -> None:
    if device not in ("cpu", "cuda"):
        raise InputError(f"unknown device {device!r}: use 'cpu' or 'cuda'")


def require_device(device: str) -> None:
    """Refuse a device that this process cannot use, so that nothing falls back silently.

    Args:
        device: "cpu" or "cuda".

    >>> require_device("cpu")
    """
    check_device_name(device)
    if device == "cpu":
        return
    runtime = import_extra("cupy", "cuda").cuda.runtime
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise UnavailableError(
            f"CUDA was asked for, but cannot be started ({error}). {_remedy(runtime)}"
        ) from error


def _remedy(runtime: ModuleType) -> str:
    """Versions are written as 1000 × major + 10 × minor, and no driver has version 0."""
    driver, built_for = runtime.driverGetVersion(), runtime.runtimeGetVersion() // 1000
    if not driver:
        return "No NVIDIA driver is loaded here: use a machine with a GPU, or the device 'cpu'"
    if driver // 1000 < built_for:
        way_out = "install hcol[cuda12] in place of hcol[cuda], or " * (driver // 1000 == 12)
        return (
            f"The driver supports CUDA {driver // 1000}.{driver % 1000 // 10}, and this CuPy "
            f"needs CUDA {built_for}: {way_out}update the driver"
        )
    return "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use the device 'cpu'"
