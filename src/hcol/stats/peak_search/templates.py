"""From simulated histograms and their variations to smooth templates with pyhf modifiers.

The shapes follow the events no further than those can tell. `model` makes workspaces of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri

#: A part of a sample gets a shape of its own if chance would differ so much this rarely.
OWN_SHAPE_P_VALUE = 0.01
#: A variation changes a shape if the change is this many times its simulation noise.
VARIATION_THRESHOLD = 3.5
#: A variation may scale a yield by at most this factor, either way.
MAX_RATE_FACTOR = 5.0


@dataclass(frozen=True)
class Family:
    """Shapes over fixed bins, with parameters scaled so that a change of 1 is a large one."""

    log_density: Callable[[np.ndarray], np.ndarray]
    start: np.ndarray
    bounds: list[tuple[float, float]]
    #: How many of the leading parameters a category or a variation may change.
    adjustable: int

    def log_shape(self, parameters: np.ndarray) -> np.ndarray:
        logs = self.log_density(parameters)
        logs = logs - logs.max()
        return logs - np.log(np.exp(logs).sum())

    def shape(self, parameters: np.ndarray) -> np.ndarray:
        """The fraction of events in each bin."""
        return np.exp(self.log_shape(parameters))

    def fit(
        self, values: np.ndarray, variances: np.ndarray, start: np.ndarray, free: int | None = None
    ) -> np.ndarray:
        """Maximise the likelihood of a weighted histogram over the first `free` parameters.

        A unit Gaussian around `start` decides whatever a handful of events cannot.
        """
        free = free or len(start)
        events = _effective_events(values, variances)
        fractions = values / values.sum()

        def cost(leading: np.ndarray) -> float:
            prior = np.sum((leading - start[:free]) ** 2) / 2
            return prior / events - fractions @ self.log_shape(np.r_[leading, start[free:]])

        best = minimize(
            cost,
            start[:free],
            method="L-BFGS-B",
            bounds=self.bounds[:free],
            options={"ftol": 1e-12, "gtol": 1e-6},
        )
        return np.r_[best.x, start[free:]]

    def refine(
        self, values: np.ndarray, variances: np.ndarray, parent: np.ndarray, free: int | None = None
    ) -> np.ndarray:
        """The histogram's own parameters if it clearly differs from `parent`, or else those."""
        events = _effective_events(values, variances)
        if events < len(parent):
            return parent
        fitted = self.fit(values, variances, parent, free)
        gain = (
            2 * events * values @ (self.log_shape(fitted) - self.log_shape(parent)) / values.sum()
        )
        return fitted if gain > chdtri(free or len(parent), OWN_SHAPE_P_VALUE) else parent

    def changes(
        self, nominal: np.ndarray, variances: np.ndarray, varied: np.ndarray, parent: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """How far a variation moves the parameters, and whether that stands out of the noise.

        The two histograms share most events, so the noise of their difference is not that of
        either. It is measured: the scatter of the difference around the smooth one.
        """
        difference = varied / varied.sum() - nominal / nominal.sum()
        if np.abs(difference).sum() < 1e-6:
            return np.zeros(len(parent)), False
        before = self.fit(nominal, variances, parent, self.adjustable)
        after = self.fit(nominal + difference * nominal.sum(), variances, parent, self.adjustable)
        scatter = difference - (self.shape(after) - self.shape(before))
        direction = self.log_shape(after) - self.log_shape(before)
        direction -= direction @ self.shape(before)
        noise = np.linalg.norm(direction * scatter)
        return after - before, bool(direction @ difference > VARIATION_THRESHOLD * noise)


def _effective_events(values: np.ndarray, variances: np.ndarray) -> float:
    """(Σw)² / Σw². A histogram without variances is taken as exact."""
    total = values.sum()
    return total**2 / max(variances.sum(), 1e-12 * total**2) if total > 0 else 0.0


def log_crystal_ball(
    t: np.ndarray, low: float, high: float, low_power: float, high_power: float
) -> np.ndarray:
    """The logarithm of a unit Gaussian in `t` that turns into power laws at -`low` and `high`.

    Beyond a joint a, with power n, the density is exp(-a²/2) (1 + a (|t| - a) / n)^-n.

    >>> log_crystal_ball(np.array([0.0, 1.0]), 1.5, 1.5, 3, 3).tolist()
    [-0.0, -0.5]
    """
    joint, power = np.where(t < 0, low, high), np.where(t < 0, low_power, high_power)
    core = np.minimum(np.abs(t), joint)
    return -(core**2) / 2 - power * np.log1p(joint * (np.abs(t) - core) / power)


def locate_peak(edges: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The median, and half the range of the central 68% (at least half a bin)."""
    below = np.maximum.accumulate(np.r_[0.0, np.cumsum(values)])
    low, median, high = np.interp(np.array([0.1587, 0.5, 0.8413]) * below[-1], below, edges)
    return median, max(high - low, edges[1] - edges[0]) / 2


def peak_family(edges: np.ndarray, values: np.ndarray) -> Family:
    """Double-sided Crystal Balls around the peak of `values`; position and width are adjustable."""
    position, width = locate_peak(edges, values)
    offsets = ((edges[1:] + edges[:-1]) / 2 - position) / width

    def log_density(parameters: np.ndarray) -> np.ndarray:
        scale, *tails = np.exp(parameters[1:])
        return log_crystal_ball((offsets - parameters[0]) / scale, *tails)

    joint, power = (np.log(0.3), np.log(5)), (0.0, np.log(100))
    bounds = [(-5.0, 5.0), (-2.0, 2.0), joint, joint, power, power]
    return Family(log_density, np.r_[0, 0, np.log([1.5, 1.5, 4, 4])], bounds, adjustable=2)


def falling_family(bins: int, terms: int) -> Family:
    """exp(a x + b ln(x + ½) + c x² + ...), with x from 0 to 1 across the bins.

    That holds exponentials, and comes close to power laws and to the tail of a lower resonance.
    """
    x = (np.arange(bins) + 0.5) / bins
    columns = [np.ones(bins), x, np.log(x + 0.5), *(x**power for power in range(2, terms))]
    basis = np.linalg.qr(np.stack(columns[: terms + 1], axis=1)).Q[:, 1:] * np.sqrt(bins)
    terms = basis.shape[1]
    return Family(basis.__matmul__, np.zeros(terms), [(-10.0, 10.0)] * terms, adjustable=terms)


@dataclass(frozen=True)
class Simulated:
    """One process. Arrays are yields by category and bin; variations are (down, up)."""

    values: np.ndarray
    variances: np.ndarray
    variations: Mapping[str, tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Template:
    """One smooth process. Each uncertainty is (down, up) × category, and × bin for a shape."""

    curves: np.ndarray
    rates: dict[str, np.ndarray] = field(default_factory=dict)
    shapes: dict[str, np.ndarray] = field(default_factory=dict)

    def samples(self, name: str, category: int, bins: np.ndarray, *free: str) -> list[Any]:
        """The pyhf sample of one category, unless it is empty, scaled by the `free` factors."""
        if not self.curves[category].any():
            return []
        modifiers: list[tuple[str, str, Any]] = []
        for source, factors in self.rates.items():
            low, high = factors[:, category].tolist()
            if max(abs(low - 1), abs(high - 1)) > 1e-9:
                modifiers.append((source, "normsys", {"lo": low, "hi": high}))
        for source, curves in self.shapes.items():
            low, high = curves[:, category, bins].tolist()
            modifiers.append((source, "histosys", {"lo_data": low, "hi_data": high}))
        modifiers += [(factor, "normfactor", None) for factor in free]
        listed = [{"name": source, "type": kind, "data": data} for source, kind, data in modifiers]
        return [{"name": name, "data": self.curves[category, bins].tolist(), "modifiers": listed}]


def smooth_processes(
    family: Family, processes: Mapping[str, Simulated], notes: list[str]
) -> tuple[dict[str, Template], np.ndarray]:
    """A template for each process, and the shape of them all together.

    A process takes that common shape, and a category its process's, unless it has the events to
    show a difference. Rules that had to be applied are appended to `notes`.
    """
    values = np.sum([each.values for each in processes.values()], axis=(0, 1))
    variances = np.sum([each.variances for each in processes.values()], axis=(0, 1))
    common = family.fit(values, variances, family.start)
    templates = {
        name: _smooth(family, common, name, process, notes) for name, process in processes.items()
    }
    return templates, family.shape(common)


def _smooth(
    family: Family, common: np.ndarray, name: str, process: Simulated, notes: list[str]
) -> Template:
    yields = process.values.sum(axis=1)
    if (yields < 0).any():
        notes.append(f"{name}: floored {np.sum(yields < 0)} negative category yields at zero")
    yields = np.maximum(yields, 0)
    if not yields.any():
        notes.append(f"{name}: no simulated events, so it is left out")
        return Template(np.zeros_like(process.values))

    values, variances = process.values.sum(axis=0), process.variances.sum(axis=0)
    overall = family.refine(values, variances, common)
    by_category = [
        family.refine(*histogram, overall, family.adjustable)
        for histogram in zip(process.values, process.variances, strict=True)
    ]

    def curves(shift: np.ndarray | float) -> np.ndarray:
        return yields[:, None] * [family.shape(parameters + shift) for parameters in by_category]

    template = Template(curves(0.0))
    for source, sides in process.variations.items():
        factors = np.ones((2, len(yields)))
        np.divide(np.sum(sides, axis=2), yields, out=factors, where=yields > 0)
        template.rates[source] = np.clip(factors, 1 / MAX_RATE_FACTOR, MAX_RATE_FACTOR)
        if (template.rates[source] != factors).any():
            notes.append(f"{name}: capped the effect of {source} at a factor {MAX_RATE_FACTOR:g}")
        # Events that only change category cancel in the sum, and their noise with them.
        varied = np.sum(sides, axis=1)
        if min(values.sum(), *varied.sum(axis=1)) <= 0:
            continue
        shifts, clear = zip(
            *(family.changes(values, variances, side, overall) for side in varied), strict=True
        )
        if any(clear):
            template.shapes[source] = np.array([curves(shift) for shift in shifts])
        elif np.any(shifts):
            notes.append(f"{name}: {source} changes rates only; its shape is within the noise")
    return template
