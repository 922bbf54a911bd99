import subprocess
import sys

import numba

import hcol
from hcol.kernels.compiler import compiled
from tests.kernels.new_process import words_printed


def test_a_constant_from_another_file_is_not_frozen_into_the_cache(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/kernel.py").write_text(
        "from hcol.kernels.compiler import compiled\n"
        "from study.masses import MASSES\n"
        "@compiled\n"
        "def mass():\n"
        "    return MASSES[0]\n"
    )
    program = "from study.kernel import mass; print(mass(), len(mass.stats.cache_misses))"

    def run(value):
        (tmp_path / "study/masses.py").write_text(f"MASSES = ({value}, 125.0)\n")
        return words_printed(program, tmp_path)

    assert [run(91.0), run(91.0), run(91.19)] == [["91.0", "1"], ["91.0", "0"], ["91.19", "1"]]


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
