import numpy as np
import pytest
from scipy.optimize import curve_fit

from hcol.errors import InputError
from hcol.stats.scaling import fit_scaling_law

SIZES = np.geomspace(100, 100_000, 7)


def law(size, a, alpha, c):
    return a * size**-alpha + c


@pytest.mark.parametrize("truth", [(2.0, 0.6, 0.01), (-1.5, 0.3, 0.86)])
def test_it_agrees_with_a_general_fitter(truth):
    values = law(SIZES, *truth) + np.random.default_rng(1).normal(0, 5e-4, len(SIZES))
    fitted = fit_scaling_law(SIZES, values, 1e-3)
    best, covariance = curve_fit(law, SIZES, values, truth, np.full(7, 1e-3), absolute_sigma=True)
    assert [fitted.a.value, fitted.alpha.value, fitted.c.value] == pytest.approx(best, rel=1e-3)
    assert fitted.covariance == pytest.approx(covariance, rel=1e-2)
    assert fitted(1e30) == pytest.approx(fitted.c, rel=1e-3) and not fitted.at_bound


def test_the_errors_cover_a_scatter_between_seeds_that_they_were_not_told_of():
    rng, sizes, pulls = np.random.default_rng(0), np.repeat(SIZES, 8), []
    for _ in range(40):
        fitted = fit_scaling_law(sizes, law(sizes, 2, 0.5, 0.02) + rng.normal(0, 3e-3, 56), 1e-4)
        pulls.append((fitted.alpha.value - 0.5) / fitted.alpha.error)
    assert abs(np.mean(pulls)) < 0.6 and 0.7 < np.std(pulls) < 1.8


def test_the_asymptote_keeps_within_its_range():
    fitted = fit_scaling_law(SIZES, law(SIZES, 1, 0.2, -0.05), 1e-3, asymptote=(0, 1))
    assert fitted.c.value == 0 and fitted.at_bound


def test_too_few_sizes_and_bad_points():
    assert fit_scaling_law([10, 10, 100, 100], [4, 5, 2, 3], 0.1) is None
    assert fit_scaling_law([], [], []) is None
    with pytest.raises(InputError):
        fit_scaling_law([0, 10, 100], [1, 2, 3], 0.1)
