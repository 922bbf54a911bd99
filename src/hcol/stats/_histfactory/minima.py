"""The search for the lowest of several minima.

A variation whose two sides are not opposite, or that is large, bends the rates, and so can give the
likelihood a second minimum. `Likelihood.least_rise` shows for the price of one evaluation which
parameters could. Only those are tried from other starts, so a tame model pays next to nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.stats._histfactory.likelihood import Data, Likelihood, Point
from hcol.stats._histfactory.minimizer import FitError, UnfinishedError, minimize
from hcol.stats._histfactory.parameters import LOWER, PRECISION, UPPER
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
    held = np.array(list(fixed), np.int64)

    def starts(base: np.ndarray, share: float, margin: float) -> Iterator[np.ndarray]:
        """`base` with one parameter moved, up or down, to where its rise is small enough."""
        rises = likelihood.least_rise(point, data, None if base is point.x else base)
        measured, highest = data.auxiliary, point.merit + _NEARBY
        tries = _suspects(
            rises, parameters.table, point.x, measured, at, held, highest, share, margin
        )
        for _, index, value in sorted(tries.tolist()):
            start = base.copy()
            start[int(index)] = value
            yield start

    yield from starts(point.x, _SUSPECT, 0.0)

    # A factor near zero hides what the other parameters could do to its sample.
    is_pulled = likelihood.is_constrained.copy()
    is_pulled[held] = False
    if np.count_nonzero(is_pulled & (np.abs(point.x - parameters.start) > 0.5)):
        unpulled = np.where(is_pulled, parameters.start, point.x)
        yield from islice(starts(unpulled, _SUSPECT, 0.0), _JOINT_STARTS)
    place = likelihood.place[poi]
    if poi not in fixed and point.x[poi] ** 2 * point.curvature[place, place] < 1:
        strong = _with_strong_signal(likelihood, data, point.x)
        yield from islice(starts(strong, 0.0, -0.01), _JOINT_STARTS)


@compiled
def _suspects(
    rises: np.ndarray,
    table: np.ndarray,
    x: np.ndarray,
    auxiliary: np.ndarray,
    moved: np.ndarray,
    held: np.ndarray,
    highest: float,
    share: float,
    margin: float,
) -> np.ndarray:
    """Rows of a least rise, a parameter and a value of `SWEEP` that is worth a try.

    The rise must be below `margin` plus this `share` of what the move would cost a constraint.
    """
    tries, steps, found = np.empty((4 * len(moved), 3)), np.empty(len(SWEEP), np.int64), 0
    for column in range(len(moved)):
        at, is_held = moved[column], False
        for each in held:
            is_held |= each == at
        for side in (-1.0, 1.0):
            count, best, least = 0, 0, 0.0
            for step in range(len(SWEEP)):
                value, half = SWEEP[step], table[PRECISION, at] / 2
                move, offset = side * (value - x[at]), value - auxiliary[at]
                excess = rises[step, column] - margin - share * half * move * move
                is_allowed = not is_held and table[LOWER, at] <= value <= table[UPPER, at]
                # No point is lower whose constraint alone costs more than all of this one.
                if is_allowed and move > 0.2 and half * offset * offset < highest and excess < 0:
                    steps[count] = step
                    count += 1
                    if excess < least:
                        best, least = step, excess
            if not count:
                continue
            # A bound that falls all the way says little about where the minimum is.
            is_falling, middle = best == steps[0 if side < 0 else count - 1], steps[count // 2]
            for k in range(2 if is_falling and middle != best else 1):
                step = middle if k else best
                tries[found, 0], tries[found, 1], tries[found, 2] = (
                    rises[step, column],
                    at,
                    SWEEP[step],
                )
                found += 1
    return tries[:found]


def _with_strong_signal(likelihood: Likelihood, data: Data, x: np.ndarray) -> np.ndarray:
    x, poi, parameters = x.copy(), likelihood.poi, likelihood.parameters
    x[poi] = min(max(likelihood.span(x, data), parameters.lower[poi]), parameters.upper[poi])
    return x


def _are_alike(likelihood: Likelihood, one: Point, other: Point) -> bool:
    if not abs(one.merit - other.merit) < 100 * _ROUGH:
        return False
    return not np.count_nonzero(np.abs(one.x - other.x)[likelihood.interpolating] >= 0.1)
