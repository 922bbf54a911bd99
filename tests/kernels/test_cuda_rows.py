"""What can be shown of the row kernels' GPU side on a machine that has no GPU."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from hcol.kernels import energy_correlation, links, substructure
from hcol.kernels.rows import RowKernel, map_leaves

pytestmark = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the `cuda` extra")
ROOT = Path(__file__).parents[2]
SIMULATED = [
    "tests/kernels/test_rows.py",
    "tests/kernels/test_substructure_kernel.py",
    "tests/hcol_hmumu/test_gpu_selection.py",
]


def test_gpu_tests_pass_in_the_simulator():
    options = ["-m", "gpu", "-p", "tests.kernels.simulated_gpu", "-p", "no:cacheprovider", "-q"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *SIMULATED],
        cwd=ROOT,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 9


def test_every_row_kernel_compiles_to_ptx(monkeypatch):
    """The simulator accepts any Python; only the compiler shows that it is legal on a GPU."""
    from numba import cuda

    from hcol_hmumu import HmumuProcessor, selection
    from tests.columns.toy_layouts import both_layouts

    calls, run = {}, RowKernel.__call__

    def record(kernel, *arguments):
        calls[kernel] = arguments
        run(kernel, *arguments)

    monkeypatch.setattr(RowKernel, "__call__", record)
    for events in both_layouts(20):
        HmumuProcessor().process(events)
    modules = (energy_correlation, links, substructure, selection)
    members = [value for module in modules for value in vars(module).values()]
    assert set(calls) == {value for value in members if isinstance(value, RowKernel)}

    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    for kernel, arguments in calls.items():
        writable = map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments)
        signature = tuple(map(kernel.gpu_kernel.typeof_pyval, writable))
        ptx, _ = cuda.compile_ptx(kernel.gpu_kernel.py_func, signature, cc=(9, 0))
        assert ".entry" in ptx and "st.global" in ptx, kernel.body.__name__
