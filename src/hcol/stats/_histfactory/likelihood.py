"""The likelihood of a pyhf workspace, with one factor in each bin profiled in closed form."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import kl_div

from hcol.errors import InputError
from hcol.stats._histfactory import rates
from hcol.stats._histfactory.bad_bins import repair_bins
from hcol.stats._histfactory.formulas import LEAST_RATE
from hcol.stats._histfactory.model import BIN, SCALAR, lay_out
from hcol.stats._histfactory.parameters import Parameters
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

    @classmethod
    def of(
        cls, x: np.ndarray, value: float, gradient: Any, matrix: Any, negative: float
    ) -> "Point":
        """From the result of `rates.evaluate`."""
        return cls(x, value, gradient[:-1], matrix[:-1, :-1], negative)

    @property
    def merit(self) -> float:
        """What minima are ranked by: negative expectations earn nothing."""
        return self.value + self.negative


class Channel(NamedTuple):
    spec: dict[str, Any]
    #: The places of its bins among those of all channels.
    bins: slice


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
        #: `floating` are the parameters left to the optimiser. Those that belong to a `normsys` or
        #: `histosys` can bend the rates, and are `interpolating`.
        self.model, self.floating, self.interpolating = lay_out(specs, parameters, self.interests)
        self.place = self.model.places
        edges = self.model.channels[:, BIN].tolist()
        #: In pyhf's order, with bad bins repaired.
        self.channels = [Channel(each, slice(*edges[k : k + 2])) for k, each in enumerate(specs)]
        self._check()

    @cached_property
    def prior_errors(self) -> np.ndarray:
        """Each parameter's standard deviation before the fit; zero if it has no constraint."""
        strength = self.parameters.precision + self.parameters.factor
        return np.where(strength > 0, strength, np.inf) ** -0.5

    @cached_property
    def is_constrained(self) -> np.ndarray:
        """Whether each parameter has a constraint, and is not fixed."""
        return (self.parameters.precision + self.parameters.factor > 0) & ~self.parameters.fixed

    def nominal(self, mu: float | None = None) -> np.ndarray:
        """The inits, but with each free parameter that has a constraint at the centre of that."""
        parameters = self.parameters
        centres = parameters.auxiliary / np.where(parameters.factor > 0, parameters.factor, 1)
        centres = centres.clip(parameters.lower, parameters.upper)
        x = np.where(self.is_constrained, centres, parameters.start)
        if mu is not None:
            x[self.poi] = mu
        return x

    def expected(self, x: np.ndarray) -> Data:
        """The Asimov data for these parameters."""
        counts, factor = rates.yields(self.model, x, *self.observed, 1.0)[0], self.parameters.factor
        return Data(np.where(counts > LEAST_RATE, counts, 0.0), np.where(factor > 0, x * factor, x))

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

    def log_probability(self, toy: Data, mean: Data) -> float:
        """How likely `sample` is to draw `toy` around `mean`, up to a term in `toy` alone."""
        poisson = self.parameters.factor > 0
        counts, means = (
            np.concatenate([each.counts, each.auxiliary[poisson]]) for each in (toy, mean)
        )
        gaussian = self.parameters.precision @ (toy.auxiliary - mean.auxiliary) ** 2 / 2
        return -kl_div(counts, means).sum() - gaussian

    def evaluate(self, x: np.ndarray, data: Data, floor: float = 0.0) -> Point:
        """The point at `x`, with its profiled factors replaced by their best values.

        Those are at a minimum, so they add nothing to the gradient. The value is infinite where
        the data are impossible, unless a `floor` is given: see `formulas.poisson`.
        """
        return Point.of(*rates.evaluate(self.model, x, *data, float(floor)))

    def hessian(self, point: Point, data: Data) -> np.ndarray:
        """The exact second derivatives: `point.curvature`, and what the rates' own add to it."""
        # Padded like the compiled descent's own, so that both use one compiled version.
        padded = np.zeros((len(self.floating) + 1,) * 2)
        padded[:-1, :-1] = point.curvature
        return rates.hessian(self.model, point.x, *data, padded)[:-1, :-1]

    def least_rise(self, point: Point, data: Data, base: np.ndarray | None = None) -> np.ndarray:
        """A lower bound on how -ln L rises as one of `interpolating` (columns) moves to `SWEEP`.

        The other parameters stay at `point`, or go to `base`. -ln L is convex in the rates, so it
        lies above its tangent in them: the bound is the change of that tangent and of the
        constraints. Where parameters shift the rates independently, their bounds add up, so a
        minimum with none below zero is the lowest.
        """
        x = point.x.copy()
        return rates.sweep(self.model, x, x if base is None else base, *data, self.interpolating)

    def observation(self, counts: np.ndarray, place: int) -> str:
        """What one of all the bins holds, for a message."""
        channel = next(each for each in self.channels if place < each.bins.stop)
        name, index = channel.spec["name"], place - channel.bins.start
        return f"channel {name!r} observes {counts[place]:g} events in bin {index}"

    def _index(self, name: str) -> int:
        sizes, index = self.parameters.sizes, self.parameters.first.get(name)
        if index is None or sizes[name] > 1:
            scalars = [each for each in sizes if sizes[each] == 1]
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
        scalars = self.model.channels[:, SCALAR].tolist()
        for k, (spec, bins) in enumerate(self.channels):
            if (scalars[k + 1] - scalars[k]) * (bins.stop - bins.start) > MAX_DERIVATIVES:
                raise InputError(
                    f"channel {spec['name']!r}: bins times parameters are more than the limit of "
                    f"{MAX_DERIVATIVES:,}; split the channel"
                )
        if (counts := self.observed.counts).min() < 0:
            raise InputError(
                f"{self.observation(counts, int(counts.argmin()))}: counts cannot be negative"
            )
