"""Histograms as plain values, in the Unified Histogram Interface's schema."""

from typing import Any

import boost_histogram as bh
import hist
import numpy as np
from boost_histogram.serialization import from_uhi, to_uhi

from hcol.errors import InputError

_CLASSES = {"Hist": hist.Hist, "NamedHist": hist.NamedHist, "Histogram": bh.Histogram}


def describe_histogram(histogram: Any) -> dict[str, Any]:
    description = to_uhi(histogram)
    # The schema drops this, and a weighted fill would come back with Poisson errors.
    description["metadata"]["_variance_known"] = histogram.__dict__.get("_variance_known", True)
    for axis, described in zip(histogram.axes, description["axes"], strict=True):
        known = described.get("writer_info", {}).get("boost-histogram", {})
        if getattr(axis, "transform", None) is not None and "transform" not in known:
            raise InputError(f"the axis {axis!r} has a transform that a checkpoint cannot keep")
    storage = description["storage"]
    description["storage"] = {k: v if k == "type" else np.asarray(v) for k, v in storage.items()}
    return description


def build_histogram(kind: str, description: dict[str, Any]) -> Any:
    return _CLASSES[kind](from_uhi(description))
