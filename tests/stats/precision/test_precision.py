import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st

from hcol.errors import InputError
from hcol.stats.precision.counting import (
    Estimate,
    combine_precisions,
    counting_precision,
    migration,
)
from hcol.stats.precision_cuts import THRESHOLDS, four_region_cut, optimal_cut, precision_curve
from tests.stats.precision.toy_scores import toy_scores

YIELDS = [2000, 80_000, 14_000, 100_000]


def by_loops(events, passed, signal_class):
    """S, and S + B with each sample counting as one event at least."""
    sums = [events.weights[passed & (events.sample == s)].sum() for s in range(len(events.unit))]
    return max(sums[signal_class], 0), np.maximum(sums, events.unit).sum()


def test_the_statistical_limits():
    assert [round(100 * counting_precision(s), 2) for s in (83_000, 4200)] == [0.35, 1.54]
    assert counting_precision(100, 300) == 0.2 and counting_precision(0, 5) == math.inf
    for bad in (-1, math.nan):
        with pytest.raises(InputError):
            counting_precision(5, bad)


@given(st.lists(st.tuples(st.floats(1, 1e6), st.floats(0, 1e9)), min_size=1, max_size=5))
def test_regions_combine_as_measurements_do_and_never_lose(regions):
    signal, background = np.array(regions).T
    together = counting_precision(signal, background)
    parts = [Estimate(counting_precision(*region), 0) for region in regions]
    assert together == pytest.approx(combine_precisions(parts).value)
    assert counting_precision(signal.sum()) <= together * (1 + 1e-12)
    assert together <= counting_precision(signal.sum(), background.sum()) * (1 + 1e-12)


def test_each_half_is_counted_at_the_cut_that_is_best_for_the_other():
    events = toy_scores(YIELDS, events=1500)
    result, counted = optimal_cut(events, 0, min_effective=1), []
    for half, regions in enumerate(result.regions):
        other, own = events.half != half, events.scores[:, 0]
        scan = np.array([by_loops(events, other & (own >= cut), 0) for cut in THRESHOLDS])
        assert regions.cuts == (THRESHOLDS[(scan[:, 0] ** 2 / scan[:, 1]).argmax()],)
        counted.append(by_loops(events, ~other & (own >= regions.cuts[0]), 0))
    signal, total = np.array(counted).T
    assert result.precision.value == pytest.approx(counting_precision(signal, total - signal))
    assert (result.signal, result.background) == pytest.approx((sum(signal), sum(total - signal)))


def test_four_regions_are_counted_as_they_are_described_and_gain():
    events = toy_scores(YIELDS, events=20_000, distance=1.5)
    result, information = four_region_cut(events, 0), 0
    for half, regions in enumerate(result.regions):
        assert set(regions.rivals) == {1, 3}
        first, second = (events.scores[:, list(regions.rivals)] >= regions.boundaries).T
        masks = [~first & ~second, ~first & second, first & ~second, first & second]
        for mask, cut in zip(masks, regions.cuts, strict=True):
            if cut is not None:
                passed = mask & (events.half == half) & (events.scores[:, 0] >= cut)
                signal, total = by_loops(events, passed, 0)
                information += signal**2 / total
    assert result.precision.value == pytest.approx(information**-0.5)
    assert result.precision.value < 0.97 * optimal_cut(events, 0).precision.value


@pytest.mark.parametrize("method", [optimal_cut, four_region_cut])
def test_scores_that_know_nothing_gain_nothing_from_fluctuations(method):
    found = []
    for seed in range(8):
        events = toy_scores(YIELDS, events=600, seed=seed)
        shuffled = np.random.default_rng(seed).permutation(events.scores)
        found.append(method(replace(events, scores=shuffled), 0).precision.value)
    assert np.mean(found) > 0.995 * counting_precision(YIELDS[0], sum(YIELDS[1:]))


def test_the_simulations_uncertainty_is_the_scatter_between_samples():
    results = [optimal_cut(toy_scores(YIELDS, 2000, seed=seed), 2) for seed in range(60)]
    values, errors = np.array([result.precision for result in results]).T
    assert values.std() == pytest.approx(errors.mean(), rel=0.45)


def test_no_passing_event_is_not_no_background():
    events = toy_scores([1000, 1e6], events=1000, distance=20)
    result = optimal_cut(events, 0, min_effective=1)
    assert (result.signal, result.background) == pytest.approx((1000, 2 * 1000))
    # Nor is a sample without any event, or one whose weights cancel.
    absent = events.take(np.flatnonzero(events.sample == 0))
    assert optimal_cut(absent, 0, min_effective=1).background == pytest.approx(2 * 1000)
    negative = replace(events, weights=np.where(events.sample, -1000.0, 1.0))
    assert optimal_cut(negative, 0, min_effective=1).background == pytest.approx(2 * 1000)


@pytest.mark.parametrize("method", [optimal_cut, four_region_cut])
def test_too_few_simulated_events_give_no_number(method):
    events = toy_scores(YIELDS, events=4)
    assert method(events, 0).precision is None
    assert method(events.take(np.arange(0)), 0).precision is None
    assert np.isnan(precision_curve(events, 0, 10)[1]).all()


def test_unscored_events_are_refused():
    events = toy_scores(YIELDS, events=10)
    with pytest.raises(InputError, match="finite"):
        replace(events, scores=events.scores * np.nan)


def test_migration_is_weighted_and_has_binomial_errors():
    events = toy_scores(YIELDS, events=500)
    taken, result = events.scores.argmax(axis=1), migration(events)
    plain = np.bincount(4 * events.sample + taken).reshape(4, 4) / 500
    assert result.matrix == pytest.approx(plain)
    assert result.errors == pytest.approx(np.sqrt(plain * (1 - plain) / 500))
    assert result.accuracy.value == pytest.approx(plain.trace() / 4)

    merged = migration(replace(events, sample_class=np.array([0, 1, 2, 2])))
    assert merged.matrix[2] == pytest.approx(np.average(plain[2:], 0, YIELDS[2:]))
    assert np.isnan(merged.matrix[3]).all() and merged.accuracy is None
