import json

import numpy as np
import pyhf
import pytest
from scipy.optimize import brentq
from scipy.stats import norm, poisson

import hcol
from bench.peers.pyhf_fits import modifier
from hcol.cli.main import main
from hcol.errors import InputError
from hcol.stats.limits import cls, cls_scan, upper_limit
from tests.stats import brute_force
from tests.stats.random_workspaces import counting, random_workspace


@pytest.mark.parametrize("observed", [[40, 55], [65, 80]])
def test_pyhf_finds_five_percent_at_each_limit(observed):
    rate = modifier("rate", "normsys", {"lo": 0.9, "hi": 1.15})
    errors = modifier("stat", "staterror", [3, 5])
    space = pyhf.Workspace(counting([12, 6], [50, 60], observed, rate, errors))
    model, limit = space.model(), upper_limit(space)

    def theirs(mu):
        return pyhf.infer.hypotest(mu, space.data(model), model, return_expected_set=True)

    assert theirs(limit.observed)[0] == pytest.approx(0.05, rel=2e-3)
    for band, mu in enumerate(limit.expected):
        assert theirs(mu)[1][band] == pytest.approx(0.05, rel=2e-3)


def test_a_limit_is_not_cut_short_by_the_bounds():
    weak, strong = (upper_limit(counting([signal], [50], [50])) for signal in (0.01, 10))
    assert weak.observed == pytest.approx(1000 * strong.observed, rel=1e-4)


def test_toy_bands_match_exact_poisson_limits():
    def exact(n):
        return brentq(lambda s: poisson.cdf(n, s + 3) / poisson.cdf(n, 3) - 0.05, 0, 50)

    limit = upper_limit(counting([1], [3], [4]), toys=150)
    assert limit.observed == pytest.approx(exact(4), rel=0.12)
    # A band is the limit for a quantile of the toys' counts, which may be off by one.
    for found, n in zip(limit.expected, (0, 1, 3, 5, 7), strict=True):
        assert min(abs(found / exact(near) - 1) for near in (max(n - 1, 0), n, n + 1)) < 0.08
    assert limit.expected[0] == pytest.approx(-np.log(0.05), rel=0.05)
    assert np.all(np.diff(limit.expected) > 0)


@pytest.mark.parametrize("signal", [1e-6, 0.5, 3.7, 1e5])
@pytest.mark.parametrize("background", [0, 1e-4, 1.2, 30])
def test_no_events_give_the_limit_of_the_formula(signal, background):
    def size(events):
        lost = background * np.log1p(events / background) if background else 0
        return brute_force.cls(2 * events, 2 * (events - lost))

    limit = upper_limit(counting([signal], [background], [0]))
    assert limit.observed * signal == pytest.approx(brentq(lambda s: size(s) - 0.05, 1, 9), 1e-4)
    assert limit.notes == []


@pytest.mark.parametrize("background", [0, 0.5, 15])
def test_no_events_exclude_three_with_toys(background):
    limit = upper_limit(counting([2], [background], [0]), toys=100)
    assert 2 * limit.observed == pytest.approx(-np.log(0.05), rel=0.1)
    assert any("likelihood ratio" in note for note in limit.notes) == (background == 15)


def test_an_empty_bin_does_not_reward_a_negative_signal():
    """pyhf's likelihood has no floor here: a large μ and a low α expect fewer than no events."""
    shape = modifier("shape", "histosys", {"lo_data": [80], "hi_data": [120]})
    space = counting([100], [0.5], [0])
    plain = upper_limit(space).observed
    space["channels"][0]["samples"][0]["modifiers"].append(shape)
    assert plain < upper_limit(space).observed < 1.1 * plain
    assert hcol.fit(space).mu == 0


@pytest.mark.parametrize(("background", "toys"), [(0, 0), (100, 0), (100, 100)])
def test_a_very_strong_signal_has_a_limit_just_above_it(background, toys):
    limit = upper_limit(counting([1e6], [background]), toys=toys)
    sigmas = (limit.observed - 1) * 1e3
    assert sigmas == pytest.approx(norm.isf(0.05), abs=0.4 if toys else 0.01)
    assert max(limit.expected) < 1e-4


@pytest.mark.parametrize("toys", [0, 100])
def test_a_signal_that_can_vanish_has_no_limit(toys):
    """At α = -1.25 there is no signal, so √q stays below 1.25: enough for the lowest band."""
    shape = modifier("shape", "histosys", {"lo_data": [2], "hi_data": [18]})
    space = counting([10], [50], [52])
    space["channels"][0]["samples"][0]["modifiers"].append(shape)
    limit = upper_limit(space, toys=toys)
    assert limit.observed == np.inf
    assert limit.expected[0] < np.inf
    assert limit.expected[2:] == (np.inf,) * 3
    assert "no observed limit" in limit.notes[-1]


@pytest.mark.parametrize("toys", [0, 100])
def test_an_empty_signal_has_no_limit(toys):
    assert upper_limit(counting([0], [5]), toys=toys) == (np.inf, (np.inf,) * 5)


def test_the_command_says_that_there_is_no_limit(tmp_path, capsys):
    shape = modifier("shape", "histosys", {"lo_data": [1, 1], "hi_data": [9, 9]})
    space = counting([5, 5], [0, 50], [1, 51])
    space["channels"][0]["samples"][0]["modifiers"].append(shape)
    (tmp_path / "space.json").write_text(json.dumps(space))
    main(["fit", str(tmp_path / "space.json"), "--limit", "--interval"])
    said = capsys.readouterr().out
    assert "95% CLs limit   none\n" in said
    assert "there is no observed limit" in said
    assert said.count("merged bins 0-1") == 1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_cls_is_pyhfs(seed):
    space = pyhf.Workspace(random_workspace(seed))
    model, values = space.model(), [1.5, 0.2, 3.0]
    found = cls_scan(space, values)
    for k, mu in enumerate(values):
        theirs = pyhf.infer.hypotest(mu, space.data(model), model, return_expected_set=True)
        ours = [found.observed[k], *found.expected[:, k]]
        assert ours == pytest.approx(np.hstack(theirs), rel=5e-3, abs=1e-6)
    assert cls(space, upper_limit(space).observed).observed == pytest.approx(0.05, abs=1e-5)


def test_cls_from_toys_is_the_ratio_of_poisson_tails():
    found = cls(counting([4], [2], [1]), toys=1000)
    assert found.observed == pytest.approx(poisson.cdf(1, 6) / poisson.cdf(1, 2), rel=0.15)
    assert found.expected[2] == pytest.approx(poisson.cdf(2, 6) / poisson.cdf(2, 2), rel=0.15)


def test_cls_beyond_the_bounds_and_at_zero():
    assert cls(counting([0.1], [50], [50]), 100).observed == pytest.approx(
        cls(counting([10], [50], [50])).observed
    )
    assert cls(counting([5], [50]), 0) == (1, (1,) * 5)
    for mu in (-1, np.nan, "1", [1, 2]):
        with pytest.raises(InputError, match="finite signal strength"):
            cls(counting([5], [50]), mu)
