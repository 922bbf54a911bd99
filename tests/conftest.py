import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

from hcol.errors import UnavailableError
from hcol.kernels.device import require_device

# `pytest -m gpu` must run on a machine that has only NumPy, numba, CuPy, torch and pytest.
with suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=40,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("seeded")

# Importing this plugin, to look for examples in it, would put the emulator in place of the GPU.
collect_ignore = ["emulated_gpu.py"]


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


@pytest.fixture(
    params=["sorted", "pairwise", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def pair_backend(request, monkeypatch):
    """Runs a test on each way of summing over pairs."""
    from tests.stats.dependence.distance_backends import choose

    return choose(request.param, monkeypatch)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Under `-m gpu`, a module that needs a library this machine lacks is skipped, by name."""
    report = yield
    if report.failed and collector.config.option.markexpr == "gpu":
        pattern = r"ModuleNotFoundError: No module named '(?!hcol|tests|bench)(\w+)'"
        if missing := re.search(pattern, str(report.longrepr)):
            report.outcome = "skipped"
            report.longrepr = str(collector.path), 1, f"Skipped: {missing[1]} is not installed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """So is a `gpu` test that reaches such a library only when it runs."""
    try:
        return (yield)
    except UnavailableError as error:
        if item.get_closest_marker("gpu") and isinstance(error.__cause__, ModuleNotFoundError):
            pytest.skip(str(error))
        raise


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            require_device("cuda")
        except UnavailableError as error:
            pytest.skip(str(error))
