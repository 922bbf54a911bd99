"""A pytest plugin that runs `gpu` tests with no GPU. It needs `NUMBA_ENABLE_CUDASIM=1`.

Kernels run in numba's CUDA simulator. CuPy is replaced by NumPy arrays that, like CuPy's, refuse
to be mixed with host arrays.
"""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np
from numba import cuda

from tests.kernels.driverless import FirstGpu


def _unwrap(value, *, host_allowed=False):
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(item, host_allowed=host_allowed) for item in value)
    if isinstance(value, np.ndarray) and value.ndim and not host_allowed:
        raise TypeError("a host array was used with a device array")
    return value.host if isinstance(value, DeviceArray) else value


def _wrap(value):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function, **unwrapping):
    def call(*arguments, **options):
        options = {name: _unwrap(value) for name, value in options.items()}
        return _wrap(function(*_unwrap(arguments, **unwrapping), **options))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = True
    device = FirstGpu()

    def __init__(self, host):
        self.host = np.asarray(host)

    def __array__(self, *_, **__):
        raise TypeError("a device array was used as a host array")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _on_device(getattr(ufunc, method))(*inputs, **options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.host, name)
        return _on_device(value) if callable(value) else _wrap(value)

    def __getitem__(self, index):
        return _wrap(self.host[_unwrap(index)])

    def __setitem__(self, index, value):
        self.host[_unwrap(index)] = _unwrap(value)

    def __len__(self):
        return len(self.host)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def get(self):
        return self.host.copy()


class _CuPy(ModuleType):
    simulated = True
    ndarray = DeviceArray
    asarray = staticmethod(_on_device(np.array, host_allowed=True))
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(getDeviceCount=lambda: 1),
        get_current_stream=lambda: SimpleNamespace(ptr=0),
    )

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _on_device(getattr(np, name))


def pytest_collection_finish():
    # After the tests' own imports, some of which look for the real CuPy.
    sys.modules["cupy"] = _CuPy("cupy")
    cuda.as_cuda_array = lambda array, sync: array.host
