"""Newton's method within bounds: the way from one start down to the nearest minimum."""

from collections.abc import Mapping

import numpy as np

# SciPy's wrappers around LAPACK take ten times as long as it does on a dozen parameters.
from scipy.linalg.lapack import dpotrf, dpotrs

from hcol.errors import HcolError
from hcol.stats._histfactory.likelihood import Data, Likelihood, Point

MAX_ITERATIONS = 500
#: The iterations that a descent gets where there is another way to go on.
_PATIENCE = 40
#: The fit ends when -ln L is expected to fall by less than this.
TOLERANCE = 1e-10
#: Where rounding hides any further fall, this much is accepted.
ROUNDING_TOLERANCE = 1e-5
#: Keeps a matrix of unit diagonal invertible where parameters are redundant.
RIDGE = 1e-12
#: A curvature below this is what a factor of zero leaves behind.
_NO_CURVATURE = 1e-80


class FitError(HcolError, RuntimeError):
    """A fit that found no minimum, or no single one.

    Args:
        message: What went wrong, and what to change in the workspace.
    """


class ImpossibleDataError(FitError):
    """Events were observed where the model expects none."""


class UnfinishedError(FitError):
    """A descent that stopped short of a minimum, at `point`."""

    point: Point


def minimize(
    likelihood: Likelihood,
    data: Data,
    fixed: Mapping[int, float] | None = None,
    start: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
) -> Point:
    """A minimum of -ln L, with the parameters at the indices `fixed` held at those values."""
    fixed = fixed or {}
    x = (likelihood.parameters.start if start is None else start).copy()
    x[list(fixed)] = list(fixed.values())
    free = (likelihood.floating[:, None] != list(fixed)).all(axis=1)
    point = likelihood.evaluate(x, data)
    if point.value == np.inf:
        point = _possible_point(likelihood, data, free, x)
    seen = data.counts > 0
    if (smallest := data.counts[seen].min(initial=1.0)) < 1:
        try:
            return _descend(likelihood, data, free, point, tolerance, _PATIENCE)
        except UnfinishedError:
            # A small fraction of an event makes a wall at a rate of zero, too sudden to slide
            # along. Larger counts keep the fit clear of it, and are then lowered step by step.
            for least in np.geomspace(1, smallest, 2 - int(np.log10(smallest)))[:-1][:12]:
                eased = Data(np.maximum(data.counts, least * seen), data.auxiliary)
                point = _approach(likelihood, eased, free, likelihood.evaluate(point.x, eased))
            point = likelihood.evaluate(point.x, data)
    return _descend(likelihood, data, free, point, tolerance, MAX_ITERATIONS)


