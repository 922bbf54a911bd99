"""One minimum from one start, and the ways around starts and data that Newton's method fails at."""

from collections.abc import Mapping

import numpy as np

# SciPy's wrappers around LAPACK take ten times as long as it does on a dozen parameters.
from scipy.linalg.lapack import dpotrf, dpotrs

from hcol.errors import HcolError
from hcol.stats._histfactory.descent import (
    FINISHED,
    IMPOSSIBLE,
    NO_CURVATURE,
    RIDGE,
    TOLERANCE,
    descend,
)
from hcol.stats._histfactory.likelihood import Data, Likelihood, Point

MAX_ITERATIONS = 500
#: The iterations that a descent gets where there is another way to go on.
_PATIENCE = 40
_NOT_FINITE = "the fit cannot start: the likelihood is not finite at the parameters' inits"


class FitError(HcolError, RuntimeError):
    """A fit that found no minimum, or no single one.

    Args:
        message: What went wrong, and what to change in the workspace.
    """


class ImpossibleDataError(FitError):
    """Events were observed where the model expects none."""


class _ImpossibleStartError(FitError):
    pass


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
    x, free = (likelihood.parameters.start if start is None else start).copy(), likelihood.floating
    for index, value in (fixed or {}).items():
        x[index], free = value, free[free != index]
    try:
        return _patiently(likelihood, data, free, x, tolerance)
    except _ImpossibleStartError:
        x = _possible_start(likelihood, data, free, x)
        return _patiently(likelihood, data, free, x, tolerance)


def _patiently(
    likelihood: Likelihood, data: Data, free: np.ndarray, x: np.ndarray, tolerance: float
) -> Point:
    seen = data.counts > 0
    if (smallest := data.counts[seen].min(initial=1.0)) < 1:
        try:
            return _descend(likelihood, data, free, x, tolerance, _PATIENCE)
        except UnfinishedError:
            # A small fraction of an event makes a wall at a rate of zero, too sudden to slide
            # along. Larger counts keep the fit clear of it, and are then lowered step by step.
            for least in np.geomspace(1, smallest, 2 - int(np.log10(smallest)))[:-1][:12]:
                eased = Data(np.maximum(data.counts, least * seen), data.auxiliary)
                x = _approach(likelihood, eased, free, x)
    return _descend(likelihood, data, free, x, tolerance, MAX_ITERATIONS)


def invert(matrix: np.ndarray) -> np.ndarray | None:
    """The inverse, or None unless the matrix is positive. A flat direction gets a huge variance."""
    diagonal = matrix.diagonal()
    scales = np.sqrt(np.where(diagonal > NO_CURVATURE, diagonal, 1.0))
    units = scales[:, None] * scales
    root, failed = dpotrf(matrix / units + RIDGE * np.eye(len(matrix)))
    return None if failed else dpotrs(root, np.eye(len(matrix)))[0] / units


def _descend(
    likelihood: Likelihood,
    data: Data,
    free: np.ndarray,
    x: np.ndarray,
    tolerance: float,
    iterations: int,
    floor: float = 0.0,
) -> Point:
    ending, found = descend(likelihood.model, x, *data, floor, free, tolerance, iterations)
    if ending == FINISHED:
        return Point.of(*found)
    if ending == IMPOSSIBLE:
        raise _ImpossibleStartError(_NOT_FINITE)
    point, name = Point.of(*found), likelihood.parameters.names[ending]
    cause = f"{name!r} is furthest from a minimum: check its bounds and templates"
    if point.negative > data.counts.sum() + 1:
        cause = (
            "its variations drive bins without events ever further below zero, which pyhf's "
            "likelihood rewards: merge those bins with their neighbours"
        )
    error = UnfinishedError(f"the fit did not converge; {cause}")
    error.point = point
    raise error


def _approach(
    likelihood: Likelihood, data: Data, free: np.ndarray, x: np.ndarray, floor: float = 0.0
) -> np.ndarray:
    """Near a minimum, or as far as a short descent gets."""
    return descend(likelihood.model, x, *data, floor, free, 1e-4, _PATIENCE)[1][0]


def _possible_start(
    likelihood: Likelihood, data: Data, free: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """A start from which the data are possible, found by pushing up the rates that are too low."""
    for floor in (1.0, 1e-1, 1e-2, 1e-4, 1e-6):
        x = _approach(likelihood, data, free, x, floor)
        if likelihood.evaluate(x, data).value < np.inf:
            return x
    for place in np.flatnonzero((data.counts > 0) & (likelihood.expected(x).counts == 0)):
        raise ImpossibleDataError(
            f"{likelihood.observation(data.counts, int(place))}, where none are expected: add the "
            "missing background, or change the inits"
        )
    raise FitError(_NOT_FINITE)
