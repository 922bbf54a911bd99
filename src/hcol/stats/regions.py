"""An analyst's histograms as plain arrays, by region, process and variation."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError

NOMINAL = "nominal"
_DOWN_OF = {"up": ("down", "dn"), "plus": ("minus",)}


class Binning(NamedTuple):
    """What a workspace does not hold about a region's bins, and a plot needs.

    Attributes:
        edges: The edges of the bins.
        label: The observable's name, with its unit.
    """

    edges: np.ndarray
    label: str


class Region(NamedTuple):
    binning: Binning
    #: By process and variation. One that is empty, outside the bins too, is not among them.
    values: dict[tuple[str, str], np.ndarray]
    #: Of each process's nominal values. None if the histogram has not kept them.
    variances: dict[str, np.ndarray] | None
    processes: list[str]
    variations: list[str]


def read_regions(histograms: Any, rebin: Any, flow: bool) -> dict[str, Region]:
    if "region" in _axis_names(histograms):
        axis = _axis_names(histograms).index("region")
        labels = enumerate(histograms.axes[axis])
        histograms = {str(label): histograms[{axis: index}] for index, label in labels}
    if not isinstance(histograms, Mapping) or not histograms:
        raise InputError(
            "histograms must be a dict with a histogram for each region, as in "
            '{"signal region": histogram}, or one histogram with an axis named "region"'
        )
    if not isinstance(rebin, Mapping):
        rebin = dict.fromkeys(histograms, rebin)
    if unknown := [name for name in rebin if name not in histograms]:
        raise InputError(f"rebin names {unknown}, but the regions are {list(histograms)}")
    regions = {}
    for name, histogram in histograms.items():
        try:
            regions[str(name)] = _read_region(histogram, rebin.get(name), flow)
        except InputError as error:
            raise InputError(f"region {name!r}: {error}") from None
    return regions


def _axis_names(histogram: Any) -> list[str]:
    return [getattr(axis, "name", "") for axis in getattr(histogram, "axes", ())]


def _read_region(histogram: Any, rebin: Any, flow: bool) -> Region:
    names = _axis_names(histogram)
    labelled = [names.index(name) for name in ("process", "variation") if name in names]
    if "process" not in names or len(names) != len(labelled) + 1:
        found = f"the axes {names}" if names else f"a {type(histogram).__name__}"
        raise InputError(
            f"a hist.Hist with the axes 'process', 'variation' and one observable is needed, not "
            f"{found}: project onto those, or choose one value of any other"
        )
    if histogram.kind != "COUNT":
        raise InputError("the histogram holds means: fill one with hist.storage.Weight()")
    (place,) = set(range(len(names))) - set(labelled)
    observable = histogram.axes[place]
    processes, variations, *_ = [*(list(map(str, histogram.axes[k])) for k in labelled), [NOMINAL]]
    if NOMINAL not in variations:
        raise InputError(f"the variation axis has no {NOMINAL!r}, only {variations}")
    edges = np.asarray(observable.edges, float)
    kept = _kept_edges(edges, rebin)

    def arranged(contents: np.ndarray) -> np.ndarray:
        """By process, variation and bin, with one flow bin at each end."""
        contents = np.asarray(contents, float).transpose(*labelled, place)
        contents = contents if len(labelled) == 2 else contents[:, None]
        if contents[len(processes) :].any() or contents[:, len(variations) :].any():
            raise InputError(
                "it was filled with a process or a variation that its axis does not list: "
                "make the axis with growth=True"
            )
        ends = int(not observable.traits.underflow), int(not observable.traits.overflow)
        return np.pad(contents[: len(processes), : len(variations)], [(0, 0), (0, 0), ends])

    def binned(contents: np.ndarray) -> np.ndarray:
        if not flow:
            return np.add.reduceat(contents[..., : kept[-1] + 1], kept[:-1] + 1, axis=-1)
        return np.add.reduceat(contents, np.r_[0, kept[1:-1] + 1], axis=-1)

    whole, variances = arranged(histogram.values(flow=True)), histogram.variances(flow=True)
    values = binned(whole)
    # Scaling the view of a plain histogram leaves it claiming that its contents are counts.
    if histogram.view().dtype.names is None and (whole % 1).any():
        variances = None
    if variances is not None:
        variances = binned(arranged(variances)[:, variations.index(NOMINAL)])
        if not (np.isfinite(variances) & (variances >= 0)).all():
            raise InputError("a bin's variance is negative or not finite: check the weights")
        variances = dict(zip(processes, variances, strict=True))
    for row, column, _ in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(
            f"{processes[row]!r} has a bin that is not finite in {variations[column]!r}: "
            "check its weights"
        )
    filled = np.argwhere(whole.any(axis=2))
    return Region(
        Binning(edges[kept], getattr(observable, "label", "")),
        {(processes[row], variations[column]): values[row, column] for row, column in filled},
        variances,
        processes,
        variations,
    )


def _kept_edges(edges: np.ndarray, rebin: Any) -> np.ndarray:
    """The indices of the edges that are left."""
    if rebin is None or (isinstance(rebin, int | np.integer) and rebin > 0):
        return np.r_[np.arange(0, len(edges) - 1, rebin or 1), len(edges) - 1]
    wanted = np.asarray(rebin)
    if wanted.ndim != 1 or wanted.dtype.kind not in "iuf" or len(wanted) < 2:
        raise InputError(f"rebin is a number of bins to join, or a list of edges, not {rebin!r}")
    kept = ((edges[1:] + edges[:-1]) / 2).searchsorted(wanted)
    kept[wanted == np.inf] = len(edges) - 1
    tolerance = 1e-6 * np.nan_to_num(np.diff(edges).min(), posinf=0)
    for index in np.flatnonzero(~np.isclose(edges[kept], wanted, rtol=1e-9, atol=tolerance)):
        raise InputError(
            f"rebin: {wanted[index]:g} is not an edge of the histogram; the nearest is "
            f"{edges[kept[index]]:g}"
        )
    if (np.diff(kept) <= 0).any():
        raise InputError("rebin: the edges must rise")
    return kept


def pair_variations(labels: Collection[str]) -> dict[str, list[str | None]]:
    """The labels of the down and the up side of each variation, by its name.

    Two labels that differ only in "up" and "down" or "dn", or in "plus" and "minus", are a pair,
    in capitals too. Any other is one side alone.

    >>> pair_variations(["jes_up", "jes_down", "pileupUp", "herwig"])
    {'jes': ['jes_down', 'jes_up'], 'pileup': [None, 'pileupUp'], 'herwig': [None, 'herwig']}
    """
    paired = {}
    for label in labels:
        for found in re.finditer("|".join(_DOWN_OF), label, re.IGNORECASE | re.ASCII):
            before, after = label[: found.start()], label[found.end() :]
            words = _DOWN_OF[found[0].lower()]
            others = (
                before + case(w) + after for w in words for case in (str, str.title, str.upper)
            )
            if other := next((each for each in others if each in labels), None):
                name = "_".join(filter(None, [before.rstrip("_ "), after.lstrip("_ ")]))
                paired[label], paired[other] = (name or label, 1), (name or label, 0)
    sides: dict[str, list[str | None]] = {}
    for label in labels:
        if label == NOMINAL:
            continue
        alone = re.fullmatch(r"(.+?)(?:_up|_?Up|_UP|(_down|_?Down|_DOWN))", label)
        name, side = paired.get(label) or ((alone[1], int(not alone[2])) if alone else (label, 1))
        if (taken := sides.setdefault(name, [None, None])[side]) is not None:
            raise InputError(f"the variations {taken!r} and {label!r} mean the same: rename one")
        sides[name][side] = label
    return sides
