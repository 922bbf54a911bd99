"""A binned search for a peak on a falling background, in categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple

import hist
import numpy as np

from hcol.errors import InputError
from hcol.stats.peak_search.settings import PeakSettings
from hcol.stats.peak_search.templates import (
    Simulated,
    Template,
    falling_family,
    locate_peak,
    peak_family,
    smooth_processes,
)
from hcol.stats.printing import short_repr

AXES = ("process", "variation", "category", "mass")
POI = "mu"
#: Begins the name of each sample and factor of the floating background.
FLOATING = "floating_"


class Workspaces(NamedTuple):
    """The two models of a peak search, as plain pyhf workspaces.

    Attributes:
        known: The background's shape is known.
        floating: The background's shape and size are fitted.
    """

    known: dict[str, Any]
    floating: dict[str, Any]


class Spurious(NamedTuple):
    """The signal that the floating model finds in simulated background alone.

    Attributes:
        signal: In units of its uncertainty.
        noise: The spread of `signal` that the finite simulated sample causes by itself.
        mu: The same signal, as a strength.
    """

    signal: float
    noise: float
    mu: float


@dataclass(frozen=True)
class PeakModel:
    signals: Mapping[str, Template]
    backgrounds: Mapping[str, Template]
    #: The fraction of all background in each bin.
    shared_shape: np.ndarray
    basis_shapes: int
    #: The name of each channel, by its row in the templates.
    channels: Mapping[int, str]

    @property
    def signal(self) -> np.ndarray:
        return np.sum([template.curves for template in self.signals.values()], axis=0)

    @property
    def background(self) -> np.ndarray:
        return np.sum([template.curves for template in self.backgrounds.values()], axis=0)

    @property
    def basis(self) -> np.ndarray:
        """Shape × category × bin: the shared shape times each Bernstein polynomial.

        They are positive and add up to the shared shape, so factors of 1 give the simulation.
        """
        degree, bins = self.basis_shapes - 1, len(self.shared_shape)
        x = (np.arange(bins) + 0.5) / bins
        parts = np.array(
            [comb(degree, k) * x**k * (1 - x) ** (degree - k) for k in range(degree + 1)]
        )
        return (parts * self.shared_shape)[:, None] * self.background.sum(axis=1)[:, None]

    def expected(self) -> Workspaces:
        """Each model with its own Asimov data, for μ = 1."""
        bins = np.ones(len(self.shared_shape), dtype=bool)
        return Workspaces(
            self._workspace(self.signal + self.background, bins, floats=False),
            self._workspace(self.signal + self.basis.sum(axis=0), bins, floats=True),
        )

    def observed(self, counts: np.ndarray) -> Workspaces:
        """Each model with these counts, less the bins in which they are NaN."""
        bins = ~np.isnan(counts).any(axis=0)
        return Workspaces(*(self._workspace(counts, bins, floats=each) for each in (False, True)))

    def spurious(self, simulated: np.ndarray, variances: np.ndarray) -> Spurious:
        """Fit the floating model to the simulated background as it is, bin by bin.

        The fit is linearised around the shared shape. It is then a weighted sum of the bins, so
        its noise is exact, and sparse or negative bins do it no harm.
        """
        rows = list(self.channels)
        basis = self.basis[:, rows]
        smooth = basis.sum(axis=0)
        sizes = np.eye(len(rows))[1:, :, None] * smooth
        errors = np.sqrt(smooth.ravel())
        absorbed = (np.concatenate([basis, sizes]).reshape(-1, smooth.size) / errors).T
        signal = self.signal[rows].ravel() / errors
        distinct = signal - absorbed @ np.linalg.lstsq(absorbed, signal)[0]
        mu_error = 1 / np.linalg.norm(distinct)
        weights = distinct * mu_error / errors
        found = float(weights @ (simulated[rows] - smooth).ravel())
        noise = float(np.sqrt(weights**2 @ variances[rows].ravel()))
        return Spurious(found, noise, float(found * mu_error))

    def _workspace(self, counts: np.ndarray, bins: np.ndarray, *, floats: bool) -> dict[str, Any]:
        """If the background `floats`, it has a factor for each shape and for each channel."""
        shapes = {f"{FLOATING}shape_{k}": Template(part) for k, part in enumerate(self.basis)}
        parameters = [_factor(name) for name in shapes if floats]
        channels, observations = list[Any](), []
        for row, channel in self.channels.items():
            samples, size = [], f"{FLOATING}size_{channel}"
            for name, template in self.signals.items():
                samples += template.samples(name, row, bins, POI)
            for name, template in (shapes if floats else self.backgrounds).items():
                samples += template.samples(name, row, bins, *([name, size] if floats else []))
            if floats:
                parameters.append(_factor(size) | {"fixed": not channels})
            channels.append({"name": channel, "samples": samples})
            observations.append({"name": channel, "data": counts[row, bins].tolist()})
        # Far beyond any fluctuation, and below zero too, or toys would be biased.
        used = np.ix_(np.array([*self.channels]), bins)
        sensitivity = np.linalg.norm(self.signal[used] / np.sqrt(self.background[used]))
        reach = float(np.ceil(10 + 30 / sensitivity))
        parameters = [{"name": POI, "bounds": [[-reach, reach]]}, *parameters]
        return {
            "version": "1.0.0",
            "channels": channels,
            "observations": observations,
            "measurements": [{"name": "peak", "config": {"poi": POI, "parameters": parameters}}],
        }


def _factor(name: str) -> dict[str, Any]:
    return {"name": name, "bounds": [[0.0, 100.0]]}


@dataclass(frozen=True)
class PeakSearch:
    """The model of a search. Arrays are events by category and mass bin.

    Attributes:
        edges: The edges of the mass bins.
        categories: The category of each row of the arrays.
        curves: The smooth expectation for each process.
        expected: The workspaces with Asimov data for μ = 1.
        observed: The workspaces with real data, if any. Blinded bins are absent.
        data: The real data, if any. Blinded bins are NaN.
        blinded: Whether data near the peak were kept out.
        spurious: The signal that is found in simulated background alone.
        notes: Each rule that had to be applied to the input.
    """

    edges: np.ndarray
    categories: list[int]
    curves: dict[str, np.ndarray]
    expected: Workspaces
    observed: Workspaces | None
    data: np.ndarray | None
    blinded: bool
    spurious: Spurious
    notes: list[str]

    def __repr__(self) -> str:
        sizes = {"categories": len(self.categories), "bins": len(self.edges) - 1}
        return short_repr(self, **sizes, blinded=self.blinded, spurious_signal=self.spurious.signal)


def build_peak_search(
    histogram: hist.Hist,
    *,
    signal: Sequence[str],
    background: Sequence[str],
    data: Sequence[str] = (),
    rates: Mapping[str, Mapping[str, float]] | None = None,
    settings: PeakSettings | None = None,
) -> PeakSearch:
    """Smooth shapes and pyhf workspaces from a weighted histogram of expected yields.

    Args:
        histogram: Its axes are `process`, `variation` ("nominal", "NAME_up", "NAME_down"),
            `category` (integers) and `mass` (regular), and its storage is `Weight`.
        signal: The processes that μ scales.
        background: The processes under the peak.
        data: The processes that hold real data, if any.
        rates: Relative uncertainties, by source and then by process. A value r scales a yield by (1
            + r)^α for a unit Gaussian α.
        settings: The background's freedom, and what is blinded.

    Returns:
        The workspaces, the smooth curves and the spurious signal.

    >>> histogram = (
    ...     hist.Hist.new.StrCat(["peak", "rest"], name="process")
    ...     .StrCat(["nominal"], name="variation")
    ...     .IntCat([0], name="category")
    ...     .Reg(100, 0, 10, name="mass")
    ...     .Weight()
    ... )
    >>> rng = np.random.default_rng(0)
    >>> _ = histogram.fill("peak", "nominal", 0, rng.normal(5, 0.3, 2000), weight=0.05)
    >>> _ = histogram.fill("rest", "nominal", 0, rng.exponential(4, 20000))
    >>> search = build_peak_search(histogram, signal=["peak"], background=["rest"])
    >>> import hcol
    >>> round(hcol.fit(search.expected.floating).mu, 3)
    1.0
    """
    settings, rates = settings or PeakSettings(), rates or {}
    _check(histogram, signal, background, data, rates)
    histogram = histogram.project(*AXES)
    edges, categories = histogram.axes["mass"].edges, list(histogram.axes["category"])
    unused = set(histogram.axes["process"]) - {*signal, *background, *data}
    notes = [
        f"{name}: neither signal, background nor data, so it is left out" for name in sorted(unused)
    ]
    signals = {name: _read(histogram, name) for name in signal}
    backgrounds = {name: _read(histogram, name) for name in background}
    simulated = np.sum([each.values for each in backgrounds.values()], axis=0)
    variances = np.sum([each.variances for each in backgrounds.values()], axis=0)
    signal_values = np.sum([each.values for each in signals.values()], axis=0)

    channels = {}
    for row, category in sorted(enumerate(categories), key=lambda item: item[1]):
        if simulated[row].sum() > 0:
            channels[row] = f"category_{category}"
        else:
            notes.append(
                f"category {category}: no positive simulated background, so it is left out"
            )
    for kind, values in [("background", simulated), ("signal", signal_values)]:
        if not channels or min(values.sum(), values[list(channels)].sum()) <= 0:
            raise InputError(
                f"no {kind} is expected between {edges[0]:g} and {edges[-1]:g}: "
                "simulate more events, or loosen the selection"
            )

    peak = signal_values.sum(axis=0)
    signal_templates, _ = smooth_processes(peak_family(edges, peak), signals, notes)
    falling = falling_family(len(edges) - 1, settings.background_terms)
    background_templates, shared_shape = smooth_processes(falling, backgrounds, notes)
    templates = signal_templates | background_templates
    for source, by_process in rates.items():
        for name, size in by_process.items():
            templates[name].rates[source] = np.outer(
                [1 / (1 + size), 1 + size], np.ones(len(categories))
            )
    model = PeakModel(
        signal_templates, background_templates, shared_shape, settings.basis_shapes, channels
    )

    counts = np.sum([_read(histogram, name).values for name in data], axis=0) if data else None
    if counts is not None and settings.blinded:
        hidden, (low, high) = blinded_bins(edges, peak, settings)
        counts[:, hidden] = np.nan
        notes.append(f"data are blinded from {low:.5g} to {high:.5g}")
    if counts is not None and not np.nansum(counts):
        notes.append("there are no data events to fit")
        counts = None
    return PeakSearch(
        edges=edges,
        categories=categories,
        curves={name: template.curves for name, template in templates.items()},
        expected=model.expected(),
        observed=None if counts is None else model.observed(counts),
        data=counts,
        blinded=bool(data) and settings.blinded,
        spurious=model.spurious(simulated, variances),
        notes=notes,
    )


def _read(histogram: hist.Hist, process: str) -> Simulated:
    """A process with the variations that it was filled for. A missing side mirrors the other."""
    processes, labels = list(histogram.axes["process"]), list(histogram.axes["variation"])
    if process not in processes:
        return Simulated(np.zeros(histogram.shape[2:]), np.zeros(histogram.shape[2:]), {})
    view = histogram.view()[processes.index(process)]
    nominal = view[labels.index("nominal")]
    filled = {label: each for label, each in zip(labels, view.value, strict=True) if each.any()}
    variations = {}
    for label in sorted(filled.keys() - {"nominal"}):
        source, mirrored = label.rpartition("_")[0], 2 * nominal.value - filled[label]
        down, up = (filled.get(f"{source}_{side}", mirrored) for side in ("down", "up"))
        variations[source] = down, up
    return Simulated(nominal.value, nominal.variance, variations)


def blinded_bins(
    edges: np.ndarray, peak: np.ndarray, settings: PeakSettings
) -> tuple[np.ndarray, tuple[float, float]]:
    """Which bins of the mass are kept out of a blinded search.

    Args:
        edges: The edges of the mass bins.
        peak: The expected signal in each bin.
        settings: Its `blind_window` is the masses to blind. Without one, they are those within
            three widths of the peak.

    Returns:
        Whether each bin touches the window, and the window's two ends.

    >>> hidden, _ = blinded_bins(np.arange(6.0), np.array([0, 0, 9, 0, 0]), PeakSettings())
    >>> hidden.tolist()
    [False, True, True, True, False]
    """
    position, width = locate_peak(edges, peak)
    low, high = settings.blind_window or (position - 3 * width, position + 3 * width)
    if not low < position < high:
        raise InputError(f"blind_window [{low:g}, {high:g}] must hold the peak, at {position:.4g}")
    rounding = 1e-6 * (edges[1] - edges[0])
    hidden = (edges[1:] > low + rounding) & (edges[:-1] < high - rounding)
    if hidden.all():
        raise InputError(f"blinding {low:g} to {high:g} leaves no data: narrow blind_window")
    return hidden, (low, high)


def _check(
    histogram: hist.Hist,
    signal: Sequence[str],
    background: Sequence[str],
    data: Sequence[str],
    rates: Mapping[str, Mapping[str, float]],
) -> None:
    if sorted(histogram.axes.name) != sorted(AXES) or histogram.storage_type != hist.storage.Weight:
        raise InputError(f"a peak search needs Weight storage and the axes {', '.join(AXES)}")
    widths = histogram.axes["mass"].widths
    if len(widths) < 10 or not np.allclose(widths, widths[0], rtol=1e-6, atol=0):
        raise InputError("the mass axis needs at least 10 bins, all of one width")
    if not np.isfinite([histogram.values(), histogram.variances()]).all():
        raise InputError("the histogram holds yields that are not finite: check the weights")
    names = [*signal, *background, *data]
    if not (signal and background) or len(set(names)) < len(names):
        raise InputError("name at least one signal and one background process, and none twice")
    labels = set(histogram.axes["variation"])
    varied = labels - {"nominal"}
    if labels == varied or not all(label.endswith(("_up", "_down")) for label in varied):
        raise InputError(f"variations are nominal, NAME_up and NAME_down, not {sorted(labels)}")
    sources = {label.rpartition("_")[0] for label in varied}
    for source in [*sources, *rates]:
        if source == POI or source.startswith(FLOATING) or (source in sources and source in rates):
            raise InputError(f"the name {source!r} is taken: rename that uncertainty")
    for source, by_process in rates.items():
        for name, size in by_process.items():
            if name not in (*signal, *background):
                raise InputError(f"uncertainty {source!r}: {name!r} is no signal or background")
            if not -1 < size < np.inf:
                raise InputError(f"uncertainty {source!r}: {size} is no fraction of {name!r}")
