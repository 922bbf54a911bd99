"""A pytest plugin that runs the `gpu` tests on the emulator in the folder `HCOL_GPU_EMULATOR`.

The emulator executes what CuPy and numba-cuda compile, in host memory, and counts launches and
copies. torch has no CUDA there, so only the tests that go through `Backend` use tensors.
"""

import os
import sys
import traceback

import pytest

from hcol.errors import UnavailableError

sys.path.insert(0, os.environ["HCOL_GPU_EMULATOR"])

import mockgpu  # It must come before anything imports CuPy.

mockgpu.patch_awkward()

import mocktorch  # noqa: E402
import ptx2c  # noqa: E402

from tests.stats.dependence import distance_backends  # noqa: E402

distance_backends.pretend_tensors_are_on_gpu = mocktorch.on
distance_backends.CUDA = "cpu"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.get_closest_marker("card"):
        pytest.skip("needs a real card")
    mockgpu.COUNT.clear()
    try:
        result = yield
    except (UnavailableError, AssertionError) as error:
        if "was built without it" in str(error) or "not compiled with CUDA" in str(error):
            pytest.skip("needs torch's CUDA")
        raise
    except NotImplementedError as error:
        if traceback.extract_tb(error.__traceback__)[-1].filename == ptx2c.__file__:
            pytest.skip(f"the emulator lacks the instruction {error}")
        raise
    finally:
        mocktorch.on(False)
    assert not mockgpu.ERRORS
    return result
