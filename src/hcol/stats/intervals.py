"""The profile likelihood of μ: its scan, its interval, and what each nuisance adds to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.minima import lowest_minimum
from hcol.stats._histfactory.notes import Noted
from hcol.stats._histfactory.profiles import Profile, crossing, settled
from hcol.stats.fitting import covariance, mu_error, notes_on

__all__ = ["Impact", "Impacts", "Interval", "Scan", "impacts", "interval", "scan"]


class _Interval(NamedTuple):
    mu: float
    low: float
    high: float


class Interval(Noted, _Interval):
    """An end that the workspace's bounds cut short is that bound."""


class _Scan(NamedTuple):
    mu: np.ndarray
    q: np.ndarray


class Scan(Noted, _Scan):
    """q = -2 ln(L(μ) / L(best)). It is infinite where μ makes the data impossible."""


class Impact(NamedTuple):
    """A constrained parameter after the fit.

    `pull` is its shift and `constraint` its error, both in units of its error before the fit.
    `up` and `down` are the changes of μ when it is held one fitted error above or below.
    """

    name: str
    pull: float
    constraint: float
    up: float
    down: float


class Impacts(Noted, list[Impact]):
    """Largest impact first."""


def interval(
    workspace: Mapping[str, Any], confidence: float = 0.682689, *, poi: str | None = None
) -> Interval:
    """The range of μ in which q is below the χ² quantile of `confidence`: 1 by default.

    Where a second minimum of the likelihood is below it too, the range spans both.
    """
    check_confidence(confidence)
    likelihood = Likelihood(workspace, poi)
    profile, sigmas = Profile(likelihood, likelihood.observed), ndtri((1 + confidence) / 2)

    def measure() -> Interval:
        highest = profile.best.merit + sigmas**2 / 2
        inside = [each for each in (profile.best, *profile.rivals) if each.merit < highest]
        centres, step = [each.x[likelihood.poi] for each in inside], sigmas * profile.scale()
        low, high = (
            crossing(lambda q: np.sqrt(q) - sigmas, [profile], *way)
            for way in zip((min(centres), max(centres)), (-step, step), profile.bounds, strict=True)
        )
        notes = [
            f"the interval is cut short by the bound of μ, {bound:g}"
            for end, bound in zip((low, high), profile.bounds, strict=True)
            if end == bound
        ]
        if np.ptp(centres) > step:
            notes.append(f"the interval spans minima from {min(centres):g} to {max(centres):g}")
        return Interval(profile.mu, low, high).noting(notes_on(profile) + notes)

    return settled([profile], measure)


def scan(
    workspace: Mapping[str, Any], values: ArrayLike | None = None, *, poi: str | None = None
) -> Scan:
    """q at these values of μ; by default at 25, within three errors of the best and the bounds."""
    likelihood = Likelihood(workspace, poi)
    profile = Profile(likelihood, likelihood.observed)
    if values is None:
        low, high = np.clip(profile.mu + np.array([-3, 3]) * mu_error(profile), *profile.bounds)
        values = np.linspace(low, high, 25)
    values = np.asarray(values, dtype=np.float64)
    if values.ndim != 1 or not np.isfinite(values).all():
        raise InputError("the values to scan must be a flat list of finite numbers")
    outwards = sorted(values.tolist(), key=lambda mu: abs(mu - profile.mu))
    q = settled([profile], lambda: {mu: profile.q(mu) for mu in outwards})
    return Scan(values, np.array([q[mu] for mu in values.tolist()])).noting(notes_on(profile))


def impacts(workspace: Mapping[str, Any], *, poi: str | None = None) -> Impacts:
    """The pull and impact of each Gaussian nuisance that is not profiled, largest impact first."""
    likelihood = Likelihood(workspace, poi)
    parameters, data = likelihood.parameters, likelihood.observed
    profile = Profile(likelihood, data)
    best = profile.best
    indices, matrix = covariance(likelihood, data, best)
    errors = dict(zip(indices, np.sqrt(np.diag(matrix)), strict=True))
    found = []
    for index in likelihood.floating.tolist():
        if index == likelihood.poi or not parameters.precision[index]:
            continue
        # A parameter at its bound has no fitted error; the one before the fit stands in.
        prior = parameters.precision[index] ** -0.5
        error = errors.get(index, prior)
        held = best.x[index] + np.array([error, -error])
        shifts = [
            lowest_minimum(likelihood, data, {index: value}, best.x).x[likelihood.poi] - profile.mu
            for value in np.clip(held, parameters.lower[index], parameters.upper[index])
        ]
        pull = (best.x[index] - data.auxiliary[index]) / prior
        found.append(Impact(parameters.names[index], *map(float, [pull, error / prior, *shifts])))
    found.sort(key=lambda each: -max(abs(each.up), abs(each.down)))
    return Impacts(found).noting(notes_on(profile))


def check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence is a fraction from 0.5 to below 1, not {confidence}")
