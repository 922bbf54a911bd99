"""The rule for bins in which too few simulated events left no positive background."""

import math
from typing import Any, NamedTuple

import numpy as np


class Repairs(NamedTuple):
    notes: list[str]
    #: For each channel that had bins merged, the first of the old bins in each new one.
    starts: dict[str, np.ndarray]


def merged_starts(background: np.ndarray, occupied: np.ndarray) -> np.ndarray:
    """The first bin of each group, once every bad bin has joined enough of its neighbours.

    A bin is bad if its background is negative, or is zero although the bin is `occupied`. It takes
    in the bins after it, or at the end those before it, until their background is positive.

    >>> merged_starts(np.array([5, -1, 3, 0, 2, 0]), np.array([1, 1, 1, 0, 1, 1]) > 0).tolist()
    [0, 1, 3, 4]
    """
    is_start = np.ones(len(background), dtype=bool)
    for start in np.flatnonzero((background < 0) | ((background == 0) & occupied)):
        if not is_start[start]:
            continue
        stop, total = start + 1, background[start]
        while total <= 0 and stop < len(background):
            total += background[stop]
            stop += 1
        while start > 0 and (total <= 0 or not is_start[start]):
            start -= 1
            total += background[start]
        is_start[start + 1 : stop] = False
    return np.flatnonzero(is_start)


def repair_bins(workspace: dict[str, Any], configured: dict[str, Any], poi: str) -> Repairs:
    """Merge or floor, in place, the bad bins of a checked workspace, and say what was done.

    `configured` holds the measurement's settings by parameter name.
    """
    observations = {each["name"]: each for each in workspace["observations"]}
    notes, merged = [], {}
    for channel in workspace["channels"]:
        samples, observation = channel["samples"], observations[channel["name"]]
        scales = [_scale_without_signal(sample, configured, poi) for sample in samples]
        nominal = np.array([sample["data"] for sample in samples])
        background = np.dot(scales, nominal)
        if background.min() > 0:
            continue
        if background.sum() > 0 and not _is_tied_to_its_bins(samples, configured):
            starts = merged_starts(background, occupied=observation["data"] != 0)
            if len(starts) < len(background):
                _merge(samples, observation, starts)
                merged[channel["name"]] = starts
                stops = np.r_[starts[1:], len(background)]
                groups = [f"{a}-{b - 1}" for a, b in zip(starts, stops, strict=True) if b > a + 1]
                notes.append(
                    f"channel {channel['name']!r}: merged bins {_some(groups)}, "
                    "to make their background positive"
                )
        elif (negative := np.flatnonzero(background < 0)).size:
            # A sum of signed weights that came out at -b is uncertain by at least about b.
            for index in negative:
                lowest = (nominal[:, index] * scales).argmin()
                for template in _templates(samples[lowest]):
                    template[index] -= 2 * background[index] / scales[lowest]
            observation["data"][negative] = np.maximum(observation["data"][negative], 0)
            notes.append(
                f"channel {channel['name']!r}: floored the negative background of bins "
                f"{_some(list(map(str, negative)))} at its absolute value"
            )
    return Repairs(notes, merged)


def _scale_without_signal(sample: dict[str, Any], configured: dict[str, Any], poi: str) -> float:
    factors = {each["name"] for each in sample["modifiers"] if each["type"] == "normfactor"}
    starts = [configured.get(name, {}).get("inits", [1.0])[0] for name in factors]
    return 0.0 if poi in factors else math.prod(starts, start=1.0)


def _is_tied_to_its_bins(samples: list[dict[str, Any]], configured: dict[str, Any]) -> bool:
    """Whether another channel, or the measurement, may count on this channel's number of bins."""
    return any(
        modifier["type"] == "shapefactor"
        or (
            modifier["type"] in ("staterror", "shapesys")
            and configured.get(modifier["name"], {}).keys() - {"name", "fixed"}
        )
        for sample in samples
        for modifier in sample["modifiers"]
    )


def _templates(sample: dict[str, Any]) -> list[np.ndarray]:
    shapes = [each["data"] for each in sample["modifiers"] if each["type"] == "histosys"]
    return [sample["data"], *(side for shape in shapes for side in shape.values())]


def _merge(samples: list[dict[str, Any]], observation: dict[str, Any], starts: np.ndarray) -> None:
    for holder in [observation, *samples]:
        holder["data"] = np.add.reduceat(holder["data"], starts)
    for modifier in (each for sample in samples for each in sample["modifiers"]):
        data = modifier["data"]
        if modifier["type"] == "histosys":
            modifier["data"] = {side: np.add.reduceat(data[side], starts) for side in data}
        elif modifier["type"] in ("staterror", "shapesys"):
            modifier["data"] = np.sqrt(np.add.reduceat(data**2, starts))


def _some(items: list[str]) -> str:
    return ", ".join(items[:8]) + (f" and {len(items) - 8} more" if len(items) > 8 else "")
