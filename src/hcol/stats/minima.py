"""The search for the lowest of several minima.

A variation whose two sides are not opposite, or that is large, bends the rates, and so can give the
likelihood a second minimum. `Likelihood.least_rise` shows for the price of one evaluation which
parameters could. Only those are tried from other starts, so a tame model pays next to nothing.
"""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from hcol.stats.likelihood import Data, Likelihood, Point
from hcol.stats.minimizer import FitError, UnfinishedError, minimize
from hcol.stats.rates import SWEEP

#: Minima that differ by less than this in -ln L are equally good.
RESOLUTION = 1e-6
#: A parameter is tried elsewhere if its least rise is below this share of its constraint's own.
#: The margin above zero allows for parameters that multiply one another.
_SUSPECT = 0.4
#: Minima up to this far above the lowest still matter: to an interval, and as stepping stones.
_NEARBY = 2.0
#: How many of those are searched from in turn.
_DETOURS = 2
#: Other starts are first followed only this closely.
_ROUGH = 1e-4


def minima(
    likelihood: Likelihood,
    data: Data,
    fixed: Mapping[int, float],
    first: Point,
    starts: Iterable[np.ndarray] = (),
    *,
    searched: bool = False,
) -> list[Point]:
    """The distinct minima, lowest first, that the minimum `first` and other `starts` lead to.

    `searched` says that `first` is already the outcome of such a search.
    """
    found, done, detours = [first], [first] * searched, _DETOURS * searched

    def try_from(start: np.ndarray) -> None:
        try:
            point = minimize(likelihood, data, fixed, start, _ROUGH)
        except UnfinishedError as error:
            point = error.point
        except FitError:
            return
        if point.merit > found[0].merit - RESOLUTION and any(
            _are_alike(likelihood, point, each) for each in found
        ):
            return
        if point.merit < found[0].merit + 100 * _ROUGH:
            point = minimize(likelihood, data, fixed, point.x)
        found.insert(0 if point.merit < found[0].merit - RESOLUTION else len(found), point)

    for start in starts:
        try_from(start)
    while waiting := [each for each in found if not any(each is other for other in done)]:
        lowest = found[0]
        point = lowest if waiting[0] is lowest else min(waiting, key=lambda each: each.merit)
        detours += point is not lowest
        if point is not lowest and (detours > _DETOURS or point.merit > lowest.merit + _NEARBY):
            break
        done.append(point)
        for start in _other_starts(likelihood, data, fixed, point):
            try_from(start)
            if found[0] is not lowest:
                break
    return found


def lowest_minimum(
    likelihood: Likelihood, data: Data, fixed: Mapping[int, float], start: np.ndarray
) -> Point:
    return minima(likelihood, data, fixed, minimize(likelihood, data, fixed, start))[0]


def _other_starts(
    likelihood: Likelihood, data: Data, fixed: Mapping[int, float], point: Point
) -> Iterator[np.ndarray]:
    """`point` with one parameter moved to where a lower minimum could be, most promising first."""
    parameters, at = likelihood.parameters, likelihood.interpolating
    if not at.size:
        return
    values, precision = SWEEP[:, None], parameters.precision[at]
    moves, rises = values - point.x[at], likelihood.least_rise(point, data)
    margins = rises - _SUSPECT * precision * moves**2 / 2
    # No point is lower whose constraint alone costs more than all of this one.
    affordable = precision * (values - data.auxiliary[at]) ** 2 / 2 < point.merit + _NEARBY
    allowed = (parameters.lower[at] <= values) & (values <= parameters.upper[at])
    suspect = (margins < 0) & affordable & allowed & (np.abs(moves) > 0.2)
    tries = []
    for column in np.flatnonzero(suspect.any(axis=0)):
        for side in (moves[:, column] < 0, moves[:, column] > 0):
            if at[column] not in fixed and (rows := np.flatnonzero(suspect[:, column] & side)).size:
                row = rows[margins[rows, column].argmin()]
                tries.append((rises[row, column], at[column], SWEEP[row]))
    for _, index, value in sorted(tries):
        start = point.x.copy()
        start[index] = value
        yield start


def _are_alike(likelihood: Likelihood, one: Point, other: Point) -> bool:
    distances = np.abs(one.x - other.x)[likelihood.interpolating]
    return abs(one.merit - other.merit) < 100 * _ROUGH and bool((distances < 0.1).all())
