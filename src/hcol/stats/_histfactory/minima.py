"""The search for the lowest of several minima.

A variation whose two sides are not opposite, or that is large, bends the rates, and so can give the
likelihood a second minimum. `Likelihood.least_rise` shows for the price of one evaluation which
parameters could. Only those are tried from other starts, so a tame model pays next to nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from hcol.stats._histfactory.likelihood import Data, Likelihood, Point
from hcol.stats._histfactory.minimizer import FitError, UnfinishedError, minimize
from hcol.stats._histfactory.rates import SWEEP

#: Minima that differ by less than this in -ln L are equally good.
RESOLUTION = 1e-6
#: A parameter is tried elsewhere if its least rise is below this share of its constraint's own.
#: The margin above zero allows for parameters that multiply one another.
_SUSPECT = 0.4
#: Minima up to this far above the lowest still matter: to an interval, and as stepping stones.
_NEARBY = 2.0
#: How many of those are searched from in turn.
_DETOURS = 2
#: How many starts are tried with several parameters moved together.
_JOINT_STARTS = 2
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


def _other_starts(
    likelihood: Likelihood, data: Data, fixed: Mapping[int, float], point: Point
) -> Iterator[np.ndarray]:
    """Places at which a lower minimum could be, most promising first."""
    parameters, at, poi = likelihood.parameters, likelihood.interpolating, likelihood.poi
    if poi not in fixed and point.value > len(data.counts) + 10:
        # A fit this poor may be the wrong explanation altogether.
        yield _with_strong_signal(likelihood, data, parameters.start)
    if point.negative > 0:
        # Negative expectations draw a fit away from the minimum that was meant.
        start = parameters.start.copy()
        start[poi] = np.clip(0.0, parameters.lower[poi], parameters.upper[poi])
        yield start
    if not at.size or point.merit < RESOLUTION:
        return
    values, precision = SWEEP[:, None], parameters.precision[at]
    allowed = (parameters.lower[at] <= values) & (values <= parameters.upper[at])
    allowed &= (at[:, None] != list(fixed)).all(axis=1)
    # No point is lower whose constraint alone costs more than all of this one.
    allowed &= precision * (values - data.auxiliary[at]) ** 2 / 2 < point.merit + _NEARBY
    moves = values - point.x[at]
    allowed &= np.abs(moves) > 0.2

    def starts(base: np.ndarray, margins: np.ndarray) -> Iterator[np.ndarray]:
        """`base` with one parameter moved, up or down, to where its rise is below the margin."""
        rises = likelihood.least_rise(point, data, None if base is point.x else base)
        suspect, tries = allowed & (rises < margins), []
        for column in np.flatnonzero(suspect.any(axis=0)):
            for side in (moves[:, column] < 0, moves[:, column] > 0):
                if (rows := np.flatnonzero(suspect[:, column] & side)).size:
                    row = rows[(rises - margins)[rows, column].argmin()]
                    # A bound that falls all the way says little about where the minimum is.
                    is_falling = row == rows[np.abs(moves[rows, column]).argmax()]
                    chosen = {row, rows[len(rows) // 2]} if is_falling else {row}
                    tries += [(rises[k, column], at[column], SWEEP[k]) for k in chosen]
        for _, index, value in sorted(tries):
            start = base.copy()
            start[index] = value
            yield start

    margins = _SUSPECT * precision * moves**2 / 2
    yield from starts(point.x, margins)

    # A factor near zero hides what the other parameters could do to its sample.
    is_pulled = (parameters.precision + parameters.factor > 0) & ~parameters.fixed
    is_pulled[list(fixed)] = False
    if (np.abs(point.x - parameters.start)[is_pulled] > 0.5).any():
        unpulled = np.where(is_pulled, parameters.start, point.x)
        yield from islice(starts(unpulled, margins), _JOINT_STARTS)
    place = likelihood.place[poi]
    if poi not in fixed and point.x[poi] ** 2 * point.curvature[place, place] < 1:
        strong = _with_strong_signal(likelihood, data, point.x)
        yield from islice(starts(strong, np.array(-0.01)), _JOINT_STARTS)


def _with_strong_signal(likelihood: Likelihood, data: Data, x: np.ndarray) -> np.ndarray:
    x, poi, parameters = x.copy(), likelihood.poi, likelihood.parameters
    x[poi] = np.clip(likelihood.span(x, data), parameters.lower[poi], parameters.upper[poi])
    return x


def _are_alike(likelihood: Likelihood, one: Point, other: Point) -> bool:
    distances = np.abs(one.x - other.x)[likelihood.interpolating]
    return abs(one.merit - other.merit) < 100 * _ROUGH and bool((distances < 0.1).all())
