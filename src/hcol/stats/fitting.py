"""Maximum-likelihood fits of pyhf workspaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr

from hcol.errors import InputError
from hcol.stats._histfactory.descent import RIDGE
from hcol.stats._histfactory.likelihood import Likelihood, Point
from hcol.stats._histfactory.minimizer import FitError, invert
from hcol.stats._histfactory.profiles import Profile, settled
from hcol.stats.printing import short_repr

__all__ = ["FitError", "FitResult"]


@dataclass(frozen=True)
class FitResult:
    """What `hcol.fit` found.

    Attributes:
        significance: Against μ = 0, in standard deviations. It is zero unless the fitted μ is
            positive.
        mu: The best value of the signal strength μ.
        mu_error: Its standard deviation, from the Hessian.
        notes: Each rule that was applied to a bad bin, and each parameter that ended at a bound.
        values: The best value of every parameter, under pyhf's name for it.
        errors: The standard deviations of the parameters of interest, and of all others that are
            neither fixed, profiled nor at a bound.
        covariance: The covariance matrix, in the order of `errors`.
        pulls: For each parameter in `errors` that has a constraint: its shift and its fitted error,
            both in units of its error before the fit.

    >>> import hcol
    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> workspace = pyhf.Workspace.build(model, [62.0, *model.config.auxdata])
    >>> hcol.fit(workspace)
    FitResult(significance=1.497, mu=1, mu_error=0.7022)
    """

    significance: float
    mu: float
    mu_error: float
    notes: list[str]
    values: dict[str, float]
    errors: dict[str, float]
    covariance: np.ndarray
    pulls: dict[str, tuple[float, float]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return short_repr(self, significance=self.significance, mu=self.mu, mu_error=self.mu_error)

    @property
    def p_value(self) -> float:
        """The one-sided tail probability of `significance`."""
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
    """Fit a pyhf workspace to its observations, by maximum likelihood.

    The significance is sqrt(-2 ln(L(μ = 0) / L(best))), with all other parameters profiled
    (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727). Errors come from the Hessian. Where the
    likelihood has several minima, the fit is the lowest that a search finds.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        poi: One or more parameters of interest, in place of the first measurement's. The first of
            them is μ.

    Returns:
        The significance, μ with its error, and every parameter's best value.

    Raises:
        FitError: If there is no minimum, or the data cannot determine μ.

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
    parameters, profile = likelihood.parameters, Profile(likelihood, likelihood.observed)
    q = settled([profile], lambda: profile.q(0.0) if profile.mu > 0 else 0.0)
    best = profile.best

    indices, matrix = covariance(profile)
    names = [parameters.names[each] for each in indices]
    errors = dict(zip(names, np.sqrt(np.diag(matrix)).tolist(), strict=True))
    at_bound = likelihood.floating[_at_bound(likelihood, best)]
    notes = [
        f"{parameters.names[each]!r} ended at its bound, {best.x[each]:g}" for each in at_bound
    ]
    shifts = (best.x - likelihood.nominal())[indices].tolist()
    priors = likelihood.prior_errors[indices].tolist()
    pulls = {
        name: (shift / prior, errors[name] / prior)
        for name, shift, prior in zip(names, shifts, priors, strict=True)
        if prior
    }
    return FitResult(
        significance=float(np.sqrt(q)),
        mu=profile.mu,
        mu_error=errors[parameters.names[likelihood.poi]],
        notes=profile.notes + notes,
        values=dict(zip(parameters.names, best.x.tolist(), strict=True)),
        errors=errors,
        covariance=matrix,
        pulls=pulls,
    )


def mu_error(profile: Profile) -> float:
    indices, matrix = covariance(profile)
    return float(np.sqrt(np.diag(matrix)[indices == profile.likelihood.poi].item()))


def covariance(profile: Profile, held: Point | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the parameters that have an error, and their covariance.

    That is at the best fit, or at a fit with μ `held`.
    """
    likelihood, best = profile.likelihood, held or profile.best
    is_interest = (likelihood.floating[:, None] == likelihood.interests).any(axis=1)
    chosen = is_interest | ~_at_bound(likelihood, best)
    chosen[likelihood.place[likelihood.poi]] = held is None
    indices = likelihood.floating[chosen]
    if not indices.size:
        return indices, np.empty((0, 0))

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
    observed = likelihood.hessian(best, profile.data)[np.ix_(chosen, chosen)]
    inverse = invert(observed)
    if inverse is None or undetermined(observed, inverse).any():
        return indices, fallback
    return indices, inverse


def _at_bound(likelihood: Likelihood, point: Point) -> np.ndarray:
    parameters = likelihood.parameters
    return ((point.x <= parameters.lower) | (point.x >= parameters.upper))[likelihood.floating]
