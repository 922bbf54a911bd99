"""Newton's method within bounds, compiled: the way from one start down to the nearest minimum."""

import math

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.stats._histfactory import rates
from hcol.stats._histfactory.formulas import inner
from hcol.stats._histfactory.model import FlatModel
from hcol.stats._histfactory.parameters import LOWER, PRECISION, UPPER

#: The fit ends when -ln L is expected to fall by less than this.
TOLERANCE = 1e-10
#: Where rounding hides any further fall, this much is accepted.
ROUNDING_TOLERANCE = 1e-5
#: Keeps a matrix of unit diagonal invertible where parameters are redundant.
RIDGE = 1e-12
#: A curvature below this is what a factor of zero leaves behind.
NO_CURVATURE = 1e-80
#: The columns that a Cholesky factor gains with each matrix product.
_PANEL = 64
#: What `descend` returns at a minimum, and for a start from which the data are impossible.
FINISHED, IMPOSSIBLE = -1, -2


@compiled
def descend(
    model: FlatModel,
    x: np.ndarray,
    counts: np.ndarray,
    auxiliary: np.ndarray,
    floor: float,
    free: np.ndarray,
    tolerance: float,
    iterations: int,
) -> tuple[int, tuple[np.ndarray, float, np.ndarray, np.ndarray, float]]:
    """Move the parameters `free`. Return how that ended, and the last result of `evaluate`.

    A descent that stops short of a minimum ends with the parameter that is furthest from one.
    """
    table, places = model.parameters, model.places
    point = rates.evaluate(model, x, counts, auxiliary, floor)
    if point[1] == math.inf:
        return IMPOSSIBLE, point
    is_exact, fall, damping, steepest = False, math.inf, 0.0, free[0] if len(free) else 0
    moving = np.empty(len(free), np.int64)
    for iteration in range(iterations):
        x, value, gradient, curvature, _ = point
        size = 0
        for at in free:
            slope = gradient[places[at]]
            is_held = x[at] <= table[LOWER, at] and slope >= 0
            if not (is_held or (x[at] >= table[UPPER, at] and slope <= 0)):
                moving[size] = at
                size += 1
        if not size:
            return FINISHED, point
        full = rates.hessian(model, x, counts, auxiliary, curvature) if is_exact else curvature
        matrix, slopes = np.empty((size, size)), np.empty(size)
        lower, upper, units, stiffness = (
            np.empty(size),
            np.empty(size),
            np.empty(size),
            np.empty(size),
        )
        is_finite = True
        for row in range(size):
            at, place = moving[row], places[moving[row]]
            slopes[row], stiffness[row] = gradient[place], table[PRECISION, at]
            lower[row], upper[row] = table[LOWER, at] - x[at], table[UPPER, at] - x[at]
            units[row] = curvature[place, place] if curvature[place, place] > NO_CURVATURE else 1.0
            for column in range(size):
                matrix[row, column] = full[place, places[moving[column]]]
                is_finite &= math.isfinite(matrix[row, column])
        if not is_finite:
            break
        root = _make_positive(matrix, units, stiffness, damping)
        step = _bounded_step(matrix, root, slopes, lower, upper)
        previous, fall, largest = fall, 0.0, -1.0
        for row in range(size):
            fall -= slopes[row] * step[row]
            if abs(slopes[row] * step[row]) > largest:
                largest, steepest = abs(slopes[row] * step[row]), moving[row]
        # Along a valley that only flattens out, the last digits are not worth the way.
        if fall * (1 + damping) < 2 * (
            1e-7 if iteration >= 100 and tolerance < 1e-7 else tolerance
        ):
            return FINISHED, point

        fraction, trial = 1.0, x.copy()
        for _ in range(60):
            for row in range(size):
                at = moving[row]
                trial[at] = _within(
                    x[at] + fraction * step[row], table[LOWER, at], table[UPPER, at]
                )
            found = rates.evaluate(model, trial, counts, auxiliary, floor)
            if found[1] < value - 0.1 * fraction * fall:
                point = found
                break
            if fraction * fall < TOLERANCE and fall < ROUNDING_TOLERANCE:
                return FINISHED, point
            fraction *= 0.4
        else:
            break
        # Damping shortens the steps of constrained parameters, along which the rates bend.
        damping = damping / 8 if fraction == 1 else min(max(3 * damping, 0.2), 1e4)
        # The exact Hessian costs more, and waits until the curvature alone has proved slow.
        is_exact = not floor and (is_exact or (iteration > 1 and fall > 0.02 * previous))
    return steepest, point


@inner
def _within(value: float, lower: float, upper: float) -> float:
    """`value`, exactly on a bound that it passes or misses only by rounding."""
    margin = 1e-14 * abs(value)
    return lower if value < lower + margin else upper if value > upper - margin else value


