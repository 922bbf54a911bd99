import json
import mmap
import subprocess
import sys

import pytest

from bench.__main__ import main, run
from bench.memory import MEASURABLE, peak_bytes
from bench.runner import Options

TOY = "tests.bench.toy_rows"
linux = pytest.mark.skipif(not MEASURABLE, reason="peak memory is read from Linux's /proc")


def written_rows(folder):
    return json.loads((folder / "results.json").read_bytes())["rows"]


def test_each_row_has_its_own_outcome_and_none_loses_another(tmp_path, capsys):
    assert run([TOY, TOY], Options(), tmp_path) == 1
    rows = written_rows(tmp_path)
    outcomes = [
        "met",
        "failed",
        "missed",
        "failed",
        "not run",
        "not run",
        "failed",
        "met",
        "failed",
    ]
    assert [row["status"] for row in rows] == 2 * outcomes
    quick, wrong, slow = rows[:3]
    assert (quick["ours"]["times"], quick["peer"]["times"]) == ([1, 1], [3, 3])
    assert quick["ratios"] == slow["ratios"] == [3, 3]
    assert "2 is not 1" in wrong["reason"] and "ratio" not in wrong
    printed = capsys.readouterr().out
    assert "3× the speed (3 to 3); target 2×: met" in printed
    assert "3× the time (3 to 3); target at most 2×: MISSED" in printed
    assert "not run: absent_peer is not installed: pip install" in printed
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_rows_run_alone_and_leave_no_older_plot(tmp_path):
    (tmp_path / "results.png").touch()
    assert run([TOY], Options(only="counted"), tmp_path) == 0
    assert [row["work"] for row in written_rows(tmp_path)] == ["Counted"]
    assert not (tmp_path / "results.png").exists()


@pytest.mark.parametrize("arguments", [["nonsense"], ["fits", "--files", "a"], ["--rounds", "0"]])
def test_bad_options_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


@linux
def test_peak_memory_counts_what_python_does_not_allocate_and_what_is_freed_again():
    def touch():
        with mmap.mmap(-1, 100_000_000) as pages:
            pages[::4096] = bytes(len(range(0, len(pages), 4096)))

    assert peak_bytes(touch) == pytest.approx(100e6, rel=0.1)
    assert peak_bytes(lambda: None) < 10e6


@linux
def test_peak_memory_counts_a_child_and_not_its_parent():
    code = "import time; held = b'x' * 100_000_000; time.sleep(1)"
    peak = peak_bytes(lambda: subprocess.run([sys.executable, "-c", code], check=True))
    assert 100e6 < peak < 140e6
