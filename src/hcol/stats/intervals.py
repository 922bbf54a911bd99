"""The profile likelihood of μ: its scan, its interval, and what each nuisance adds to it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import ndtri

from hcol.errors import InputError
from hcol.stats.fitting import Profile, covariance
from hcol.stats.likelihood import Likelihood
from hcol.stats.minimizer import FitError, minimize


class Interval(NamedTuple):
    """An end that the workspace's bounds cut short is that bound."""

    mu: float
    low: float
    high: float


class Scan(NamedTuple):
    """q = -2 ln(L(μ) / L(best)). It is infinite where μ makes the data impossible."""

    mu: np.ndarray
    q: np.ndarray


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


def interval(
    workspace: Mapping[str, Any], confidence: float = 0.682689, *, poi: str | None = None
) -> Interval:
    """The values of μ at which q stays below the χ² quantile of `confidence`: 1 by default."""
    check_confidence(confidence)
    likelihood = Likelihood(workspace, poi)
    profile, sigmas = Profile(likelihood, likelihood.observed), ndtri((1 + confidence) / 2)
    reach = sigmas * profile.error

    def ends() -> list[float]:
        return [
            crossing(lambda mu: np.sqrt(profile.q(mu)) - sigmas, profile.mu, step, bound)
            for step, bound in zip((-reach, reach), profile.bounds, strict=True)
        ]

    low, high = _at_lowest_minimum(profile, ends)
    return Interval(profile.mu, low, high)


def scan(
    workspace: Mapping[str, Any], values: ArrayLike | None = None, *, poi: str | None = None
) -> Scan:
    """q at these values of μ; by default at 25, within three errors of the best and the bounds."""
    likelihood = Likelihood(workspace, poi)
    profile = Profile(likelihood, likelihood.observed)
    if values is None:
        low, high = np.clip(profile.mu + np.array([-3, 3]) * profile.error, *profile.bounds)
        values = np.linspace(low, high, 25)
    values = np.asarray(values, dtype=np.float64)
    if values.ndim != 1 or not np.isfinite(values).all():
        raise InputError("the values to scan must be a flat list of finite numbers")
    return Scan(values, np.array(_at_lowest_minimum(profile, lambda: [*map(profile.q, values)])))


def impacts(workspace: Mapping[str, Any], *, poi: str | None = None) -> list[Impact]:
    """The pull and impact of each Gaussian nuisance that is not profiled, largest impact first."""
    likelihood = Likelihood(workspace, poi)
    parameters, data = likelihood.parameters, likelihood.observed
    best = minimize(likelihood, data)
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
            (minimize(likelihood, data, {index: value}, best.x).x - best.x)[likelihood.poi]
            for value in np.clip(held, parameters.lower[index], parameters.upper[index])
        ]
        pull = (best.x[index] - data.auxiliary[index]) / prior
        found.append(Impact(parameters.names[index], *map(float, [pull, error / prior, *shifts])))
    return sorted(found, key=lambda each: -max(abs(each.up), abs(each.down)))


def crossing(function: Callable[[float], float], start: float, step: float, bound: float) -> float:
    """Where a function that is negative at `start` reaches zero on the way to `bound`, or `bound`.

    `step` guesses the signed distance.
    """
    inner = start
    for doubling in range(60):
        outer = (min if step > 0 else max)(start + step * 2**doubling, bound)
        if function(outer) >= 0:
            if function(inner) >= 0:
                return inner
            return brentq(lambda x: min(function(x), 1e3), inner, outer, xtol=1e-5 * abs(step))
        if outer == bound:
            return bound
        inner = outer
    raise FitError("the likelihood does not fall off with the parameter of interest")


def _at_lowest_minimum(profile: Profile, measure: Callable[[], list[float]]) -> list[float]:
    """Measure again whenever measuring came upon a better fit."""
    while True:
        best, found = profile.best, measure()
        if profile.best is best:
            return found


def check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence is a fraction from 0.5 to below 1, not {confidence}")