@inner
def _make_positive(
    matrix: np.ndarray, units: np.ndarray, stiffness: np.ndarray, damping: float
) -> np.ndarray:
    """Change `matrix` until it curves upwards in every direction, damp it, and return its root."""
    size, ridge = len(matrix), RIDGE * len(matrix)
    diagonal, root = np.empty(size), np.empty((size, size))
    for k in range(size):
        diagonal[k] = matrix[k, k]
    for added in (0.0, 0.25, 1.0, 4.0):
        for k in range(size):
            matrix[k, k] = diagonal[k] + added * stiffness[k] + ridge * units[k]
        if _cholesky(matrix, root):
            if not added and not damping:
                return root
            break
    else:
        # The last resort turns each negative eigenvalue around.
        for row in range(size):
            matrix[row, row] = diagonal[row]
            for k in range(size):
                matrix[row, k] /= math.sqrt(units[row]) * math.sqrt(units[k])
        (values, vectors), added = np.linalg.eigh(matrix), 0.0
        for row in range(size):
            for k in range(size):
                root[row, k] = vectors[row, k] * math.sqrt(abs(values[k])) * math.sqrt(units[row])
        np.dot(root, root.T, matrix)
        for k in range(size):
            matrix[k, k] += ridge * max(-values[0], values[-1], 1.0) * units[k]
    for k in range(size):
        matrix[k, k] += (added / 2 + damping) * stiffness[k]
    _cholesky(matrix, root)
    return root


@inner(fastmath={"reassoc", "contract"})
def _cholesky(matrix: np.ndarray, root: np.ndarray) -> bool:
    """Put the root in the lower triangle of `root`, and say whether there is one.

    numba's own would leak its arrays each time that it raises for a matrix that is not positive.
    """
    size = len(matrix)
    for first in range(0, size, _PANEL):
        stop = min(first + _PANEL, size)
        # What the columns to the left contribute.
        left = np.empty((size - first, first))
        for row in range(size - first):
            for k in range(first):
                left[row, k] = root[first + row, k]
        known = np.dot(left, left[: stop - first].T) if first else left
        for row in range(first, size):
            for column in range(first, min(row + 1, stop)):
                rest = matrix[row, column] - (known[row - first, column - first] if first else 0.0)
                for k in range(np.uint64(first), np.uint64(column)):
                    rest -= root[row, k] * root[column, k]
                if row == column and not rest > 0:
                    return False
                root[row, column] = (
                    math.sqrt(rest) if row == column else rest / root[column, column]
                )
    return True


@inner
def _solve(root: np.ndarray, vector: np.ndarray) -> None:
    """Divide `vector`, in place, by the matrix of which this is the root."""
    for row in range(len(root)):
        rest = vector[row]
        for k in range(row):
            rest -= root[row, k] * vector[k]
        vector[row] = rest / root[row, row]
    for row in range(len(root) - 1, -1, -1):
        vector[row] = value = vector[row] / root[row, row]
        for k in range(row):
            vector[k] -= root[row, k] * value


@inner
def _height(
    matrix: np.ndarray, gradient: np.ndarray, step: np.ndarray, slopes: np.ndarray
) -> float:
    """The quadratic approximation at `step`. `slopes` receives its gradient there."""
    height = 0.0
    for row in range(len(step)):
        rise = 0.0
        for k in range(len(step)):
            rise += matrix[row, k] * step[k]
        slopes[row] = gradient[row] + rise
        height += step[row] * (gradient[row] + rise / 2)
    return height


@inner
def _bounded_step(
    matrix: np.ndarray, root: np.ndarray, gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """A step within these limits down the quadratic approximation; zero only at its minimum."""
    size = count = len(matrix)
    step, slopes, change, loose = (
        np.zeros(size),
        gradient.copy(),
        np.empty(size),
        np.empty(size, np.int64),
    )
    for k in range(size):
        loose[k] = k
    while True:
        for k in range(count):
            change[k] = -slopes[loose[k]]
        _solve(root, change)
        # Go as far as the first limit that is in the way.
        share, first, limits = math.inf, -1, np.empty(count)
        for k in range(count):
            at = loose[k]
            target = step[at] + change[k]
            limits[k] = (
                lower[at] if target < lower[at] else upper[at] if target > upper[at] else math.nan
            )
            reach = (limits[k] - step[at]) / change[k]
            if reach < share:
                share = reach
                first = k
        for k in range(count):
            step[loose[k]] += change[k] if first < 0 else share * change[k]
        if first < 0:
            return step
        step[loose[first]] = limits[first]
        together = step.copy()
        for k in range(count):
            if not math.isnan(limits[k]):
                together[loose[k]] = limits[k]
        # Stopping all of them at once saves a solution for each, where it is no worse.
        are_all = _height(matrix, gradient, together, slopes) < _height(
            matrix, gradient, step, slopes
        )
        left = 0
        for k in range(count):
            if k != first and (math.isnan(limits[k]) or not are_all):
                loose[left] = loose[k]
                left += 1
        step, count = together if are_all else step, left
        _height(matrix, gradient, step, slopes)
        part, root = np.empty((count, count)), np.empty((count, count))
        for row in range(count):
            for k in range(count):
                part[row, k] = matrix[loose[row], loose[k]]
        _cholesky(part, root)
