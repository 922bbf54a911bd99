import numpy as np
import pytest
from scipy.stats import crystalball

from hcol.stats.peak_search.templates import falling_family, log_crystal_ball, peak_family

EDGES = np.linspace(110, 150, 401)
MASS = (EDGES[1:] + EDGES[:-1]) / 2


def test_each_side_is_scipys_crystal_ball():
    t = np.linspace(0, 9, 30)
    for sign, side in [(-1, crystalball(1.2, 3)), (1, crystalball(2, 7))]:
        expected = side.logpdf(-t) - side.logpdf(0)
        assert log_crystal_ball(sign * t, 1.2, 2, 3, 7) == pytest.approx(expected)


def test_recovers_a_peak_with_tails():
    truth = np.exp(log_crystal_ball((MASS - 124.8) / 1.6, 1.1, 1.9, 3, 8))
    truth /= truth.sum()
    family = peak_family(EDGES, truth)
    fitted = family.shape(family.fit(truth, 0 * truth, family.start))
    assert np.abs(fitted - truth).sum() < 1e-3


@pytest.mark.parametrize(
    "truth",
    [np.exp(-MASS / 15), MASS**-6, 1 / ((MASS**2 - 91.2**2) ** 2 + 228**2), np.ones(400)],
    ids=["exponential", "power law", "resonance", "flat"],
)
def test_follows_falling_spectra_to_a_part_in_a_thousand(truth):
    family = falling_family(400, 3)
    fitted = family.shape(family.fit(truth, 0 * truth, family.start))
    assert fitted == pytest.approx(truth / truth.sum(), rel=1e-3)
