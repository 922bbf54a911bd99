"""The likelihood along μ with all else profiled, and where a function of it crosses zero.

On the way to an answer, each fit starts from the nearest one before it. That is quick, but may
follow a minimum that is no longer the lowest. So each answer is verified from other starts, and
whatever rested on a fit that proves too high is worked out again.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from hcol.stats._histfactory.likelihood import Data, Likelihood, Point
from hcol.stats._histfactory.minima import RESOLUTION, minima
from hcol.stats._histfactory.minimizer import (
    FitError,
    ImpossibleDataError,
    UnfinishedError,
    invert,
    minimize,
)

T = TypeVar("T")
#: How near zero a crossing's function must come. It is about a number of standard deviations.
_TOLERANCE = 1e-5
#: Where rounding keeps it from that, this much is accepted.
_ROUNDING_TOLERANCE = 1e-3
#: Without a bound, a crossing is sought at least until μ adds this many times all the events.
FAR = 100


class _BestFitMovedError(Exception):
    """What was being measured from the best fit must be measured again."""


class Profile:
    """The best fit to one set of data, and the fits with μ held."""

    def __init__(
        self,
        likelihood: Likelihood,
        data: Data,
        start: np.ndarray | None = None,
        held: Point | None = None,
    ) -> None:
        """The free fit begins at `start`. `held` is a fit with μ held that is already known."""
        self.likelihood, self.data = likelihood, data
        parameters, index = likelihood.parameters, likelihood.poi
        self.bounds = float(parameters.lower[index]), float(parameters.upper[index])
        #: Counts the times that a verified fit gave way to a lower one.
        self.revision = 0
        #: Whether a second minimum has been seen. From then on, neighbours are tried as starts.
        self.is_rugged = False
        #: By μ. None stands for data that are impossible.
        self._held: dict[float, Point | None] = {}
        self._verified: set[float] = set()
        self._tried: set[tuple[float, float, float]] = set()
        self._place = int(likelihood.place[index])
        self._fit_freely(start)
        if held is not None:
            self._keep(float(held.x[index]), held)

    @property
    def mu(self) -> float:
        return float(self.best.x[self.likelihood.poi])

    @property
    def verified(self) -> list[float]:
        return sorted(self._verified)

    @property
    def notes(self) -> list[str]:
        """What was done to bad bins, and what is amiss with the best fit."""
        notes = list(self.likelihood.notes)
        if self.best.negative > 1e-6:
            notes.append(
                f"the best fit expects {-self.best.negative:.3g} events in bins that hold none, "
                "which pyhf's likelihood allows: narrow the bounds, or merge those bins"
            )
        return notes

    def q(self, mu: float) -> float:
        """-2 ln(L(μ) / L(best)), verified."""
        self.verify(mu)
        return self.trace(mu)[0]

    def held(self, mu: float) -> Point | None:
        """The lowest fit at this μ, or None if no values of the rest make the data possible."""
        self.verify(mu)
        return self._held[mu]

    def trace(self, mu: float) -> tuple[float, float]:
        """q and dq/dμ. Unless μ has been verified, q may be too high."""
        if (point := self._follow(mu)) is None:
            return np.inf, 0.0
        return 2 * max(point.value - self.best.value, 0.0), 2 * point.gradient[self._place]

    def verify(self, mu: float) -> bool:
        """Try other starts at this μ, and say whether one did better."""
        if (point := self._follow(mu)) is None:
            return False
        was_verified, fixed = mu in self._verified, {self.likelihood.poi: mu}
        lowest = point
        if not was_verified:
            lowest, *others = minima(self.likelihood, self.data, fixed, point)
            self.is_rugged |= bool(others)
        if self.is_rugged:
            lowest = self._from_neighbours(mu, lowest)
        self._verified.add(mu)
        if lowest is point:
            return False
        self.revision += was_verified
        self._held = {each: self._held[each] for each in self._verified}
        self._keep(mu, lowest)
        return True

    def scale(self) -> float:
        """Roughly how far μ can move before q is 1."""
        inverse, slope = invert(self.best.curvature), abs(self.best.gradient[self._place])
        curvature = 0.0 if inverse is None else 1 / inverse[self._place, self._place]
        return 1 / max(slope + np.sqrt(slope**2 + curvature), 1 / self.span)

    @cached_property
    def span(self) -> float:
        return self.likelihood.span(self.best.x, self.data)

    def _fit_freely(self, start: np.ndarray | None) -> None:
        first = minimize(self.likelihood, self.data, start=start)
        self.best, *rivals = minima(self.likelihood, self.data, {}, first)
        #: The other minima with μ free.
        self.rivals: list[Point] = rivals
        self.is_rugged |= bool(rivals)

    def _follow(self, mu: float) -> Point | None:
        if mu not in self._held:
            poi = self.likelihood.poi
            known = [*filter(None, self._held.values()), self.best]
            nearest, fixed = min(known, key=lambda each: abs(each.x[poi] - mu)), {poi: mu}
            point: Point | None
            try:
                point = minimize(self.likelihood, self.data, fixed, nearest.x)
            except (ImpossibleDataError, UnfinishedError):
                try:
                    point = minimize(self.likelihood, self.data, fixed)
                except ImpossibleDataError:
                    point = None
            self._keep(mu, point)
        return self._held[mu]

    def _keep(self, mu: float, point: Point | None) -> None:
        """Remember a fit. Should it show `best` to be a local minimum, that is replaced."""
        self._held[mu] = point
        low, high = self.bounds
        if point is not None and point.merit < self.best.merit - RESOLUTION and low <= mu <= high:
            former = self.best, self.rivals
            self._fit_freely(point.x)
            if self.best.merit < former[0].merit - RESOLUTION:
                self.rivals += [former[0], *former[1]]
                self.revision += 1
                self.is_rugged = True
            else:
                self.best, self.rivals = former

    def _from_neighbours(self, mu: float, point: Point) -> Point:
        """The lowest that the inits, the free minima and the fits on either side lead to."""
        poi, starts = self.likelihood.poi, []
        below = [each for each in self._verified if each < mu]
        above = [each for each in self._verified if each > mu]
        sides = [self._held[each] for each in sorted(below)[-1:] + sorted(above)[:1]]
        rivals = sorted(self.rivals, key=lambda each: each.merit)[:2]
        for each in (*filter(None, sides), self.best, *rivals):
            if (key := (mu, each.x[poi], each.value)) not in self._tried:
                self._tried.add(key)
                starts.append(each.x)
        if mu not in self._verified:
            starts.append(self.likelihood.parameters.start)
        return minima(self.likelihood, self.data, {poi: mu}, point, starts, searched=True)[0]


def settled(profiles: Sequence[Profile], measure: Callable[[], T]) -> T:
    """Measure again and again, until no fit that the result rests on gives way to a lower one."""
    while True:
        revisions = [each.revision for each in profiles]
        try:
            result = measure()
        except _BestFitMovedError:
            continue
        for profile in profiles:
            # Measuring went one way, so what it found later is carried back.
            for mu in reversed(profile.verified if profile.is_rugged else []):
                profile.verify(mu)
        if revisions == [each.revision for each in profiles]:
            return result


def crossing(
    excess: Callable[..., float],
    profiles: Sequence[Profile],
    start: float,
    step: float,
    bound: float,
) -> float:
    """The μ at which `excess` of the profiles' q reaches zero, on the way from `start` to `bound`.

    `excess` is negative at `start`, and `step` guesses the signed distance. The result is `bound`,
    which may be infinite, if there is no crossing. Call this through `settled`.
    """
    sign, farthest = np.sign(step), abs(bound - start)
    bests = [each.best for each in profiles]

    def measure(mu: float) -> tuple[float, float]:
        """`excess`, and its slope away from `start`."""
        q, slopes = np.transpose([each.trace(mu) for each in profiles])
        value, nudge = excess(*q), 1e-6 * abs(mu - start)
        if not (np.isfinite(value) and nudge):
            return value, 0.0
        return value, (excess(*np.maximum(q + sign * nudge * slopes, 0)) - value) / nudge

    for mu in set(profiles[0].verified).intersection(*(each.verified for each in profiles)):
        if sign * (mu - start) > 0 and abs(measure(mu)[0]) < _TOLERANCE:
            return mu
    inner, outer, distance, strides = 0.0, np.inf, min(abs(step), farthest), 0
    for _ in range(500):
        mu = bound if distance == farthest else float(start + sign * distance)
        value, slope = measure(mu)
        is_cornered = outer - inner < 1e-10 * distance
        is_found = abs(value) < (_ROUNDING_TOLERANCE if is_cornered else _TOLERANCE)
        is_found |= value < 0 and mu == bound
        if strides > 8:
            # So slow a search is a sign of a jump between minima.
            for each in profiles:
                each.is_rugged = True
        is_lowered = (is_found or strides > 8) and sum(each.verify(mu) for each in profiles)
        if any(each.best is not best for each, best in zip(profiles, bests, strict=True)):
            raise _BestFitMovedError
        if is_lowered:
            inner, outer, strides = 0.0, np.inf, 0
            continue
        if is_found:
            return mu
        if is_cornered:
            if measure(float(start + sign * outer))[0] == np.inf:
                return float(start + sign * inner)
            break
        inner, outer = (distance, outer) if value < 0 else (inner, distance)
        guess = distance - value / slope if slope > 0 else np.inf
        if outer < np.inf:
            strides += 1
            middle = np.sqrt(inner * outer) if inner else outer / 4
            distance = guess if inner < guess < outer and strides % 6 else middle
        elif farthest == np.inf and distance > FAR * profiles[0].span and guess > 100 * distance:
            return bound
        else:
            distance = min(guess, 4 * distance, farthest)
    raise FitError(f"the likelihood jumps near μ = {mu:.6g}: check the templates")
