"""The likelihood of a pyhf workspace, with one factor in each bin profiled in closed form."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.stats.bad_bins import repair_bins
from hcol.stats.bin_profiles import best_gaussian_factor, best_poisson_factor
from hcol.stats.parameters import Parameters
from hcol.stats.rates import (
    TINY,
    BinFactors,
    Channel,
    Modifiers,
    bin_derivative,
    scale_bins,
)
from hcol.stats.workspaces import checked_copy

#: The most parameters that the optimiser takes. Profiled factors do not count.
MAX_PARAMETERS = 5_000
#: The most of those parameters times bins in one channel.
MAX_DERIVATIVES = 100_000_000


class Data(NamedTuple):
    """The counts of each channel, and each parameter's auxiliary measurement."""

    counts: list[np.ndarray]
    auxiliary: np.ndarray


class Point(NamedTuple):
    """-ln L up to a constant, with its derivatives by the parameters `Likelihood.floating`."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    #: The Hessian less its second derivatives of the rates. It is never negative.
    curvature: np.ndarray | None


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
        self.notes = repair_bins(spec, configured, names[0])

        #: The channels as the workspace gives them, in pyhf's order, with bad bins repaired.
        self.specs = sorted(spec["channels"], key=lambda channel: channel["name"])
        self.parameters = parameters = Parameters(self.specs, configured)
        self.interests = [self._index(name) for name in names]
        self.poi = self.interests[0]
        self._modifiers = Modifiers()
        self.channels = [Channel(each, parameters, self._modifiers) for each in self.specs]
        self._modifiers.finish()
        counts = {each["name"]: each["data"] for each in spec["observations"]}
        self.observed = Data([counts[each.name] for each in self.channels], parameters.auxiliary)

        self._profiled = [self._choose_profiled(channel) for channel in self.channels]
        is_floating = ~parameters.fixed
        for factors in filter(None, self._profiled):
            is_floating[factors.indices] = False
        #: The parameters left to the optimiser.
        self.floating = np.flatnonzero(is_floating)
        # Derivatives by any other parameter go to a spare last place.
        self._place = np.where(is_floating, np.cumsum(is_floating) - 1, len(self.floating))
        self._check()

    def expected(self, x: np.ndarray) -> Data:
        """The Asimov data for these parameters."""
        response, counts = self._modifiers(x), []
        for channel in self.channels:
            templates, scales = channel.terms(response)
            rates = np.sum(templates * scale_bins(scales, x, channel.bin_factors), axis=0)
            counts.append(np.where(_is_positive(rates), rates, 0.0))
        factor = self.parameters.factor
        return Data(counts, np.where(factor > 0, x * factor, x))

    def sample(self, mean: Data, rng: np.random.Generator) -> Data:
        """A toy: every count and auxiliary measurement drawn around the Asimov data `mean`."""
        precision, auxiliary = self.parameters.precision, mean.auxiliary.copy()
        gaussian, poisson = precision > 0, self.parameters.factor > 0
        auxiliary[gaussian] = rng.normal(auxiliary[gaussian], precision[gaussian] ** -0.5)
        auxiliary[poisson] = rng.poisson(auxiliary[poisson])
        return Data([rng.poisson(rates).astype(np.float64) for rates in mean.counts], auxiliary)

    @np.errstate(all="ignore")
    def log_probability(self, toy: Data, mean: Data) -> float:
        """How likely `sample` is to draw `toy` around `mean`, up to a term in `toy` alone."""
        poisson = self.parameters.factor > 0
        counts, rates = (
            np.concatenate([*each.counts, each.auxiliary[poisson]]) for each in (toy, mean)
        )
        gaussian = self.parameters.precision @ (toy.auxiliary - mean.auxiliary) ** 2 / 2
        return -_poisson(counts, rates)[0] - gaussian

    @np.errstate(all="ignore")
    def evaluate(self, x: np.ndarray, data: Data, *, curvature: bool = False) -> Point:
        """The point at `x`, with its profiled factors replaced by their best values.

        Those are at a minimum, so they add nothing to the gradient. The value is infinite where
        the data are impossible.
        """
        x, response, size = x.copy(), self._modifiers(x), len(self.floating) + 1
        value, gradient = 0.0, np.zeros(len(x))
        matrix = np.zeros((size, size)) if curvature else None
        for channel, profiled, n in zip(self.channels, self._profiled, data.counts, strict=True):
            templates, scales = channel.terms(response)
            others = [each for each in channel.bin_factors if each is not profiled]
            scales = scale_bins(scales, x, others)
            spread: Any = 0.0
            if profiled:
                spread = self._profile(x, profiled, templates * scales, n, data.auxiliary)
                scales = scale_bins(scales, x, [profiled])
            yields = templates * scales
            cost, slope, bend = _poisson(n, yields.sum(axis=0))
            value += cost
            derivatives = channel.derivatives(response, yields, scales)
            gradient[channel.scalars] += derivatives @ slope
            diagonals = [(each.indices, bin_derivative(yields, x, each)) for each in others]
            for indices, diagonal in diagonals:
                gradient[indices] += diagonal * slope
            if matrix is not None:
                # Profiling a factor acts as an added variance of the bin's count.
                weights = bend / (1 + bend * spread)
                self._add_curvature(matrix, weights, channel.scalars, derivatives, diagonals)

        precision, factor = self.parameters.precision, self.parameters.factor
        offset = x - data.auxiliary
        value += precision @ offset**2 / 2
        gradient += precision * offset
        stiffness = precision.copy()
        if (poisson := np.flatnonzero(factor)).size:
            cost, slope, bend = _poisson(data.auxiliary[poisson], (x * factor)[poisson])
            value += cost
            gradient[poisson] += slope * factor[poisson]
            stiffness[poisson] = bend * factor[poisson] ** 2
        if matrix is not None:
            matrix = matrix[:-1, :-1] + np.diag(stiffness[self.floating])
        return Point(x, value if value < np.inf else np.inf, gradient[self.floating], matrix)

    def _profile(
        self,
        x: np.ndarray,
        factors: BinFactors,
        yields: np.ndarray,
        n: np.ndarray,
        auxiliary: np.ndarray,
    ) -> np.ndarray:
        """Put the factors' best values in `x`; return the variance that they add to each bin."""
        at, parameters = factors.indices, self.parameters
        rest, scaled = (1 - factors.samples) @ yields, factors.samples @ yields
        is_gaussian = parameters.precision[at[0]] > 0
        strength = (parameters.precision if is_gaussian else parameters.factor)[at]
        solve = best_gaussian_factor if is_gaussian else best_poisson_factor
        best = solve(n, rest, scaled, auxiliary[at], strength)
        bounded = np.clip(best, parameters.lower[at], parameters.upper[at])
        x[at] = np.where(parameters.fixed[at], x[at], bounded)
        variance = 1 / strength if is_gaussian else best**2 / np.maximum(auxiliary[at], TINY)
        return np.where(parameters.fixed[at] | (bounded != best), 0.0, scaled**2 * variance)

    def _add_curvature(
        self,
        matrix: np.ndarray,
        weights: np.ndarray,
        scalars: np.ndarray,
        derivatives: np.ndarray,
        diagonals: list[tuple[np.ndarray, np.ndarray]],
    ) -> None:
        rows, weighted = self._place[scalars][:, None], derivatives * weights
        matrix[rows, rows.T] += weighted @ derivatives.T
        for indices, diagonal in diagonals:
            columns = self._place[indices]
            matrix[rows, columns] += weighted * diagonal
            matrix[columns, rows] += weighted * diagonal
            for other_indices, other in diagonals:
                matrix[columns, self._place[other_indices]] += diagonal * weights * other

    def _choose_profiled(self, channel: Channel) -> BinFactors | None:
        """The constrained factors of this channel that have the most free parameters."""
        parameters = self.parameters
        candidates = [
            each
            for each in channel.bin_factors
            if each.indices[0] not in self.interests
            and (parameters.precision[each.indices].all() or parameters.factor[each.indices].all())
        ]
        return min(candidates, key=lambda each: parameters.fixed[each.indices].sum(), default=None)

    def _index(self, name: str) -> int:
        names = self.parameters.names
        index = self.parameters.first.get(name)
        if index is None or f"{name}[1]" in names:
            scalars = [each for each in self.parameters.first if f"{each}[1]" not in names]
            nearest = get_close_matches(name, scalars, n=3, cutoff=0)
            raise InputError(
                f"the parameter of interest {name!r} is no single parameter of this workspace; "
                f"the nearest are {nearest}"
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
        for channel, counts in zip(self.channels, self.observed.counts, strict=True):
            if len(channel.scalars) * channel.bins > MAX_DERIVATIVES:
                raise InputError(
                    f"channel {channel.name!r}: bins times parameters are more than the limit of "
                    f"{MAX_DERIVATIVES:,}; split the channel"
                )
            if counts.min() < 0:
                raise InputError(
                    f"channel {channel.name!r} observes {counts.min():g} events in bin "
                    f"{counts.argmin()}: counts cannot be negative"
                )


def _is_positive(rates: np.ndarray) -> np.ndarray:
    """Larger than what a factor of zero leaves behind."""
    return rates > TINY**0.75


def _poisson(n: np.ndarray, rates: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """-ln of the probability of `n` relative to its best, and two derivatives by each rate.

    As in pyhf, the rate of a bin without events may be zero or negative.
    """
    seen = n > 0
    inverse = np.where(seen, 1 / rates, 0.0)
    ratio = n * inverse
    # Taken bin by bin, the difference stays precise for counts of any size.
    excess = np.where(seen, n * (1 / ratio - 1 + np.log(ratio)), rates)
    possible = (_is_positive(rates) | ~seen).all()
    return excess.sum() if possible else np.inf, 1 - ratio, ratio * inverse