def invert(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse, or None unless the matrix is positive. A flat direction gets a huge variance."""
    units = _units(matrix)
    root, failed = dpotrf(matrix / units + RIDGE * np.eye(len(matrix)))
    return None if failed else dpotrs(root, np.eye(len(matrix)))[0] / units


def _descend(
    likelihood: Likelihood,
    data: Data,
    free: np.ndarray,
    point: Point,
    tolerance: float,
    iterations: int,
    floor: float = 0.0,
) -> Point:
    parameters, floating = likelihood.parameters, likelihood.floating
    lower, upper = parameters.lower[floating], parameters.upper[floating]
    is_exact, fall, damping, step = False, np.inf, 0.0, np.zeros(len(floating))
    for iteration in range(iterations):
        x, gradient = point.x[floating], point.gradient
        moving = free & ~((x <= lower) & (gradient >= 0)) & ~((x >= upper) & (gradient <= 0))
        if not moving.any():
            return point
        matrix = point.curvature[moving][:, moving]
        units = _units(matrix)
        if is_exact:
            matrix = likelihood.hessian(point, data)[moving][:, moving]
        if not np.isfinite(matrix).all():
            break
        # Damping shortens the steps of constrained parameters, along which the rates bend.
        stiffness = parameters.precision[floating][moving]
        matrix = _positive(matrix, units, stiffness) + np.diag(damping * stiffness)
        step = np.zeros(len(x))
        step[moving] = _bounded_step(
            matrix, gradient[moving], (lower - x)[moving], (upper - x)[moving]
        )
        fall, previous = -gradient @ step, fall
        # Along a valley that only flattens out, the last digits are not worth the way.
        if fall * (1 + damping) < 2 * (tolerance if iteration < 100 else max(tolerance, 1e-7)):
            return point
        for fraction in 0.4 ** np.arange(60):
            trial = point.x.copy()
            trial[floating] = np.where(free, _within(x + fraction * step, lower, upper), x)
            found = likelihood.evaluate(trial, data, floor)
            if found.value < point.value - 0.1 * fraction * fall:
                point = found
                break
            if fraction * fall < TOLERANCE and fall < ROUNDING_TOLERANCE:
                return point
        else:
            break
        damping = damping / 8 if fraction == 1 else min(max(3 * damping, 0.2), 1e4)
        # The exact Hessian costs more, and waits until the curvature alone has proved slow.
        is_exact = not floor and (is_exact or (iteration > 1 and fall > 0.02 * previous))
    steepest = floating[np.argmax(np.abs(point.gradient * step))]
    error = UnfinishedError(
        f"the fit did not converge; {parameters.names[steepest]!r} is furthest from a minimum: "
        "check its bounds and templates"
    )
    error.point = point
    raise error


def _approach(
    likelihood: Likelihood, data: Data, free: np.ndarray, point: Point, floor: float = 0.0
) -> Point:
    """Near a minimum, or as far as a short descent gets."""
    try:
        return _descend(likelihood, data, free, point, 1e-4, _PATIENCE, floor)
    except UnfinishedError as error:
        return error.point


def _possible_point(likelihood: Likelihood, data: Data, free: np.ndarray, x: np.ndarray) -> Point:
    """A point from which the data are possible, found by pushing up the rates that are too low."""
    for floor in (1.0, 1e-1, 1e-2, 1e-4, 1e-6):
        if (relaxed := likelihood.evaluate(x, data, floor)).value == np.inf:
            break
        x = _approach(likelihood, data, free, relaxed, floor).x
        if (point := likelihood.evaluate(x, data)).value < np.inf:
            return point
    for place in np.flatnonzero((data.counts > 0) & (likelihood.expected(x).counts == 0)):
        raise ImpossibleDataError(
            f"{likelihood.observation(data.counts, int(place))}, where none are expected: add the "
            "missing background, or change the inits"
        )
    raise FitError("the fit cannot start: the likelihood is not finite at the parameters' inits")


def _units(matrix: np.ndarray) -> np.ndarray:
    """What to divide a matrix by for a unit diagonal."""
    diagonal = matrix.diagonal()
    scales = np.sqrt(np.where(diagonal > _NO_CURVATURE, diagonal, 1.0))
    return scales[:, None] * scales


def _positive(matrix: np.ndarray, units: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """`matrix`, or the nearest thing to it that curves upwards in every direction."""
    ridge = RIDGE * len(matrix) * np.eye(len(matrix))
    if not dpotrf(matrix / units + ridge)[1]:
        return matrix + ridge * units
    for damping in (0.25, 1.0, 4.0):
        if not dpotrf((matrix + np.diag(damping * stiffness)) / units + ridge)[1]:
            return matrix + np.diag(1.5 * damping * stiffness) + ridge * units
    values, vectors = np.linalg.eigh(matrix / units)
    values = np.abs(values)
    return (vectors * values @ vectors.T + ridge * max(values.max(), 1)) * units


def _bounded_step(
    matrix: np.ndarray, gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """A step within these limits down the quadratic approximation; zero only at its minimum."""

    def height(step: np.ndarray) -> float:
        return step @ (gradient + matrix @ step / 2)

    step = -dpotrs(dpotrf(matrix)[0], gradient)[0]
    if ((lower <= step) & (step <= upper)).all():
        return step
    target, step, loose = step, np.zeros(len(step)), np.ones(len(step), bool)
    while (beyond := loose & ((target < lower) | (target > upper))).any():
        clipped = np.clip(target, lower, upper)
        shares = np.full(len(step), np.inf)
        shares[beyond] = (clipped - step)[beyond] / (target - step)[beyond]
        first = shares.argmin()
        step += shares[first] * (target - step)
        step[first], loose[first] = clipped[first], False
        # Stopping all of them at once saves a solution for each, where it is no worse.
        if height(together := np.where(beyond, clipped, step)) < height(step):
            step, loose = together, loose & ~beyond
        target = step.copy()
        if loose.any():
            root = dpotrf(matrix[loose][:, loose])[0]
            target[loose] -= dpotrs(root, (gradient + matrix @ step)[loose])[0]
    return target


def _within(x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """`x`, exactly on each bound that it passes or misses only by rounding."""
    margin = 1e-14 * np.abs(x)
    return np.where(x < lower + margin, lower, np.where(x > upper - margin, upper, x))
