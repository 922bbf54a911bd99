"""The plots of a fit. Each draws on the matplotlib axes that it is given, in the current style."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.mathtext import MathTextParser
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, ndtr

from hcol.errors import InputError

if TYPE_CHECKING:
    from hcol.stats.fitting import FitResult
    from hcol.stats.limits import CLsScan
    from hcol.stats.yields import Prediction, RegionYields

__all__ = [
    "draw_cls",
    "draw_correlations",
    "draw_impacts",
    "draw_pulls",
    "draw_scan",
    "draw_yields",
]

#: Petroff's colours (arXiv:2107.02270), but with a red for the signal on which black can be seen.
_SIGNAL, _OTHER = "#ee6a5f", "#94a4a2"
_COLOURS = ["#3f90da", "#ffa90e", "#832db6", "#a96b59", "#92dadd", "#b9ac70", "#e76300", "#717581"]
_ONE_SIGMA, _TWO_SIGMA = "#607641", "#f5bb54"
_BAND: dict[str, Any] = {"facecolor": "none", "edgecolor": "#404040", "hatch": "////", "lw": 0}
#: Names come from the workspace, where $ is just a character.
_NAMES: dict[str, Any] = {"parse_math": False, "fontsize": "small"}
_LONGEST_NAME = 40
#: A bin that expects fewer events does not stretch a logarithmic scale.
_NEGLIGIBLE = 1e-3


def draw_yields(
    axes: Axes, yields: "Prediction", region: str | None = None, *, log: bool | None = None
) -> Axes:
    """Draw the data over the stacked samples and their band, with a ratio panel below.

    A sample has the same colour in every region. Beyond nine, the smallest are drawn as one.

    Args:
        axes: The axes to draw on. They give up a quarter of their height to the ratio.
        yields: The result of `hcol.stats.yields.yields`.
        region: The region to draw. None draws all of them, each as one bin.
        log: Whether the scale is logarithmic. By default it is if the bins differ a hundredfold.

    Returns:
        The axes of the ratio.

    >>> import pyhf
    >>> from hcol.report.plots import figure
    >>> from hcol.stats.yields import yields
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> found = yields(pyhf.Workspace.build(model, [70.0]))
    >>> _ = figure("After the fit.", lambda axes: draw_yields(axes, found, "singlechannel"))
    """
    if region is not None and region not in yields:
        raise InputError(f"there is no region {region!r}, only {list(yields)}")
    edges, label, data, samples, total, error, *_ = (
        _one_bin_each(yields) if region is None else yields[region]
    )
    edges = _finite(edges)
    if (place := axes.get_subplotspec()) is None:
        raise InputError("a ratio panel needs axes that come from `subplots` or `add_subplot`")
    grid = place.subgridspec(2, 1, height_ratios=[3, 1], hspace=0.06)
    axes.set_subplotspec(grid[0])
    ratio = axes.figure.add_subplot(grid[1], sharex=axes)

    names, colours, values = zip(*_layers(yields, samples), strict=True)
    options: dict[str, Any] = {"stack": True, "histtype": "fill", "yerr": False, "ax": axes}
    drawn = mplhep.histplot(list(values), edges, color=list(colours), **options)
    band = axes.stairs(total + error, edges, baseline=total - error, fill=True, **_BAND)
    # Garwood's 68% interval for the mean of each count.
    low = np.where(data > 0, gammaincinv(np.maximum(data, 1e-9), ndtr(-1)), 0)
    bars = np.abs([data - low, gammaincinv(data + 1, ndtr(1)) - data])
    centres = (edges[1:] + edges[:-1]) / 2
    style: dict[str, Any] = {
        "fmt": "o",
        "color": "black",
        "ms": 5 if len(data) < 50 else 2,
        "lw": 1,
    }
    points = axes.errorbar(centres, data, bars, **style)

    divisor = np.where(total > 0, total, np.nan)
    spread = np.nan_to_num(error / divisor)
    ratio.axhline(1, color="grey", lw=1)
    ratio.stairs(1 + spread, edges, baseline=1 - spread, fill=True, **_BAND)
    ratio.errorbar(centres, data / divisor, bars / divisor, **style)
    offsets = np.nan_to_num(np.abs(data / divisor - 1))
    needed = np.maximum(offsets + np.nan_to_num(bars[0] / divisor), spread)
    reach = min(max(1.15 * needed.max(), 0.01), 1.15)
    ratio.set(ylim=(max(1 - reach, 0), 1 + reach), xlim=edges[[0, -1]])
    ratio.set_ylabel("Data / model", loc="center")
    ratio.ticklabel_format(axis="y", useOffset=False)
    beyond = offsets > reach
    ratio.plot(centres[beyond], np.full(beyond.sum(), 1 + 0.9 * reach), "^", color="black", ms=5)

    top, positive = max((total + error).max(), (data + bars[1]).max()), total[total > _NEGLIGIBLE]
    least = max(positive.min(initial=top), 1e-8 * top)
    if log or (log is None and top > 100 * max(least, 1)):
        axes.set(yscale="log", ylim=(least / 10, top * (10 * top / least) ** 0.45))
    else:
        bottom = min(total.min(), 0)
        axes.set_ylim(bottom, top + 0.55 * (top - bottom))
    axes.set(ylabel="Events", xlabel="")
    axes.tick_params(labelbottom=False)
    legend = axes.legend(
        [points, band, *(each.stairs for each in drawn[::-1])],
        ["Data", "Uncertainty", *(_name(name, 24) for name in names[::-1])],
        loc="upper right",
        ncols=3 if len(names) > 4 else 2,
        fontsize="small",
    )
    for text, handle, colour in zip(
        legend.get_texts()[2:], legend.legend_handles[2:], colours[::-1], strict=True
    ):
        text.set_parse_math(False)
        handle.set(facecolor=colour)  # type: ignore[union-attr]
    if region is None and len(yields) <= 40:
        ratio.set_xticks(centres, map(_name, yields), rotation=30, ha="right", **_NAMES)
        ratio.set_xticks([], minor=True)
        return ratio
    if (edges == np.arange(len(edges))).all():
        ratio.locator_params(axis="x", integer=True)
    ratio.set_xlabel(label, parse_math=_is_math(label))
    return ratio


def _finite(edges: np.ndarray) -> np.ndarray:
    """A bin that is open at one end is drawn as wide as its neighbour.

    >>> _finite(np.array([-np.inf, 0, 10, 30, np.inf])).tolist()
    [-10.0, 0.0, 10.0, 30.0, 50.0]
    """
    inner = edges[np.isfinite(edges)].astype(np.float64)
    if not len(inner):
        return np.arange(2.0)
    widths = np.diff(inner) if len(inner) > 1 else [abs(inner[0]) or 1]
    return edges.clip(inner[0] - widths[0], inner[-1] + widths[-1])


def _one_bin_each(yields: "Prediction") -> "RegionYields":
    regions = list(yields.values())
    samples = {name: np.zeros(len(regions)) for each in regions for name in each.samples}
    for index, each in enumerate(regions):
        for name, values in each.samples.items():
            samples[name][index] = values.sum()
    sums = [(each.data.sum(), each.total.sum(), each.total_error) for each in regions]
    data, total, error = np.transpose(sums)
    edges = np.arange(len(regions) + 1)
    return regions[0]._replace(
        edges=edges, label="Region", data=data, samples=samples, total=total, error=error
    )


def _layers(
    yields: "Prediction", samples: dict[str, np.ndarray]
) -> list[tuple[str, str, np.ndarray]]:
    """The name, colour and values of each, from the smallest background up to the signal."""
    # Each region counts alike, so that what matters only in a small one is still seen.
    shares: dict[str, float] = {}
    for region in yields.values():
        for name, values in region.samples.items():
            share = np.abs(values).sum() / (np.abs(region.total).sum() or 1)
            shares[name] = shares.get(name, 0) + share
    ranked = sorted(shares, key=lambda name: (name not in yields.signal, -shares[name]))
    palette = [_SIGNAL] * bool(yields.signal) + _COLOURS
    colours = dict(zip(ranked, palette, strict=False))
    order = sorted(colours.keys() & samples, key=lambda n: (n in yields.signal, shares[n], n))
    rest = [values for name, values in samples.items() if name not in colours]
    other = [("Other", _OTHER, np.sum(rest, axis=0))] if rest else []
    return other + [(name, colours[name], samples[name]) for name in order]


def draw_pulls(axes: Axes, pulls: Mapping[str, tuple[float, float]]) -> None:
    """Draw each constrained parameter after the fit, over its bands of 1σ and 2σ before.

    Args:
        axes: The axes to draw on.
        pulls: The pull and the constraint of each parameter, by name: `FitResult.pulls`, or a part.

    >>> from hcol.report.plots import figure
    >>> _ = figure("Pulls.", lambda axes: draw_pulls(axes, {"jes": (0.3, 0.8)}))
    """
    values, errors = np.reshape(list(pulls.values()), (-1, 2)).T
    axes.axvspan(-2, 2, color=_TWO_SIGMA, alpha=0.45, lw=0)
    axes.axvspan(-1, 1, color="#b5cf9a", lw=0)
    axes.axvline(0, color="grey", ls=":", lw=1)
    axes.errorbar(values, np.arange(len(values)), xerr=errors, fmt="o", color="black", ms=4, lw=1.2)
    reach = max(2.8, 1.05 * (np.abs(values) + errors).max(initial=0))
    axes.set(xlim=(-reach, reach), xlabel="Pull (θ − θ₀) / Δθ")
    _name_rows(axes, list(pulls))


def draw_impacts(axes: Axes, impacts: Any, *, most: int = 20) -> None:
    """Draw how far each nuisance moves μ, largest first, with its pull on a second scale.

    Args:
        axes: The axes to draw on.
        impacts: The result of `hcol.stats.intervals.impacts`, or a list of `Impact`.
        most: How many to draw.

    >>> from hcol.report.plots import figure
    >>> from hcol.stats.intervals import Impact
    >>> _ = figure("Impacts.", lambda axes: draw_impacts(axes, [Impact("jes", 0, 1, 0.2, -0.1)]))
    """
    shown = list(impacts)[:most]
    pulls, constraints, up, down = np.reshape([each[1:] for each in shown], (-1, 4)).T
    rows = np.arange(len(shown))
    axes.barh(rows - 0.19, up, 0.38, color="#3f90da", label="θ raised by its error")
    axes.barh(rows + 0.19, down, 0.38, color="#ffa90e", label="θ lowered")
    reach = 1.15 * np.abs([up, down]).max(initial=0) or 1
    axes.set(xlim=(-reach, reach), xlabel="Change of μ")
    axes.locator_params(axis="x", nbins=5)
    above = axes.twiny()
    above.errorbar(pulls, rows, xerr=constraints, fmt="o", color="black", ms=4, lw=1.2)
    for line in (-1, 0, 1):
        above.axvline(line, color="grey", ls=":", lw=1)
    reach = max(2.2, 1.05 * (np.abs(pulls) + constraints).max(initial=0))
    above.set(xlim=(-reach, reach), xlabel="Pull (θ − θ₀) / Δθ")
    _name_rows(axes, [each[0] for each in shown])
    axes.set_ylim(len(shown) + 0.9, -0.7)
    axes.legend(loc="lower center", ncols=2, fontsize="small")


def draw_correlations(axes: Axes, result: "FitResult", *, most: int = 16) -> None:
    """Draw the correlation matrix of the parameters that are most correlated with any other.

    Args:
        axes: The axes to draw on.
        result: The result of `hcol.fit`.
        most: How many parameters to draw. Those without a constraint, such as μ, come first.

    >>> import hcol, pyhf
    >>> from hcol.report.plots import figure
    >>> model = pyhf.simplemodels.correlated_background([12.0], [50.0], [55.0], [45.0])
    >>> result = hcol.fit(pyhf.Workspace.build(model, [62.0]))
    >>> _ = figure("Correlations.", lambda axes: draw_correlations(axes, result))
    """
    names, matrix = list(result.errors), result.correlation()
    largest = np.abs(matrix - np.eye(len(names))).max(axis=0)
    rows = sorted(range(len(names)), key=lambda k: (names[k] in result.pulls, -largest[k]))[:most]
    matrix, labels = matrix[np.ix_(rows, rows)], [_name(names[k], 28) for k in rows]
    axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(matrix):
        if abs(value) >= 0.05 and len(rows) <= 25:
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "x-small"}
            colour = "white" if abs(value) > 0.6 else "black"
            axes.text(column, row, f"{100 * value:.0f}".replace("-", "−"), color=colour, **style)
    axes.set_xticks(
        range(len(rows)), labels, rotation=50, ha="right", rotation_mode="anchor", **_NAMES
    )
    axes.set_yticks(range(len(rows)), labels, **_NAMES)
    axes.tick_params(which="both", length=0)


def draw_scan(axes: Axes, scan: tuple[ArrayLike, ArrayLike]) -> None:
    """Draw the profile likelihood, with the lines of one and two standard deviations.

    Args:
        axes: The axes to draw on.
        scan: The result of `hcol.stats.intervals.scan`, or the values of μ and q.

    >>> from hcol.report.plots import figure
    >>> _ = figure("Scan.", lambda axes: draw_scan(axes, ([0, 1, 2], [4, 0, 4])))
    """
    axes.plot(*scan)
    for sigmas in (1, 2):
        axes.axhline(sigmas**2, color="grey", ls=":")
    axes.margins(x=0)
    axes.set(xlabel="Signal strength μ", ylabel="−2 Δ ln L", ylim=(0, 9))


def draw_cls(axes: Axes, scan: "CLsScan", *, confidence: float = 0.95) -> None:
    """Draw CLs along μ, with its expected bands. A limit is where a curve crosses the red line.

    Args:
        axes: The axes to draw on.
        scan: The result of `hcol.stats.limits.cls_scan`.
        confidence: The confidence level that the line marks.

    >>> import pyhf
    >>> from hcol.report.plots import figure
    >>> from hcol.stats.limits import cls_scan
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> found = cls_scan(pyhf.Workspace.build(model, [55.0]), np.linspace(0, 3, 10))
    >>> _ = figure("CLs.", lambda axes: draw_cls(axes, found))
    """
    order = np.argsort(scan.mu)
    mu, expected = scan.mu[order], scan.expected[:, order]
    axes.plot(mu, scan.observed[order], color="black", label="Observed")
    axes.plot(mu, expected[2], color="black", ls="--", label="Expected without signal")
    axes.fill_between(mu, *expected[[1, 3]], color=_ONE_SIGMA, lw=0, zorder=0.2, label="±1σ")
    axes.fill_between(mu, *expected[[0, 4]], color=_TWO_SIGMA, lw=0, zorder=0.1, label="±2σ")
    axes.axhline(1 - confidence, color="#bd1f01", lw=1)
    axes.margins(x=0)
    axes.set(xlabel="Signal strength μ", ylabel="CLs", ylim=(0, 1.19))
    axes.legend(loc="upper right", ncols=2, fontsize="small")


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), map(_name, names), **_NAMES)
    axes.set_yticks([], minor=True)
    axes.set_ylim(len(names) - 0.3, -0.7)


def _name(name: str, longest: int = _LONGEST_NAME) -> str:
    """Names often differ only at their end, so a long one loses its middle."""
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"


def _is_math(label: str) -> bool:
    """A histogram's label is often LaTeX, but matplotlib knows only part of that."""
    with suppress(ValueError):
        return bool(MathTextParser("path").parse(label))
    return False
