import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hcol.errors import UnavailableError
from hcol.kernels.device import require_device

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real event files."""
    if not os.environ.get("HCOL_TEST_DATA"):
        pytest.skip("HCOL_TEST_DATA does not name the folder of real event files")
    return Path(os.environ["HCOL_TEST_DATA"]).resolve()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on each device."""
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            require_device("cuda")
        except UnavailableError as error:
            pytest.skip(str(error))
