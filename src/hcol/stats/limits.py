"""Upper limits on μ by the CLs method, with the test statistic q̃ and μ ≥ 0."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, ndtr

from hcol.errors import InputError
from hcol.stats.fitting import Profile
from hcol.stats.intervals import check_confidence, crossing
from hcol.stats.likelihood import Likelihood
from hcol.stats.minimizer import FitError, minimize
from hcol.stats.toys import fit_toys

BANDS = (-2, -1, 0, 1, 2)
#: With fewer, no toy lies beyond the outer bands.
MIN_TOYS = 100
TOY_GRID_POINTS = 10


class Limit(NamedTuple):
    observed: float
    #: Without a signal: the limit at -2, -1, 0 (the median), 1 and 2 standard deviations.
    expected: tuple[float, ...]


def upper_limit(
    workspace: Mapping[str, Any], *, confidence: float = 0.95, toys: int = 0, seed: int = 0
) -> Limit:
    """The μ at which CLs = p(μ) / p(0) falls to 1 - `confidence`, observed and expected.

    The p-values come from the asymptotic formulas or, for the few events at which those fail, from
    `toys` pseudo-experiments without signal and as many at each of ten values of μ.
    """
    check_confidence(confidence)
    if toys and toys < MIN_TOYS:
        raise InputError(f"expected bands need at least {MIN_TOYS} toys, not {toys}")
    likelihood = Likelihood(workspace)
    # A limit is what it is, whatever range the workspace suggests for fitting μ.
    parameters, poi = likelihood.parameters, likelihood.poi
    parameters.lower[poi], parameters.upper[poi] = 0.0, np.inf
    parameters.start[poi] = max(parameters.start[poi], 0.0)
    observed = Profile(likelihood, likelihood.observed)
    null = minimize(likelihood, likelihood.observed, {poi: 0.0}, observed.best.x).x
    asimov = Profile(likelihood, likelihood.expected(null), null)

    def solve(log_cls: Callable[[float], float]) -> float:
        step = observed.mu + 2 * observed.error
        return crossing(lambda mu: np.log(1 - confidence) - log_cls(mu), 0.0, step, np.inf)

    def expected(band: int, mu: float) -> float:
        return log_ndtr(band - np.sqrt(asimov.q(mu))) - log_ndtr(band)

    limit = Limit(
        solve(lambda mu: _log_cls(_q_tilde(observed, mu), asimov.q(mu))),
        tuple(solve(partial(expected, band)) for band in BANDS),
    )
    return _toy_limit(observed, null, limit, 1 - confidence, toys, seed) if toys else limit


def _q_tilde(profile: Profile, mu: float) -> float:
    return profile.q(mu) if profile.mu < mu else 0.0


def _log_cls(q: float, q_asimov: float) -> float:
    if q_asimov <= 0:
        return 0.0
    distance = np.sqrt(q_asimov)
    # Beyond the Asimov value the best μ is held at zero, and q grows linearly.
    root = np.sqrt(q) if q <= q_asimov else (q + q_asimov) / (2 * distance)
    return log_ndtr(-root) - log_ndtr(distance - root)


def _toy_limit(
    observed: Profile, null: np.ndarray, guess: Limit, size: float, toys: int, seed: int
) -> Limit:
    """Each toy without signal gets a limit as the data do; the bands are their quantiles."""
    likelihood = observed.likelihood
    ends = [guess.observed, *guess.expected]
    grid = np.geomspace(0.6 * min(ends), 2 * max(ends), TOY_GRID_POINTS)
    truths = [minimize(likelihood, observed.data, {likelihood.poi: mu}, null).x for mu in grid]
    means, null_mean = [likelihood.expected(truth) for truth in truths], likelihood.expected(null)

    def measure(toy: Profile, point: int) -> tuple[float, float]:
        """q̃, and the log of how much likelier the toy is with the signal than without."""
        odds = [likelihood.log_probability(toy.data, each) for each in (means[point], null_mean)]
        return _q_tilde(toy, grid[point]), odds[0] - odds[1]

    points = range(len(grid))
    without = np.array(
        [[measure(toy, k) for k in points] for toy in fit_toys(likelihood, null, toys, seed)]
    )
    cls = []
    for k in points:
        with_signal = [measure(toy, k) for toy in fit_toys(likelihood, truths[k], toys, seed + 1)]
        tested = np.r_[_q_tilde(observed, grid[k]), without[:, k, 0]]
        cls.append(_toy_cls(tested, *np.concatenate([without[:, k], with_signal]).T))
    limits = np.array([_falls_to(size, grid, row) for row in np.transpose(cls)])
    bands = np.quantile(limits[1:], ndtr(BANDS), method="inverted_cdf")
    if not np.isfinite([limits[0], *bands]).all():
        raise FitError(f"{toys} toys are too few to find where CLs falls to {size:g}: use more")
    return Limit(float(limits[0]), tuple(bands.tolist()))


def _toy_cls(tested: np.ndarray, q: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """CLs at each `tested` value of q̃, from equally many toys of both hypotheses.

    The lowest band needs a p-value near 0.001, where hardly a toy with signal lies. So every toy
    counts for both hypotheses, by the probability that each of them drew it.
    """
    order = np.argsort(-q)
    shares = np.cumsum(expit([log_odds[order], -log_odds[order]]), axis=1)
    # Equal counts must tie in spite of rounding.
    beyond = np.searchsorted(-q[order], 1e-6 - tested)
    with_signal, without = shares[:, beyond - 1] / shares[:, -1:]
    return np.where(beyond > 0, np.maximum(with_signal / without, 1e-12), np.nan)


def _falls_to(size: float, grid: np.ndarray, cls: np.ndarray) -> float:
    """The first crossing, interpolated in ln CLs from CLs = 1 at μ = 0."""
    grid, logs = np.r_[0.0, grid], np.log(np.r_[1.0, cls] / size)
    point = int(np.argmax(logs <= 0))
    around = [point, point - 1]
    return float(np.interp(0, logs[around], grid[around])) if point else np.inf
