import hist
import numpy as np
import pytest

import hcol
from hcol.stats.intervals import Impact, Impacts, Interval, impacts, interval, scan
from hcol.stats.limits import upper_limit
from hcol.stats.peak_search import build_peak_search
from hcol.stats.toys import inject


@pytest.fixture(scope="module")
def search():
    histogram = (
        hist.Hist.new.StrCat(["peak", "rest"], name="process")
        .StrCat(["nominal"], name="variation")
        .IntCat([0], name="category")
        .Reg(100, 0, 10, name="mass")
        .Weight()
    )
    rng = np.random.default_rng(0)
    histogram.fill("peak", "nominal", 0, rng.normal(5, 0.3, 2000), weight=0.05)
    histogram.fill("rest", "nominal", 0, rng.exponential(4, 20000))
    rates = {f"source_{k}": {"peak": 0.01 * k} for k in range(1, 12)}
    return build_peak_search(histogram, signal=["peak"], background=["rest"], rates=rates)


def test_every_result_prints_as_one_short_line(search):
    workspace = search.expected.known
    results = [measure(workspace) for measure in (hcol.fit, upper_limit, interval, scan, impacts)]
    for result in [*results, inject(workspace, 1, toys=20), search]:
        assert repr(result).startswith(f"{type(result).__name__}(")
        assert len(repr(result)) < 200 and "\n" not in repr(result)


def test_the_first_notes_are_printed_and_the_rest_counted():
    lines = repr(Interval(1.0, 0.123456, np.inf).noting(map(str, range(300)))).splitlines()
    assert lines[:2] == ["Interval(mu=1, low=0.1235, high=inf)", "note: 0"]
    assert lines[6:] == ["and 295 more in .notes"]


def test_impacts_show_the_largest():
    shown = repr(Impacts([Impact("lumi", 0.0, 1.0, -0.25, 0.5)]))
    assert shown == "Impacts(nuisances=1, largest=(lumi -0.25/+0.5))"
