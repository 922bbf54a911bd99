import numpy as np
import pytest

from hcol.errors import InputError
from hcol.kernels.rows import RowKernel, map_leaves, span
from tests.kernels.new_process import words_printed


@RowKernel
def scaled_sums(row, inputs, outputs):
    (offsets, values), scale = inputs
    for index in span(offsets, row):
        outputs[0][row] += scale * values[index]


@pytest.mark.parametrize("rows", [0, 1, 130])
def test_each_row_runs_once(device, rows):
    xp = pytest.importorskip("cupy") if device == "cuda" else np
    sizes = np.arange(rows) % 3
    lists = map_leaves(xp.asarray, (np.append(0, np.cumsum(sizes)), np.ones(sizes.sum())))
    sums = xp.zeros(rows + 1)
    scaled_sums(rows, (lists, 2.0), (sums,))
    assert sums.tolist() == [*(2 * sizes), 0]


def test_read_only_input_needs_no_second_compilation():
    offsets, values = np.array([0, 1]), np.ones(1)
    for writeable in (True, False):
        values.flags.writeable = writeable
        scaled_sums(1, ((offsets, values), 2.0), (np.zeros(1),))
    assert len(scaled_sums.cpu_loop.signatures) == 1


@pytest.mark.gpu
def test_arrays_on_two_devices_are_refused():
    cupy = pytest.importorskip("cupy")
    lists = np.array([0, 1]), np.ones(1)
    for given, sums in [(lists, cupy.zeros(1)), (map_leaves(cupy.asarray, lists), np.zeros(1))]:
        with pytest.raises(InputError, match="both the CPU and the GPU"):
            scaled_sums(1, (given, 2.0), (sums,))


def test_a_second_process_compiles_nothing_until_a_formula_changes(tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/kernel.py").write_text(
        "from hcol.kernels.rows import RowKernel\n"
        "from study.formulas import value\n"
        "@RowKernel\n"
        "def fill(row, inputs, outputs):\n"
        "    outputs[0][row] = value()\n"
    )
    program = (
        "import numpy as np; from study.kernel import fill; out = np.zeros(1, int); "
        "fill(1, (), (out,)); print(out[0], len(fill.cpu_loop.stats.cache_misses))"
    )

    def run(value):
        (tmp_path / "study/formulas.py").write_text(
            f"from hcol.kernels.rows import formula\n@formula\ndef value():\n    return {value}\n"
        )
        return words_printed(program, tmp_path)

    assert [run(1), run(1), run(22)] == [["1", "1"], ["1", "0"], ["22", "1"]]
