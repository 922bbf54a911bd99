import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st

import hcol
from bench.peers.pyhf_fits import modifier, pyhf_fit, sample
from hcol.stats._histfactory.bad_bins import merged_starts
from hcol.stats.intervals import impacts, interval, scan
from hcol.stats.limits import upper_limit
from hcol.stats.toys import inject
from tests.stats.random_workspaces import counting


@given(st.lists(st.integers(-3, 5), min_size=1, max_size=12).filter(lambda bins: sum(bins) > 0))
def test_every_merged_bin_is_positive(bins):
    starts = merged_starts(np.array(bins), occupied=np.ones(len(bins), bool))
    assert starts[0] == 0
    assert np.add.reduceat(bins, starts).min() > 0
    assert (len(starts) == len(bins)) == (min(bins) > 0)


def test_an_empty_bin_changes_nothing():
    result = hcol.fit(counting([0, 5], [0, 50]))
    assert result.significance == pytest.approx(0.6958, abs=5e-5)
    assert result.notes == []


@pytest.mark.parametrize("bad", [-0.67, 0])
def test_a_bin_without_background_is_merged_with_its_modifiers(bad):
    def space(signal, background, errors):
        sides = {"lo_data": np.multiply(background, 0.9), "hi_data": np.multiply(background, 1.2)}
        shape = modifier("shape", "histosys", {key: [*value] for key, value in sides.items()})
        return counting(signal, background, None, shape, modifier("stat", "staterror", errors))

    given = space([4, 1, 5], [30, bad, 50], [2, 3, 4])
    untouched = copy.deepcopy(given)
    result = hcol.fit(given)
    merged = pyhf_fit(space([4, 6], [30, 50 + bad], [2, 5]), tolerance=1e-10)
    assert result.significance == pytest.approx(merged.significance, abs=1e-4)
    assert result.notes == ["channel 'all': merged bins 1-2, to make their background positive"]
    assert given == untouched


def test_a_bin_that_cannot_be_merged_is_floored():
    result = hcol.fit(counting([2], [-0.67], [3]))
    assert result.mu == pytest.approx((3 - 0.67) / 2, abs=1e-4)
    assert "floored" in result.notes[0]


def test_a_negative_sample_in_a_positive_total_is_left_alone():
    space = counting([5, 5], [50, 50])
    space["channels"][0]["samples"].append(sample("interference", [-0.67, 1]))
    result = hcol.fit(space)
    assert result.notes == []
    assert result.significance == pytest.approx(pyhf_fit(space).significance, abs=1e-4)


@pytest.mark.parametrize(
    "measure", [hcol.fit, interval, scan, impacts, upper_limit, lambda w: inject(w, 1, toys=2)]
)
def test_every_result_says_what_was_merged(measure):
    result = pickle.loads(pickle.dumps(measure(counting([3, 1], [0, 50]))))
    assert "merged bins 0-1" in result.notes[0]
    assert "merged bins 0-1" in repr(result)
