import numpy as np
import pyhf
import pytest

from hcol.stats._histfactory.formulas import rate_factor, rate_terms, rounded_abs

ALPHAS = np.array([-5, -1.001, -1, -0.999, -0.3, 0, 1e-3, 0.7, 1, 1.001, 5])


def value_and_slope(interpolator):
    below, at, above = (interpolator((ALPHAS + step)[None]).ravel() for step in (-1e-6, 0, 1e-6))
    return at, (above - below) / 2e-6


@pytest.mark.parametrize(("low", "high"), [(0.9, 1.2), (1.3, 0.5), (1.1, 1.1), (1, 1), (0.2, 5)])
def test_rates_are_pyhfs(low, high):
    terms = rate_terms(np.array([[low, high]], float))
    values, slopes, _ = np.transpose([rate_factor(terms, 0, alpha) for alpha in ALPHAS])
    expected = value_and_slope(pyhf.interpolators.code4([[[[low], [1.0], [high]]]], False))
    assert values == pytest.approx(expected[0], rel=1e-12)
    assert slopes == pytest.approx(expected[1], rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(("low", "high"), [(7.0, 12.0), (13.0, 11.0)])
def test_shifts_are_pyhfs(low, high):
    even, even_slopes, _ = np.transpose([rounded_abs(alpha) for alpha in ALPHAS])
    weights, slopes = np.array([ALPHAS, even]), np.array([np.ones(len(ALPHAS)), even_slopes])
    expected = value_and_slope(pyhf.interpolators.code4p([[[[low], [10.0], [high]]]], False))
    shifts = np.array([(high - low) / 2, (high + low) / 2 - 10])
    assert shifts @ weights == pytest.approx(expected[0], abs=1e-12)
    assert shifts @ slopes == pytest.approx(expected[1], abs=1e-7)
