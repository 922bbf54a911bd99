"""The profile likelihood of μ: its scan, its interval, and what each nuisance adds to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.minima import minima
from hcol.stats._histfactory.minimizer import minimize
from hcol.stats._histfactory.profiles import Profile, crossing, settled
from hcol.stats.fitting import covariance, mu_error
from hcol.stats.printing import MOST_SHOWN, Noted, short_repr

__all__ = ["Impact", "Impacts", "Interval", "Scan", "impacts", "interval", "scan"]


class _Interval(NamedTuple):
    mu: float
    low: float
    high: float


class Interval(Noted, _Interval):
    """A confidence interval of μ. An end that the workspace's bounds cut short is that bound.

    Attributes:
        mu: The best value.
        low: The lower end.
        high: The upper end.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """


class _Scan(NamedTuple):
    mu: np.ndarray
    q: np.ndarray


class Scan(Noted, _Scan):
    """The profile likelihood along μ.

    Attributes:
        mu: The values that were scanned.
        q: -2 ln(L(μ) / L(best)) at each. It is infinite where μ makes the data impossible.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """


class Impact(NamedTuple):
    """A constrained parameter after the fit, and what it does to μ.

    Attributes:
        name: pyhf's name for the parameter.
        pull: Its shift, in units of its error before the fit.
        constraint: Its fitted error, in the same unit.
        up: The change of μ when the parameter is held one fitted error above its best value.
        down: The same, for one fitted error below.
    """

    name: str
    pull: float
    constraint: float
    up: float
    down: float


class Impacts(Noted, list[Impact]):
    """A list of `Impact`, with the largest impact first.

    Attributes:
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """

    def __repr__(self) -> str:
        largest = (f"{name} {up:+.3g}/{down:+.3g}" for name, _, _, up, down in self[:MOST_SHOWN])
        return short_repr(self, nuisances=len(self), largest=tuple(largest))


def interval(
    workspace: Mapping[str, Any], confidence: float = 0.682689, *, poi: str | None = None
) -> Interval:
    """The profile-likelihood interval of μ.

    It is the range in which q = -2 ln(L(μ) / L(best)) is below the χ² quantile of `confidence`,
    which is 1 by default. Where a second minimum is below that too, the range spans both.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        confidence: The confidence level, as a fraction from 0.5 to below 1.
        poi: The parameter that stands for μ. The default is that of the first measurement.

    Returns:
        The best μ and the two ends.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> workspace = pyhf.Workspace.build(model, [62.0, *model.config.auxdata])
    >>> interval(workspace)
    Interval(mu=1, low=0.3208, high=1.726)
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
        return Interval(profile.mu, low, high).noting(profile.notes + notes)

    return settled([profile], measure)


def scan(
    workspace: Mapping[str, Any], values: ArrayLike | None = None, *, poi: str | None = None
) -> Scan:
    """The profile likelihood q = -2 ln(L(μ) / L(best)) at several values of μ.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        values: The values of μ. The default is 25, within three errors of the best fit and within
            the bounds.
        poi: The parameter that stands for μ. The default is that of the first measurement.

    Returns:
        The values of μ, and q at each.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> workspace = pyhf.Workspace.build(model, [62.0, *model.config.auxdata])
    >>> scan(workspace, [0, 1, 2]).q.round(2).tolist()
    [2.24, 0.0, 1.85]
    """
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
    return Scan(values, np.array([q[mu] for mu in values.tolist()])).noting(profile.notes)


def impacts(
    workspace: Mapping[str, Any], *, poi: str | None = None, most: int | None = None
) -> Impacts:
    """The pull of each Gaussian nuisance, and how far it moves μ.

    The `staterror` factors that are profiled bin by bin are left out.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        poi: The parameter that stands for μ. The default is that of the first measurement.
        most: Fit only this many nuisances: those most correlated with μ. Each takes two fits.

    Returns:
        An `Impact` for each nuisance, with the largest first.

    >>> import pyhf
    >>> model = pyhf.simplemodels.correlated_background([12.0], [50.0], [55.0], [45.0])
    >>> impacts(pyhf.Workspace.build(model, [62.0]))
    Impacts(nuisances=1, largest=(correlated_bkg_uncertainty -0.417/+0.417))
    """
    likelihood = Likelihood(workspace, poi)
    parameters, data = likelihood.parameters, likelihood.observed
    profile = Profile(likelihood, data)
    best = profile.best
    indices, matrix = covariance(profile)
    errors = dict(zip(indices, np.sqrt(np.diag(matrix)), strict=True))
    nuisances = [
        index
        for index in likelihood.floating.tolist()
        if index != likelihood.poi and parameters.precision[index]
    ]
    if most is not None:
        if most < 1:
            raise InputError(f"most must be at least 1, not {most}")
        with_mu = dict(zip(indices, matrix[indices == likelihood.poi][0], strict=True))
        nuisances.sort(key=lambda k: -abs(with_mu[k] / errors[k]) if k in errors else -np.inf)
    found = []
    for index in nuisances[:most]:
        # A parameter at its bound has no fitted error; the one before the fit stands in.
        prior = parameters.precision[index] ** -0.5
        error = errors.get(index, prior)
        held = best.x[index] + np.array([error, -error])
        shifts = []
        for value in np.clip(held, parameters.lower[index], parameters.upper[index]):
            first = minimize(likelihood, data, fixed := {index: value}, best.x)
            shifts.append(minima(likelihood, data, fixed, first)[0].x[likelihood.poi] - profile.mu)
        pull = (best.x[index] - data.auxiliary[index]) / prior
        found.append(Impact(parameters.names[index], *map(float, [pull, error / prior, *shifts])))
    found.sort(key=lambda each: -max(abs(each.up), abs(each.down)))
    return Impacts(found).noting(profile.notes)


def check_confidence(confidence: float) -> None:
    if not 0.5 <= confidence < 1:
        raise InputError(f"confidence is a fraction from 0.5 to below 1, not {confidence}")
