"""The likelihood of a pyhf workspace, with one factor in each bin profiled in closed form."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.stats._histfactory.bad_bins import repair_bins
from hcol.stats._histfactory.bin_profiles import best_gaussian_factor, best_poisson_factor
from hcol.stats._histfactory.parameters import Parameters
from hcol.stats._histfactory.rates import (
    SWEEP,
    TINY,
    BinFactors,
    Block,
    Terms,
    bin_derivative,
    blocks_of,
    nonzero,
    read_channel,
    scale_bins,
)
from hcol.stats.workspaces import checked_copy

#: The most parameters that the optimiser takes. Profiled factors do not count.
MAX_PARAMETERS = 5_000
#: The most of those parameters times bins in one channel.
MAX_DERIVATIVES = 100_000_000


class Data(NamedTuple):
    """The count in each bin, channel after channel, and each parameter's auxiliary measurement."""

    counts: np.ndarray
    auxiliary: np.ndarray


class Point(NamedTuple):
    """-ln L up to a constant, with its derivatives by the parameters `Likelihood.floating`."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    #: The Hessian less its second derivatives of the rates. It is never negative.
    curvature: np.ndarray
    #: The events that bins without any expect below zero. Each lowers `value` by one.
    negative: float

    @property
    def merit(self) -> float:
        """What minima are ranked by: negative expectations earn nothing."""
        return self.value + self.negative


class _Slopes(NamedTuple):
    """Derivatives of something in each bin: by a block's scalars, and by the bin's own factors."""

    scalars: np.ndarray
    factors: list[np.ndarray]


class _State(NamedTuple):
    """A block at one point."""

    block: Block
    terms: Terms
    #: By sample and bin, with the bin factors.
    scales: np.ndarray
    yields: np.ndarray
    #: The bin factors that are not profiled.
    others: list[BinFactors]
    #: The variance of each profiled factor's constraint; zero where the factor cannot move.
    variance: np.ndarray | None
    #: The events that each profiled factor scales.
    scaled: Any
    rates: np.ndarray
    #: -ln L, and its two derivatives by each rate.
    cost: float
    slope: np.ndarray
    bend: np.ndarray


class Likelihood:
    """A workspace's first measurement. `poi` replaces its parameter of interest by one or more."""

    def __init__(
        self, workspace: Mapping[str, Any], poi: str | Sequence[str] | None = None
    ) -> None:
        spec = checked_copy(workspace)
        config = spec["measurements"][0]["config"]
        names = [poi] if isinstance(poi, str) else list(poi or [config["poi"]])
        configured = {each["name"]: each for each in config["parameters"]}
        if len(configured) < len(config["parameters"]):
            raise InputError("the measurement configures a parameter twice: keep one entry")
        self.repairs = repair_bins(spec, configured, names[0])
        self.notes = [*getattr(workspace, "notes", ()), *self.repairs.notes]

        specs = sorted(spec["channels"], key=lambda channel: channel["name"])
        self.parameters = parameters = Parameters(specs, configured)
        self.interests = [self._index(name) for name in names]
        self.poi = self.interests[0]
        by_name = {each["name"]: each["data"] for each in spec["observations"]}
        counts = [by_name[each["name"]] for each in specs]
        self.observed = Data(np.concatenate(counts), parameters.auxiliary)
        #: In pyhf's order, with bad bins repaired.
        self.channels = [
            read_channel(each, first, parameters)
            for each, first in zip(specs, accumulate(map(len, counts), initial=0), strict=False)
        ]
        self._blocks = self._lay_out()

        is_floating = ~parameters.fixed
        for block, is_profiled in self._blocks:
            if is_profiled:
                is_floating[block.bin_factors[0].indices] = False
        #: The parameters left to the optimiser.
        self.floating = np.flatnonzero(is_floating)
        #: Where each parameter comes in a point's derivatives. Any other goes to a spare place.
        self.place = np.where(is_floating, np.cumsum(is_floating) - 1, len(self.floating))
        interpolating = np.concatenate([block.interpolating for block, _ in self._blocks])
        #: Those of them that belong to a `normsys` or `histosys`, and so can bend the rates.
        self.interpolating = np.intersect1d(interpolating, self.floating)
        self._latest: tuple[Point | None, list[_State]] = None, []
        self._check()

    def expected(self, x: np.ndarray) -> Data:
        """The Asimov data for these parameters."""
        rates = np.empty(len(self.observed.counts))
        for block, _ in self._blocks:
            templates, scales, *_ = block.terms(x)
            rates[block.bins] = (templates * scale_bins(scales, x, block.bin_factors)).sum(axis=0)
        counts = np.where(_is_positive(rates), rates, 0.0)
        factor = self.parameters.factor
        return Data(counts, np.where(factor > 0, x * factor, x))

    def span(self, x: np.ndarray, data: Data) -> float:
        """The change of μ that would add about as many events as there are."""
        without, with_one = x.copy(), x.copy()
        without[self.poi], with_one[self.poi] = 0.0, 1.0
        change = np.abs(self.expected(with_one).counts - self.expected(without).counts).sum()
        return float((data.counts.sum() + 10) / change) if change > 0 else 1.0

    def sample(self, mean: Data, rng: np.random.Generator) -> Data:
        """A toy: every count and auxiliary measurement drawn around the Asimov data `mean`."""
        precision, auxiliary = self.parameters.precision, mean.auxiliary.copy()
        gaussian, poisson = precision > 0, self.parameters.factor > 0
        auxiliary[gaussian] = rng.normal(auxiliary[gaussian], precision[gaussian] ** -0.5)
        auxiliary[poisson] = rng.poisson(auxiliary[poisson])
        return Data(rng.poisson(mean.counts).astype(np.float64), auxiliary)

    @np.errstate(all="ignore")
    def log_probability(self, toy: Data, mean: Data) -> float:
        """How likely `sample` is to draw `toy` around `mean`, up to a term in `toy` alone."""
        poisson = self.parameters.factor > 0
        counts, rates = (
            np.concatenate([each.counts, each.auxiliary[poisson]]) for each in (toy, mean)
        )
        gaussian = self.parameters.precision @ (toy.auxiliary - mean.auxiliary) ** 2 / 2
        return -_poisson(counts, rates)[0] - gaussian

    @np.errstate(all="ignore")
    def evaluate(self, x: np.ndarray, data: Data, floor: float = 0.0) -> Point:
        """The point at `x`, with its profiled factors replaced by their best values.

        Those are at a minimum, so they add nothing to the gradient. The value is infinite where
        the data are impossible, unless a `floor` is given: see `_poisson`.
        """
        x, size = x.copy(), len(self.floating) + 1
        value, negative, gradient, matrix = 0.0, 0.0, np.zeros(len(x)), np.zeros((size, size))
        states = list(self._states(x, data, floor))
        for state in states:
            block, slopes = state.block, _slopes(state, x)
            value += state.cost
            negative -= np.minimum(state.rates, 0).sum()
            gradient[block.scalars] += slopes.scalars @ state.slope
            for factors, diagonal in zip(state.others, slopes.factors, strict=True):
                np.add.at(gradient, factors.indices, diagonal * state.slope)
            weights = state.bend
            if state.variance is not None:
                # Profiling a factor acts as an added variance of the bin's count.
                weights = weights / (1 + weights * state.scaled**2 * state.variance)
            self._add_products(matrix, state, weights, slopes, slopes)

        precision, factor = self.parameters.precision, self.parameters.factor
        value += self._constraints(x, data)
        gradient += precision * (x - data.auxiliary)
        stiffness = precision.copy()
        if (poisson := np.flatnonzero(factor)).size:
            _, slope, bend = _poisson(data.auxiliary[poisson], (x * factor)[poisson])
            gradient[poisson] += slope * factor[poisson]
            stiffness[poisson] = bend * factor[poisson] ** 2
        matrix = matrix[:-1, :-1] + np.diag(stiffness[self.floating])
        value = value if value < np.inf else np.inf
        point = Point(x, value, gradient[self.floating], matrix, negative)
        self._latest = point, states
        return point

    @np.errstate(all="ignore")
    def hessian(self, point: Point, data: Data) -> np.ndarray:
        """The exact second derivatives: `point.curvature`, and what the rates' own add to it."""
        x, size = point.x, len(self.floating) + 1
        matrix = np.zeros((size, size))
        for state in self._states_at(point, data):
            block, slope, rows = state.block, state.slope, self.place[state.block.scalars]
            second = block.second_derivatives(x, state.terms, state.scales * slope)
            _add(matrix, rows[:, None], rows, second)
            for factors in state.others:
                crossed, columns = _slopes(state, x, factors), self.place[factors.indices]
                _add(matrix, rows[:, None], columns, 2 * slope * crossed.scalars)
                for other, diagonal in zip(state.others, crossed.factors, strict=True):
                    if other is not factors:
                        _add(matrix, self.place[other.indices], columns, slope * diagonal)
            if state.variance is not None:
                # A profiled factor follows the other parameters, which flattens the likelihood.
                crossed = _slopes(state, x, block.bin_factors[0])
                weights = -slope / (1 / state.variance + state.bend * state.scaled**2)
                self._add_products(matrix, state, weights * slope, crossed, crossed)
                weights = 2 * weights * state.bend * state.scaled
                self._add_products(matrix, state, weights, _slopes(state, x), crossed)
        return point.curvature + (matrix + matrix.T)[:-1, :-1] / 2

    @np.errstate(all="ignore")
    def least_rise(self, point: Point, data: Data, base: np.ndarray | None = None) -> np.ndarray:
        """A lower bound on how -ln L rises as one of `interpolating` (columns) moves to `SWEEP`.

        The other parameters stay at `point`, or go to `base`. -ln L is convex in the rates, so it
        lies above its tangent in them: the bound is the change of that tangent and of the
        constraints. Where parameters shift the rates independently, their bounds add up, so a
        minimum with none below zero is the lowest.
        """
        x, rises = point.x, np.zeros((len(SWEEP), len(self.floating) + 1))
        states = moved = self._states_at(point, data)
        shared = 0.0
        if base is not None:
            # With a floor, the bin factors keep the values given.
            moved = list(self._states(base, data, floor=1.0))
            x, shared = base, self._constraints(base, data) - self._constraints(x, data)
        for state, there in zip(states, moved, strict=True):
            changes = state.block.sweep(x, there.terms, there.scales * state.slope)
            rises[:, self.place[state.block.scalars]] += changes
            shared += state.slope @ (there.rates - state.rates)
        at = self.interpolating
        squares = (SWEEP[:, None] - data.auxiliary[at]) ** 2 - (x - data.auxiliary)[at] ** 2
        return shared + rises[:, self.place[at]] + self.parameters.precision[at] * squares / 2

    def _constraints(self, x: np.ndarray, data: Data) -> float:
        """The part of -ln L that the auxiliary measurements give."""
        precision, factor = self.parameters.precision, self.parameters.factor
        value = precision @ (x - data.auxiliary) ** 2 / 2
        if (poisson := np.flatnonzero(factor)).size:
            value += _poisson(data.auxiliary[poisson], (x * factor)[poisson])[0]
        return value

    def _states_at(self, point: Point, data: Data) -> list[_State]:
        """Most questions are about the point that was evaluated last."""
        if self._latest[0] is not point:
            self._latest = point, list(self._states(point.x.copy(), data))
        return self._latest[1]

    def _states(self, x: np.ndarray, data: Data, floor: float = 0.0) -> Iterator[_State]:
        """Each block at `x`, which receives the best values of the profiled factors."""
        for block, is_profiled in self._blocks:
            terms, n = block.terms(x), data.counts[block.bins]
            profiled, others = block.bin_factors[:is_profiled], block.bin_factors[is_profiled:]
            scales, variance, scaled = scale_bins(terms.scales, x, others), None, None
            if profiled and not floor:
                yields = terms.templates * scales
                variance, scaled = self._profile(x, profiled[0], yields, n, data.auxiliary)
            scales = scale_bins(scales, x, profiled)
            yields = terms.templates * scales
            rates = yields.sum(axis=0)
            costs = _poisson(n, rates, floor)
            yield _State(block, terms, scales, yields, others, variance, scaled, rates, *costs)

    def observation(self, counts: np.ndarray, place: int) -> str:
        """What one of all the bins holds, for a message."""
        channel = next(each for each in self.channels if place <= each.bins[-1])
        name, index = channel.spec["name"], place - channel.bins[0]
        return f"channel {name!r} observes {counts[place]:g} events in bin {index}"

    def _profile(
        self,
        x: np.ndarray,
        factors: BinFactors,
        yields: np.ndarray,
        n: np.ndarray,
        auxiliary: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Put the factors' best values in `x`; return their variances and what they scale."""
        at, parameters = factors.indices, self.parameters
        rest, scaled = ((yields * cells).sum(axis=0) for cells in (~factors.cells, factors.cells))
        is_gaussian = parameters.precision[at[0]] > 0
        strength = (parameters.precision if is_gaussian else parameters.factor)[at]
        solve = best_gaussian_factor if is_gaussian else best_poisson_factor
        best = solve(n, rest, scaled, auxiliary[at], strength)
        bounded = np.clip(best, parameters.lower[at], parameters.upper[at])
        x[at] = np.where(parameters.fixed[at], x[at], bounded)
        variance = 1 / strength if is_gaussian else best**2 / np.maximum(auxiliary[at], TINY)
        return np.where(parameters.fixed[at] | (bounded != best), 0.0, variance), scaled

    def _add_products(
        self, matrix: np.ndarray, state: _State, weights: np.ndarray, left: _Slopes, right: _Slopes
    ) -> None:
        """Add the sum over bins of `weights` times the outer product of two sets of slopes."""
        rows, weighted = self.place[state.block.scalars][:, None], left.scalars * weights
        _add(matrix, rows, rows.T, weighted @ right.scalars.T)
        places = [self.place[each.indices] for each in state.others]
        for columns, on_left, on_right in zip(places, left.factors, right.factors, strict=True):
            _add(matrix, rows, columns, weighted * on_right)
            _add(matrix, columns, rows, on_left * weights * right.scalars)
            for other_columns, other in zip(places, right.factors, strict=True):
                _add(matrix, columns, other_columns, on_left * weights * other)

    def _lay_out(self) -> list[tuple[Block, bool]]:
        """Blocks of like channels, each with whether its first bin factors are profiled."""
        alike = defaultdict(list)
        for channel in self.channels:
            # Of the constrained factors, those that have the most free parameters come first.
            factors, fixed = channel.bin_factors, self.parameters.fixed
            factors.sort(key=lambda each: (not self._constraint(each), fixed[each.indices].sum()))
            constraint = self._constraint(factors[0]) if factors else None
            # Samples are padded to the most in their block, so their numbers must be similar.
            magnitude = len(channel.spec["samples"]).bit_length() // 2
            alike[constraint, len(factors), magnitude].append(channel)
        return [
            (block, bool(constraint))
            for (constraint, *_), channels in alike.items()
            for block in blocks_of(channels, self.parameters)
        ]

    def _constraint(self, factors: BinFactors) -> str | None:
        """The kind of constraint on these factors, if it lets them be profiled."""
        if factors.indices[0] in self.interests:
            return None
        if self.parameters.precision[factors.indices].all():
            return "Gaussian"
        return "Poisson" if self.parameters.factor[factors.indices].all() else None

    def _index(self, name: str) -> int:
        names = self.parameters.names
        index = self.parameters.first.get(name)
        if index is None or f"{name}[1]" in names:
            scalars = [each for each in self.parameters.first if f"{each}[1]" not in names]
            nearest = get_close_matches(name, scalars, n=3, cutoff=0)
            cause = "no sample has a modifier of that name" if index is None else "it has several"
            raise InputError(
                f"the parameter of interest {name!r} is no single parameter of this workspace: "
                f"{cause}; the nearest are {nearest}"
            )
        if self.parameters.fixed[index]:
            raise InputError(f"the parameter of interest {name!r} is fixed: let it float")
        return index

    def _check(self) -> None:
        if len(self.floating) > MAX_PARAMETERS:
            raise InputError(
                f"{len(self.floating):,} free parameters, besides one staterror or shapesys factor "
                f"for each bin, are more than the limit of {MAX_PARAMETERS:,}"
            )
        for block, _ in self._blocks:
            if len(block.scalars) * len(block.bins) > MAX_DERIVATIVES:
                raise InputError(
                    f"channel {block.name!r}: bins times parameters are more than the limit of "
                    f"{MAX_DERIVATIVES:,}; split the channel"
                )
        if (counts := self.observed.counts).min() < 0:
            raise InputError(
                f"{self.observation(counts, int(counts.argmin()))}: counts cannot be negative"
            )


def _slopes(state: _State, x: np.ndarray, by: BinFactors | None = None) -> _Slopes:
    """The derivatives of the rates, or of their derivatives `by` one of the bin factors."""
    scales, yields = state.scales, state.yields
    if by is not None:
        scales = scales * by.cells / nonzero(x[by.indices])
        yields = state.terms.templates * scales
    factors = [bin_derivative(yields, x, each) for each in state.others]
    return _Slopes(state.block.derivatives(state.terms, scales), factors)


def _add(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    # Channels of one block may share a `shapefactor`, so places repeat.
    np.add.at(matrix.ravel(), (rows * len(matrix) + columns).ravel(), values.ravel())


def _is_positive(rates: np.ndarray) -> np.ndarray:
    """Larger than what a factor of zero leaves behind."""
    return rates > TINY**0.75


def _poisson(
    n: np.ndarray, rates: np.ndarray, floor: float = 0.0
) -> tuple[float, np.ndarray, np.ndarray]:
    """-ln of the probability of `n` relative to its best, and two derivatives by each rate.

    As in pyhf, the rate of a bin without events may be zero or negative. Below `floor` times
    `n`, a parabola takes over, so that a fit can find its way out of rates that are impossible.
    """
    seen = n > 0
    if floor:
        below = np.where(seen, np.minimum(rates - floor * n, 0), 0.0)
        cost, slope, bend = _poisson(n, np.where(seen, np.maximum(rates, floor * n), rates))
        return cost + below @ (slope + bend * below / 2), slope + bend * below, bend
    inverse = np.where(seen, 1 / rates, 0.0)
    ratio = n * inverse
    # Taken bin by bin, the difference stays precise for counts of any size.
    excess = np.where(seen, n * (1 / ratio - 1 + np.log(ratio)), rates)
    possible = (_is_positive(rates) | ~seen).all()
    return excess.sum() if possible else np.inf, 1 - ratio, ratio * inverse
