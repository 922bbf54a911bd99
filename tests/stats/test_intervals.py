import numpy as np
import pyhf
import pytest

import hcol
from bench.peers.pyhf_fits import modifier
from hcol.errors import InputError
from hcol.stats._histfactory import minima
from hcol.stats.intervals import impacts, interval, scan
from tests.stats.random_workspaces import counting, random_workspace


def test_scan_and_interval_agree_with_pyhf():
    space = pyhf.Workspace(random_workspace(2))
    model, found = space.model(), interval(space, 0.95)
    arguments = space.data(model), model
    options = {"return_fitted_val": True, "tolerance": 1e-10}
    ours = scan(space, [found.high, found.mu + 0.1])
    theirs = [pyhf.infer.mle.fixed_poi_fit(mu, *arguments, **options)[1] for mu in ours.mu]
    assert ours.q == pytest.approx(theirs - pyhf.infer.mle.fit(*arguments, **options)[1], abs=1e-4)
    assert ours.q[0] == pytest.approx(3.8415, abs=1e-3)


def test_poisson_interval():
    assert interval(counting([1], [0], [3])) == pytest.approx((3, 1.584, 5.080), abs=1e-3)
    assert interval(counting([5], [50])).low == 0
    curve = scan(counting([1], [0], [3]))
    assert curve.mu[0] == 0
    assert curve.q[0] == np.inf
    assert curve.q[1:] == pytest.approx(2 * (curve.mu[1:] - 3 + 3 * np.log(3 / curve.mu[1:])))
    with pytest.raises(InputError, match="fraction"):
        interval(counting([1], [1]), 95)


def test_a_lower_minimum_found_on_the_way_becomes_the_reference():
    shape = modifier("shape", "histosys", {"lo_data": [120], "hi_data": [130]})
    space = counting([0], [100], [160], shape, parameters=[{"name": "shape", "inits": [-2]}])
    curve = scan(space, [-2.2, 1.7], poi="shape")
    rates = 100 + np.array([20, 30]) * np.abs(curve.mu)
    twice_nll = 2 * (rates - 160 * np.log(rates)) + curve.mu**2
    assert curve.q == pytest.approx(twice_nll - twice_nll[1], abs=0.01)


def test_pulls_and_impacts_of_a_gaussian_model():
    """A control bin measures the rate as well as its constraint does, and finds it 2σ high."""
    rate = modifier("rate", "normsys", {"lo": 0.999, "hi": 1.001})
    shape = modifier("shape", "histosys", {"lo_data": [1e6, 9900], "hi_data": [1e6, 10100]})
    first, second = impacts(counting([0, 500], [1e6, 1e4], [1.002e6, 10_500], rate, shape))
    assert (first.name, second.name) == ("shape", "rate")
    assert first[1:] == pytest.approx((0, 1, -0.2, 0.2), abs=2e-3)
    half = np.sqrt(0.5)
    assert second[1:] == pytest.approx((1, half, -0.02 * half, 0.02 * half), rel=0.01)


@pytest.mark.parametrize("signal", [0.3, 3.7, 1e4])
@pytest.mark.parametrize("background", [0, 1e-6, 0.1])
def test_no_events_allow_half_an_event(signal, background):
    space = counting([signal], [background], [0])
    assert interval(space) == pytest.approx((0, 0, 0.5 / signal), rel=1e-4)
    assert hcol.fit(space).mu_error == pytest.approx(0.5 / signal)


def test_an_interval_spans_both_of_two_minima():
    shape = modifier("shape", "histosys", {"lo_data": [130], "hi_data": [130]})
    found = interval(counting([0], [100], [160], shape), poi="shape")
    assert found.high > 2
    assert found.low == pytest.approx(-found.high, rel=1e-4)
    assert "spans minima" in found.notes[-1]


def test_a_scan_reaches_values_that_are_possible_only_with_a_pull():
    rate = modifier("rate", "normsys", {"lo": 0.5, "hi": 2})
    alphas = np.linspace(1, 5, 100_001)
    rates = np.maximum(2 * 2**alphas - 10, 1e-300)
    expected = (2 * (rates - 2 - 2 * np.log(rates / 2)) + alphas**2).min()
    assert scan(counting([10], [2], [2], rate), [-1]).q[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("init", [-2, 2])
def test_an_interval_follows_a_best_fit_that_moves_on_the_way(monkeypatch, init):
    """With the search blinded, only the way to the first end shows that the start was wrong."""
    monkeypatch.setattr(minima, "_other_starts", lambda *_: [])
    sides = dict(zip(["lo_data", "hi_data"][:: -np.sign(init)], [[110], [130]], strict=True))
    shape = modifier("shape", "histosys", sides)
    spaces = [
        counting([0], [100], [125], shape, parameters=[{"name": "shape", "inits": [start]}])
        for start in (init, -init)
    ]
    wrong, right = (interval(space, 0.99, poi="shape") for space in spaces)
    assert wrong == pytest.approx(right, abs=1e-3)
