"""What can be shown of the row kernels' GPU side on a machine that has no GPU."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from hcol.kernels.jets import links, shapes as substructure
from hcol.kernels.rows import RowKernel
from tests.kernels.driverless import launch_without_driver

pytestmark = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the `cuda` extra")
ROOT = Path(__file__).parents[2]
SIMULATED = [
    "tests/kernels/test_rows.py",
    "tests/kernels/jets/test_substructure_kernel.py",
]


def test_gpu_tests_pass_in_the_simulator():
    options = ["-m", "gpu", "-p", "tests.kernels.simulated_gpu", "-p", "no:cacheprovider", "-q"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *SIMULATED],
        cwd=ROOT,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 5


def test_every_row_kernel_compiles_and_is_given_the_arguments_it_declares(monkeypatch):
    """The simulator accepts any Python; only the compiler shows that it is legal on a GPU."""
    from hcol_hmumu import HmumuProcessor, candidates
    from tests.columns.layouts.toy_layouts import both_layouts, nanoaod

    calls, run = [], RowKernel.__call__

    def record(kernel, *arguments):
        calls.append((kernel, arguments))
        run(kernel, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(RowKernel, "__call__", record)
        # The last has no electrons and no jets, whose buffers are then empty.
        for events in (*both_layouts(20), nanoaod({})):
            HmumuProcessor().process(events)
    modules = (links, substructure, candidates)
    members = [value for module in modules for value in vars(module).values()]
    assert set(dict(calls)) == {value for value in members if isinstance(value, RowKernel)}

    for kernel, arguments in calls:
        if arguments[0]:
            assert "st.global" in launch_without_driver(kernel, *arguments), kernel.body.__name__
