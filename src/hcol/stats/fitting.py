"""Maximum-likelihood fits of pyhf workspaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Data, Likelihood, Point
from hcol.stats._histfactory.minimizer import RIDGE, FitError, invert
from hcol.stats._histfactory.profiles import Profile, settled

__all__ = ["FitError", "FitResult"]


@dataclass(frozen=True)
class FitResult:
    #: Against μ = 0, in standard deviations. Zero if the fitted μ is not positive.
    significance: float
    mu: float
    mu_error: float
    #: Each rule that was applied to a bad bin, and each parameter that ended at a bound.
    notes: list[str]
    #: Every parameter, under pyhf's name for it.
    values: dict[str, float] = field(repr=False)
    #: The parameters of interest, and all others that are neither fixed, profiled nor at a bound.
    errors: dict[str, float] = field(repr=False)
    #: In the order of `errors`.
    covariance: np.ndarray = field(repr=False)

    @property
    def p_value(self) -> float:
        return float(ndtr(-self.significance))

    def correlation(self, names: Sequence[str] | None = None) -> np.ndarray:
        """The correlation matrix of these parameters, by default of all in `errors`."""
        known = {name: row for row, name in enumerate(self.errors)}
        if unknown := [name for name in names or () if name not in known]:
            raise InputError(f"{unknown} have no fitted error: list them in the fit's `poi`")
        rows = [known[name] for name in names or known]
        errors = np.sqrt(np.diag(self.covariance)[rows])
        return self.covariance[np.ix_(rows, rows)] / np.outer(errors, errors)


def fit(workspace: Mapping[str, Any], poi: str | Sequence[str] | None = None) -> FitResult:
    """Fit a pyhf workspace (a dict or a `pyhf.Workspace`) to its observations.

    Where the likelihood has several minima, the fit is the lowest that a search finds.
    The significance is sqrt(-2 ln(L(μ = 0) / L(best))), with all other parameters profiled, and
    errors come from the Hessian. `poi` names other parameters of interest than the first
    measurement's; the first of them is μ. A fit that finds no minimum raises `FitError`.

    >>> mu = {"name": "mu", "type": "normfactor", "data": None}
    >>> samples = [
    ...     {"name": "signal", "data": [5.0], "modifiers": [mu]},
    ...     {"name": "background", "data": [50.0], "modifiers": []},
    ... ]
    >>> result = fit({
    ...     "channels": [{"name": "all", "samples": samples}],
    ...     "observations": [{"name": "all", "data": [55.0]}],
    ...     "measurements": [{"name": "count", "config": {"poi": "mu", "parameters": []}}],
    ...     "version": "1.0.0",
    ... })
    >>> round(result.significance, 4), round(result.mu, 4), round(result.mu_error, 3)
    (0.6958, 1.0, 1.483)
    """
    likelihood = Likelihood(workspace, poi)
    parameters, data, index = likelihood.parameters, likelihood.observed, likelihood.poi
    profile = Profile(likelihood, data)
    q = settled([profile], lambda: profile.q(0.0) if profile.mu > 0 else 0.0)
    best = profile.best

    indices, matrix = covariance(likelihood, data, best)
    names = [parameters.names[each] for each in indices]
    errors = dict(zip(names, np.sqrt(np.diag(matrix)).tolist(), strict=True))
    at_bound = likelihood.floating[_at_bound(likelihood, best)]
    notes = [
        f"{parameters.names[each]!r} ended at its bound, {best.x[each]:g}" for each in at_bound
    ]
    return FitResult(
        significance=float(np.sqrt(q)),
        mu=float(best.x[index]),
        mu_error=errors[parameters.names[index]],
        notes=notes_on(profile) + notes,
        values=dict(zip(parameters.names, best.x.tolist(), strict=True)),
        errors=errors,
        covariance=matrix,
    )


def notes_on(profile: Profile) -> list[str]:
    """What was done to bad bins, and what is amiss with the best fit."""
    notes = list(profile.likelihood.notes)
    if profile.best.negative > 1e-6:
        notes.append(
            f"the best fit expects {-profile.best.negative:.3g} events in bins that hold none, "
            "which pyhf's likelihood allows: narrow the bounds, or merge those bins"
        )
    return notes


def mu_error(profile: Profile) -> float:
    indices, matrix = covariance(profile.likelihood, profile.data, profile.best)
    return float(np.sqrt(np.diag(matrix)[indices == profile.likelihood.poi].item()))


def covariance(likelihood: Likelihood, data: Data, best: Point) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the parameters that have an error, and their covariance."""
    is_interest = np.isin(likelihood.floating, likelihood.interests)
    chosen = is_interest | ~_at_bound(likelihood, best)
    indices = likelihood.floating[chosen]

    def undetermined(matrix: np.ndarray, inverse: np.ndarray | None) -> np.ndarray:
        if inverse is None:
            return is_interest[chosen]
        inflation = np.diag(matrix) * np.diag(inverse)
        return is_interest[chosen] & ((inflation <= 0) | (inflation > 1e-3 / RIDGE))

    # The expected curvature shows exactly what the data cannot tell apart. It also stands in for
    # the Hessian where that is not positive: at a bound, or without any events.
    expected = likelihood.evaluate(best.x, likelihood.expected(best.x)).curvature
    # Without any events, q is a straight line, and the error is no less than where that reaches 1.
    for row in np.flatnonzero(is_interest & (np.diag(best.curvature) == 0) & (best.gradient != 0)):
        most = 4 * best.gradient[row] ** 2
        if expected[row, row] > most:
            share = np.sqrt(most / expected[row, row])
            expected[row] *= share
            expected[:, row] *= share
        expected[row, row] = expected[row, row] or most
    expected = expected[np.ix_(chosen, chosen)]
    fallback = invert(expected)
    if fallback is None or undetermined(expected, fallback).any():
        name = likelihood.parameters.names[indices[undetermined(expected, fallback).argmax()]]
        raise FitError(
            f"the fit has no single minimum: {name!r} changes nothing that other free parameters "
            "cannot undo; fix or constrain one of them"
        )
    observed = likelihood.hessian(best, data)[np.ix_(chosen, chosen)]
    inverse = invert(observed)
    if inverse is None or undetermined(observed, inverse).any():
        return indices, fallback
    return indices, inverse


def _at_bound(likelihood: Likelihood, point: Point) -> np.ndarray:
    parameters = likelihood.parameters
    return ((point.x <= parameters.lower) | (point.x >= parameters.upper))[likelihood.floating]
