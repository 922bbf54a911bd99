import importlib
import pickle
import pkgutil
import subprocess
import sys

import cloudpickle
import numba
import numpy as np
import pytest

import hcol.kernels
import hcol.stats
import hcol_hmumu
import hcol_holistic
from hcol.errors import InputError
from hcol.kernels.compiler import compiled
from hcol.kernels.outside_values import OutsideValues
from hcol.kernels.rows import RowKernel
from tests.kernels.new_process import words_printed

USES = {
    "a constant": ("from config import MASSES", "MASSES[0]"),
    "a lower-case name": ("from config import mass", "mass"),
    "an attribute": ("import config", "config.mass"),
    "an array": ("import config", "config.table[0]"),
    "a named tuple": ("import config", "config.cuts.mass"),
    "a callee": ("from config import helper", "helper()"),
    "a callee's default": ("import config", "config.by_default()"),
    "an overload": ("from config import stub", "stub()"),
    "a closure": ("import config\nmade = config.make()", "made()"),
}
CONFIG = """
import collections, os, numba, numpy as np
from numba.extending import overload, register_jitable
mass = float(open("mass.txt").read())
MASSES, table = (mass, 125.0), np.array([mass])
cuts = collections.namedtuple("Cuts", "mass")(mass)
helper = register_jitable(lambda: mass)
by_default = numba.njit(lambda value=mass: value)
def stub(): pass
overload(stub)(lambda: lambda: mass)
def make(value=mass): return numba.njit(lambda: value)
"""


def test_nothing_from_outside_is_frozen_into_the_cache(tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    for index, (imported, used) in enumerate(USES.values()):
        (tmp_path / f"kernel{index}.py").write_text(
            f"from hcol.kernels.compiler import compiled\n{imported}\n"
            f"@compiled\ndef read():\n    return {used}\n"
        )
    program = (
        f"for index in range({len(USES)}):\n"
        "    read = __import__(f'kernel{index}').read\n"
        "    print(f'{read()}/{len(read.stats.cache_misses)}')"
    )
    for value, compilations in [(91.0, 1), (91.0, 0), (91.19, 1)]:
        (tmp_path / "mass.txt").write_text(str(value))
        found = dict(zip(USES, words_printed(program, tmp_path), strict=True))
        assert found == dict.fromkeys(USES, f"{value}/{compilations}")


def test_a_value_that_changes_after_compiling_is_named():
    cuts = np.array([30.0])

    @RowKernel
    def passing(row, inputs, outputs):
        outputs[0][row] = inputs[0][row] >= cuts[0]

    passed = np.zeros(100)
    passing(100, (np.arange(100.0),), (passed,))
    assert passed.sum() == 70
    cuts[0] = 80
    with pytest.raises(InputError, match="cuts has changed since the kernel passing"):
        passing(100, (np.arange(100.0),), (passed,))


NOTEBOOK = """
import numba, numpy as np
from hcol.kernels.rows import RowKernel, formula
CUT = 20
@formula
def passes(pt): return pt >= CUT
@RowKernel
def select(row, inputs, outputs): outputs[0][row] = passes(inputs[0][row])
"""


def passing(kernel):
    kernel(100, (np.arange(100.0),), (passed := np.zeros(100),))
    return passed.sum()


def test_a_formula_travels_with_its_kernel_and_is_named_if_defined_again():
    exec(NOTEBOOK, cell := {"__name__": "__main__"})
    assert passing(cell["select"]) == passing(pickle.loads(cloudpickle.dumps(cell["select"]))) == 80
    exec("@formula\ndef passes(pt): return pt >= 50", cell)
    with pytest.raises(InputError, match="passes has changed"):
        passing(cell["select"])


def test_a_callee_that_was_compiled_out_of_sight_is_never_cached():
    exec(
        NOTEBOOK.replace("@formula", "@numba.njit") + "passes(1.0)",
        cell := {"__name__": "__main__"},
    )
    assert OutsideValues(cell["select"].body).digest is None


def test_each_of_hcols_kernels_can_be_cached():
    kernels = {}
    for package in (hcol.kernels, hcol.stats, hcol_hmumu, hcol_holistic):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not found.name.endswith("cuda"):
                for name, value in vars(importlib.import_module(found.name)).items():
                    if isinstance(value, RowKernel | numba.core.registry.CPUDispatcher):
                        kernels[name] = getattr(value, "cpu_loop", value)
    assert len(kernels) > 20
    assert [name for name, kernel in kernels.items() if not OutsideValues(kernel).digest] == []


def test_a_kernel_runs_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "ZipCacheLocator")
    double = compiled(lambda x: 2 * x)
    assert (double(21), double.stats.cache_path) == (42, None)


def test_a_cached_kernel_spares_the_extensions_and_leaves_them_to_others():
    program = (
        "import sys, hcol; hcol.distance_correlation([1, 2, 4], [1, 3, 2]);"
        "print('vector' in sys.modules);"
        "import numba, vector; print(numba.njit(lambda v: v.rho)(vector.obj(x=3.0, y=4.0)))"
    )
    hcol.distance_correlation([1, 2, 4], [1, 3, 2])
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["False", "5.0"]
