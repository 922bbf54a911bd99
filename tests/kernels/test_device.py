"""What a user is told when a GPU cannot be used."""

import sys
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hcol.errors import InputError, UnavailableError
from hcol.kernels.device import on_device_of, require_device
from tests.kernels.new_process import words_printed


@pytest.mark.parametrize(
    ("driver", "remedy"),
    [
        (0, "No NVIDIA driver"),
        (11080, "supports CUDA 11.8, and this CuPy needs CUDA 13: update"),
        (12040, r"supports CUDA 12.4.*install hcol\[cuda12\]"),
        (13000, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_drivers_own_error_is_given_with_its_remedy(monkeypatch, driver, remedy):
    def count():
        raise OSError("cudaErrorSomething")

    runtime = SimpleNamespace(
        CUDARuntimeError=OSError,
        getDeviceCount=count,
        driverGetVersion=lambda: driver,
        runtimeGetVersion=lambda: 13000,
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    with pytest.raises(UnavailableError, match=f"cudaErrorSomething.*{remedy}"):
        require_device("cuda")


def test_a_library_that_is_there_but_broken_is_not_called_absent(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.13: no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(UnavailableError, match=r"cannot be loaded \(libcudart.*cuda12"):
        require_device("cuda")


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the `cuda` extra")
def test_the_clash_of_numba_cuda_with_numpy_is_named(tmp_path):
    program = f"""
import sys; sys.path.append({str(Path(__file__).parents[2])!r})
import numba, numpy as np
from hcol.kernels.rows import RowKernel
from tests.kernels.driverless import launch_without_driver
RowKernel(lambda row, inputs, outputs: None)(1, (), ())
vars(np).pop("row_stack", None)  # as NumPy 2.5 does
try:
    launch_without_driver(RowKernel(lambda row, inputs, outputs: None), 1, (), (np.zeros(1),))
except Exception as error:
    print(error)
"""
    assert {"numba-cuda", "'numpy<2.5'"} <= set(words_printed(program, tmp_path))


def test_work_goes_to_the_gpu_that_holds_the_arrays():
    def on(number):
        device = nullcontext(number)
        device.id = number
        return SimpleNamespace(__cuda_array_interface__={}, device=device)

    with on_device_of(np.ones(1), on(1), on(1), 2.0) as chosen:
        assert chosen == 1
    with pytest.raises(InputError, match=r"GPUs \[0, 1\]"):
        on_device_of(on(1), on(0))
