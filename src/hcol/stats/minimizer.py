"""Newton's method within bounds, for a likelihood that supplies its own curvature."""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, solve_triangular
from scipy.linalg.lapack import dpotrs
from scipy.optimize import lsq_linear

from hcol.errors import HcolError
from hcol.stats.likelihood import Data, Likelihood, Point

MAX_ITERATIONS = 200
#: The fit ends when -ln L is expected to fall by less than this.
TOLERANCE = 1e-10
#: Where rounding hides any further fall, this much is accepted.
ROUNDING_TOLERANCE = 1e-5
#: Keeps a matrix of unit diagonal invertible where parameters are redundant.
RIDGE = 1e-12


class FitError(HcolError, RuntimeError):
    """A fit that found no minimum."""


class ImpossibleDataError(FitError):
    """Events were observed where the model expects none."""


def minimize(
    likelihood: Likelihood,
    data: Data,
    fixed: Mapping[int, float] | None = None,
    start: np.ndarray | None = None,
) -> Point:
    """The minimum of -ln L, with the parameters at the indices `fixed` held at those values."""
    parameters, floating = likelihood.parameters, likelihood.floating
    lower, upper = parameters.lower[floating], parameters.upper[floating]
    fixed = fixed or {}
    free = (floating[:, None] != list(fixed)).all(axis=1)
    point = _first_point(likelihood, data, fixed, start)
    # The Hessian costs a gradient for each parameter, so it waits until the cheap steps have.
    patience = min(8 + len(floating) // 4, MAX_ITERATIONS // 2)
    for iteration in range(MAX_ITERATIONS):
        x, gradient = point.x[floating], point.gradient
        moving = free & ~((x <= lower) & (gradient > 0)) & ~((x >= upper) & (gradient < 0))
        if not moving.any():
            return point
        assert point.curvature is not None
        matrix = point.curvature[np.ix_(moving, moving)]
        if iteration >= patience:
            values, vectors = np.linalg.eigh(
                hessian(likelihood, data, point, moving) / _units(matrix)
            )
            matrix = vectors * np.abs(values) @ vectors.T * _units(matrix)
        step = np.zeros(len(x))
        step[moving] = _bounded_step(
            matrix, gradient[moving], (lower - x)[moving], (upper - x)[moving]
        )
        fall = -gradient @ step
        if fall < 2 * TOLERANCE:
            return point
        for fraction in 0.4 ** np.arange(50):
            trial = point.x.copy()
            trial[floating] = np.where(free, _within(x + fraction * step, lower, upper), x)
            found = likelihood.evaluate(trial, data, curvature=True)
            if found.value < point.value - 0.1 * fraction * fall:
                point = found
                break
            if fraction * fall < TOLERANCE and fall < ROUNDING_TOLERANCE:
                return point
        else:
            break
    steepest = floating[np.argmax(np.abs(gradient * step))]
    raise FitError(
        f"the fit did not converge; {parameters.names[steepest]!r} is furthest from a minimum: "
        "check its bounds and templates"
    )


def hessian(likelihood: Likelihood, data: Data, point: Point, chosen: np.ndarray) -> np.ndarray:
    """Second derivatives by the `chosen` ones of the floating parameters, from the gradient."""
    assert point.curvature is not None
    parameters, rows = likelihood.parameters, []
    steps = 1e-4 / np.sqrt(np.maximum(np.diag(point.curvature), 1.0))
    for index, step in zip(likelihood.floating[chosen], steps[chosen], strict=True):
        x = point.x.copy()
        step = step if x[index] + step <= parameters.upper[index] else -step
        x[index] += step
        rows.append((likelihood.evaluate(x, data).gradient - point.gradient)[chosen] / step)
    return (np.array(rows) + np.transpose(rows)) / 2


def invert(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse, or None unless the matrix is positive. A flat direction gets a huge variance."""
    units = _units(matrix)
    try:
        factor = cho_factor(matrix / units + RIDGE * np.eye(len(matrix)))
    except LinAlgError:
        return None
    return cho_solve(factor, np.eye(len(matrix))) / units


def _units(matrix: np.ndarray) -> np.ndarray:
    """What to divide a matrix by for a unit diagonal."""
    scales = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1.0))
    return np.outer(scales, scales)


def _bounded_step(
    matrix: np.ndarray, gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """The step within these limits that minimises the quadratic approximation."""
    units = _units(matrix)
    scales = np.sqrt(np.diag(units))
    root = np.linalg.cholesky(matrix / units + RIDGE * len(matrix) * np.eye(len(matrix)))
    # SciPy's wrappers around LAPACK take ten times as long as it does on a dozen parameters.
    step = -dpotrs(root.T, gradient / scales)[0] / scales
    if ((lower <= step) & (step <= upper)).all():
        return step
    target = -solve_triangular(root, gradient / scales, lower=True)
    limits = lower * scales, upper * scales
    return lsq_linear(root.T, target, limits, method="bvls", tol=1e-14).x / scales


def _within(x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`x`, exactly on each bound that it passes or misses only by rounding."""
    margin = 1e-14 * (1 + np.abs(x))
    return np.where(x < lower + margin, lower, np.where(x > upper - margin, upper, x))


def _first_point(
    likelihood: Likelihood, data: Data, fixed: Mapping[int, float], start: np.ndarray | None
) -> Point:
    parameters, floating = likelihood.parameters, likelihood.floating
    # A variation whose two sides agree has no slope at zero, even where zero is a maximum.
    pulled = floating[parameters.precision[floating] > 0]
    for guess in [parameters.start] if start is None else [start, parameters.start]:
        x = guess.copy()
        centred = pulled[np.abs(x[pulled]) < 1e-3]
        x[centred] = np.minimum(1e-3, parameters.upper[centred])
        x[list(fixed)] = list(fixed.values())
        point = likelihood.evaluate(x, data, curvature=True)
        if point.value < np.inf:
            return point
    for place in np.flatnonzero((data.counts > 0) & (likelihood.expected(x).counts == 0)):
        raise ImpossibleDataError(
            f"{likelihood.observation(data.counts, int(place))}, where none are expected: add the "
            "missing background, or change the inits"
        )
    raise FitError("the fit cannot start: the likelihood is not finite at the parameters' inits")
