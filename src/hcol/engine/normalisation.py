"""Scaling simulated events to a cross section and a luminosity."""

import math
from collections.abc import Mapping
from typing import Any, Literal

from hcol.errors import InputError

__all__ = ["FB_PER_PB", "scale_factor"]

#: Femtobarns in a picobarn.
FB_PER_PB = 1e3


def scale_factor(
    dataset_summary: Mapping[str, Any],
    *,
    name: str,
    cross_section_pb: float,
    luminosity_fb: float,
    source: Literal["auto", "events", "runs"] = "auto",
) -> float:
    """σ·L / Σw, which turns a raw event weight into a yield. Σw is the sum of weights before cuts.

    Args:
        dataset_summary: One of the `datasets` in a skim's summary.
        name: The sample's name, for the error messages.
        cross_section_pb: σ times any branching ratios, in pb.
        luminosity_fb: The integrated luminosity L, in fb⁻¹.
        source: Whether Σw is over the `events` read, or as the files' `runs` trees state it. `auto`
            takes the events, and refuses if the `Runs` trees count others.

    Returns:
        The expected events that a raw weight of 1 stands for.

    >>> summary = {"events_read": 5, "sum_weights": 7.0}
    >>> scale_factor(summary, name="signal", cross_section_pb=0.035, luminosity_fb=2.0)
    10.0
    """
    setting = f"samples.{name}.sum_weights"
    if source not in ("auto", "events", "runs"):
        raise InputError(f"{setting} is {source!r}: use 'auto', 'events' or 'runs'")
    read = dataset_summary.get("events_before_cuts") or dataset_summary["events_read"]
    generated = dataset_summary.get("runs_event_count")
    if dataset_summary.get("is_partial") and source == "runs":
        raise InputError(
            f"only some events of the sample {name!r} were read, so its Runs trees would count too "
            f"many: read all of it, or set {setting} to 'events'"
        )
    if source == "auto" and generated not in (None, read):
        raise InputError(
            f"sample {name!r} has {read:,} events, but its Runs trees count {generated:,}: set "
            f"{setting} to 'runs' if events were cut away before (a skim), or to 'events' if "
            "the files are an unbiased fragment of the sample"
        )
    total = dataset_summary.get("runs_sum_weights" if source == "runs" else "sum_weights")
    if total is None and source == "runs":
        raise InputError(
            f"{setting} is 'runs', but not every file of that sample has a Runs tree with "
            "genEventSumw: set it to 'events'"
        )
    if total is None or not 0 < total < math.inf:
        raise InputError(f"sample {name!r} cannot be normalised: its sum of weights is {total}")
    return cross_section_pb * (FB_PER_PB * luminosity_fb) / total
