import numpy as np
import pyhf
import pytest

from hcol.stats.precision.counting import counting_precision
from hcol.stats.precision.strengths import (
    CategoryYields,
    fit_strengths,
    score_categories,
    strength_workspace,
)
from hcol.stats.precision_cuts import four_region_cut
from tests.stats.precision.toy_scores import toy_scores

YIELDS = [2000, 80_000, 14_000, 300_000]
SIGNALS = {"rare": 0, "common": 1, "middling": 2}


def channels_of(events, **options):
    return dict(zip("ab", score_categories(events, SIGNALS, **options), strict=True))


@pytest.fixture(scope="module")
def events():
    return toy_scores(YIELDS, events=20_000, distance=2)


def test_the_errors_are_the_inverse_of_pyhfs_fisher_information(events):
    channels = channels_of(events)
    model, result = pyhf.Workspace(strength_workspace(channels)).model(), fit_strengths(channels)
    order = [model.config.par_order.index(f"mu_{name}") for name in SIGNALS]
    nominal = model.expected_actualdata(np.ones(3))
    slopes = np.array([model.expected_actualdata(1 + np.eye(3)[i]) - nominal for i in order])
    fisher = slopes / nominal @ slopes.T
    errors = np.sqrt(np.linalg.inv(fisher).diagonal())
    assert [own.value for own in result.floating.values()] == pytest.approx(errors, rel=1e-3)
    assert [own.value for own in result.alone.values()] == pytest.approx(
        fisher.diagonal() ** -0.5, rel=1e-3
    )
    assert result.correlation == pytest.approx(
        np.linalg.inv(fisher) / np.outer(errors, errors), abs=1e-3
    )
    assert slopes.sum(axis=1) == pytest.approx(YIELDS[:3], rel=0.02)


def test_with_the_others_fixed_it_is_as_precise_as_four_regions(events):
    result = fit_strengths(channels_of(events))
    for name, index in SIGNALS.items():
        alone, binned = result.alone[name], four_region_cut(events, index).precision
        assert counting_precision(YIELDS[index]) < alone.value <= binned.value
        assert alone.value < result.floating[name].value
        assert alone.error == pytest.approx(binned.error, rel=0.5)


def test_the_number_of_categories_is_capped(events):
    assert [len(own.background) for own in channels_of(events, max_categories=5).values()] == [5, 5]


def test_too_few_events_or_categories_give_no_number(events):
    assert score_categories(toy_scores(YIELDS, events=3), SIGNALS) is None
    alike = {"one": np.array([10.0, 20.0]), "two": np.array([1.0, 2.0])}
    assert fit_strengths({"a": CategoryYields(alike, alike, np.ones(2), np.ones(2))}) is None
