"""From simulated histograms and their variations to smooth templates with pyhf modifiers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hcol.stats.peak_search.shapes import Family

#: A variation may scale a yield by at most this factor, either way.
MAX_RATE_FACTOR = 5.0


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

    def sample(self, name: str, category: int, bins: np.ndarray) -> dict[str, Any]:
        """The pyhf sample of one category, in the bins selected."""
        modifiers = []
        for source, factors in self.rates.items():
            low, high = factors[:, category].tolist()
            if max(abs(low - 1), abs(high - 1)) > 1e-9:
                modifiers.append(modifier(source, "normsys", {"lo": low, "hi": high}))
        for source, curves in self.shapes.items():
            low, high = curves[:, category, bins].tolist()
            modifiers.append(modifier(source, "histosys", {"lo_data": low, "hi_data": high}))
        return {"name": name, "data": self.curves[category, bins].tolist(), "modifiers": modifiers}


def modifier(name: str, kind: str, data: Any = None) -> dict[str, Any]:
    return {"name": name, "type": kind, "data": data}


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
