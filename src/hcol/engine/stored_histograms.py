"""Histograms as plain values, in the Unified Histogram Interface's schema."""

from typing import Any

import boost_histogram as bh
import hist
import numpy as np
from boost_histogram.serialization import from_uhi, to_uhi

_CLASSES = {"Hist": hist.Hist, "NamedHist": hist.NamedHist, "Histogram": bh.Histogram}


def describe_histogram(histogram: Any) -> dict[str, Any]:
    description = to_uhi(histogram)
    storage = description["storage"]
    description["storage"] = {k: v if k == "type" else np.asarray(v) for k, v in storage.items()}
    return description


def build_histogram(kind: str, description: dict[str, Any]) -> Any:
    return _CLASSES[kind](from_uhi(description))
