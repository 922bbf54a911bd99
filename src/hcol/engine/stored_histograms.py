"""Histograms as plain values: their axes in the Unified Histogram Interface's schema, and bins."""

from itertools import product
from typing import Any

import boost_histogram as bh
import hist
import numpy as np
from boost_histogram.serialization import from_uhi, to_uhi

from hcol.errors import InputError

_CLASSES = {"Hist": hist.Hist, "NamedHist": hist.NamedHist, "Histogram": bh.Histogram}
_STORAGES = ("Int64", "AtomicInt64", "Double", "Unlimited", "Weight", "Mean", "WeightedMean")
#: How many steps of rounding an axis's ends may be from those that it was made with.
_STEPS = sorted(range(-8, 9), key=abs)


def describe_histogram(histogram: Any) -> dict[str, Any]:
    """The schema's own form of the bins loses a mean's variance, so they are kept as they lie."""
    return {
        "axes": [_describe_axis(axis) for axis in histogram.axes],
        "metadata": dict(vars(histogram)),
        "storage": histogram.storage_type.__name__,
        "cells": getattr(histogram.storage, "nelem", None),
        "bins": np.asarray(histogram.view(flow=True)),
    }


def build_histogram(kind: str, description: dict[str, Any]) -> Any:
    if "bins" not in description:
        return _CLASSES[kind](_from_first_format(description))
    name = description["storage"]
    if name not in (*_STORAGES, "MultiCell"):
        raise ValueError(f"it holds an unknown storage, {name!r}")
    storage = getattr(bh.storage, name)(*[description["cells"]] * (name == "MultiCell"))
    histogram = bh.Histogram(*map(_build_axis, description["axes"]), storage=storage)
    np.asarray(histogram.view(flow=True))[...] = description["bins"]
    vars(histogram).update(description["metadata"])
    return _CLASSES[kind](histogram)


def _describe_axis(axis: Any) -> dict[str, Any]:
    """Axes add only if they are equal to the last bit, which their edges do not always give."""
    (described,) = to_uhi(bh.Histogram(axis), keep_storage=False)["axes"]
    described["metadata"] = dict(vars(axis))
    if not isinstance(axis, bh.axis.Regular):
        return described
    ends = described
    if axis.transform is not None:
        ends = described.get("writer_info", {}).get("boost-histogram", {})
        if "transform" not in ends:
            raise InputError(f"the axis {axis!r} has a transform that a checkpoint cannot keep")
    lower, upper = ends["lower"], ends["upper"]
    for down, up in product(_STEPS, repeat=2):
        ends["lower"], ends["upper"] = (
            float(end + steps * np.spacing(abs(end))) for end, steps in ((lower, down), (upper, up))
        )
        if _build_axis(described) == axis:
            return described
    ends["lower"], ends["upper"] = lower, upper
    return described


def _build_axis(described: dict[str, Any]) -> Any:
    return from_uhi({"axes": [described], "storage": {"type": "double"}}).axes[0]


def _from_first_format(description: dict[str, Any]) -> Any:
    """hcol 0.1.0 stored the schema's bins. A mean's are its variance, not its sum of squares."""
    histogram, stored = from_uhi(description), description["storage"]
    if stored["type"] in ("mean", "weighted_mean"):
        bins: Any = np.asarray(histogram.view(flow=True))
        with np.errstate(all="ignore"):
            if stored["type"] == "mean":
                freedom = stored["counts"] - 1
            else:
                total = stored["sum_of_weights"]
                freedom = total - stored["sum_of_weights_squared"] / total
            squares = stored["variances"] * freedom
        bins[bins.dtype.names[-1]] = np.where(np.isfinite(squares), squares, 0)
    return histogram
