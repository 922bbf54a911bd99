"""How a figure of merit depends on the number of training events."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from hcol.errors import InputError
from hcol.stats.precision.counting import Estimate

__all__ = ["ScalingLaw", "fit_scaling_law"]

#: The exponents that are searched.
_ALPHAS = np.geomspace(0.02, 3, 60)


@dataclass(frozen=True)
class ScalingLaw:
    """The fitted law y = a N^-α + c. Call it with a size N for the `Estimate` of y there.

    Attributes:
        a: The coefficient, in the unit of y.
        alpha: The exponent.
        c: The value that y approaches.
        covariance: That of (a, α, c).
        chi2: The χ² of the fit.
        degrees_of_freedom: The number of points, less three.
        at_bound: Whether c or α ended at a limit. The errors are then those of an unbounded fit.
    """

    a: Estimate
    alpha: Estimate
    c: Estimate
    covariance: np.ndarray
    chi2: float
    degrees_of_freedom: int
    at_bound: bool

    def __call__(self, size: float) -> Estimate:
        a, alpha, c = self.a.value, self.alpha.value, self.c.value
        slope = _slopes(np.array([float(size)]), a, alpha)[0]
        return Estimate(a * size**-alpha + c, math.sqrt(abs(slope @ self.covariance @ slope)))


def fit_scaling_law(
    sizes: ArrayLike,
    values: ArrayLike,
    errors: ArrayLike,
    asymptote: tuple[float, float] = (-math.inf, math.inf),
) -> ScalingLaw | None:
    """Fit y = a N^-α + c to a figure of merit at several training sizes N.

    A size may be repeated, once for each seed. The scatter of those values is added to their
    `errors` in quadrature, and a size that has one value takes that of the nearest with several.
    The parameters' errors grow by √(χ²/ndf) where that is above 1.

    Args:
        sizes: The number of training events behind each value.
        values: The figure of merit y.
        errors: The standard deviation of each value, or one for all.
        asymptote: The range in which c must lie.

    Returns:
        The law, or None with fewer than three different sizes.

    >>> sizes = np.array([100, 1000, 10_000, 100_000])
    >>> law = fit_scaling_law(sizes, 3 * sizes**-0.5 + 0.02, errors=0.001)
    >>> round(law.alpha.value, 3), round(law.c.value, 3), round(law(1e6).value, 3)
    (0.5, 0.02, 0.023)
    """
    sizes, values, errors = np.array(np.broadcast_arrays(sizes, values, errors), float)
    if not (
        np.isfinite([sizes, values, errors]).all() and (sizes > 0).all() and (errors > 0).all()
    ):
        raise InputError("a scaling law needs finite values, and positive sizes and errors")
    if len(np.unique(sizes)) < 3:
        return None
    weights = 1 / np.hypot(errors, _scatter(sizes, values))

    def best_at(alpha: float) -> tuple[float, float, float]:
        """χ², a and c: for a given α the fit is linear."""
        term = (sizes / sizes.min()) ** -alpha * weights
        (_, c), *_ = np.linalg.lstsq(np.c_[term, weights], values * weights)
        c = float(np.clip(c, *asymptote))
        rest = (values - c) * weights
        a = term @ rest / (term @ term)
        return float(((rest - a * term) ** 2).sum()), float(a * sizes.min() ** alpha), c

    best = int(np.argmin([best_at(alpha)[0] for alpha in _ALPHAS]))
    around = _ALPHAS[max(best - 1, 0)], _ALPHAS[min(best + 1, len(_ALPHAS) - 1)]
    alpha = float(minimize_scalar(lambda x: best_at(x)[0], bounds=around, method="bounded").x)
    chi2, a, c = best_at(alpha)

    jacobian, freedom = _slopes(sizes, a, alpha) * weights[:, None], len(sizes) - 3
    norms = np.linalg.norm(jacobian, axis=0) + 1e-300
    inverse = np.linalg.pinv(jacobian / norms) / norms[:, None]
    covariance = inverse @ inverse.T * max(1, chi2 / freedom if freedom else 1)
    a_error, alpha_error, c_error = np.sqrt(covariance.diagonal()).tolist()
    estimates = Estimate(a, a_error), Estimate(alpha, alpha_error), Estimate(c, c_error)
    at_bound = c in asymptote or best in (0, len(_ALPHAS) - 1)
    return ScalingLaw(*estimates, covariance, chi2, freedom, at_bound)


def _slopes(sizes: np.ndarray, a: float, alpha: float) -> np.ndarray:
    power = sizes**-alpha
    return np.c_[power, -a * power * np.log(sizes), np.ones(len(sizes))]


def _scatter(sizes: np.ndarray, values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(sizes, return_counts=True)
    repeated = distinct[counts > 1]
    if not len(repeated):
        return np.zeros(len(sizes))
    spreads = np.array([values[sizes == size].std(ddof=1) for size in repeated])
    return spreads[abs(np.log(sizes[:, None] / repeated)).argmin(axis=1)]
