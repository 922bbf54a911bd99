import numpy as np
import pyhf
import pytest
from scipy.optimize import brentq
from scipy.stats import poisson

from bench.peers.pyhf_fits import modifier
from hcol.stats.limits import upper_limit
from tests.stats.random_workspaces import counting


@pytest.mark.parametrize("observed", [[40, 55], [65, 80]])
def test_pyhf_finds_five_percent_at_each_limit(observed):
    rate = modifier("rate", "normsys", {"lo": 0.9, "hi": 1.15})
    errors = modifier("stat", "staterror", [3, 5])
    space = pyhf.Workspace(counting([12, 6], [50, 60], observed, rate, errors))
    model, limit = space.model(), upper_limit(space)

    def cls(mu):
        return pyhf.infer.hypotest(mu, space.data(model), model, return_expected_set=True)

    assert cls(limit.observed)[0] == pytest.approx(0.05, rel=2e-3)
    for band, mu in enumerate(limit.expected):
        assert cls(mu)[1][band] == pytest.approx(0.05, rel=2e-3)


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
