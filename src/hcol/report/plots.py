"""Figures in one style, drawn without pyplot so that no global state or display is involved."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

import matplotlib.figure
import matplotlib.style
import mplhep
import numpy as np
from matplotlib.axes import Axes

from hcol.report.page import Figure

__all__ = ["draw_curves", "draw_shapes", "draw_stack", "figure"]

_STYLE = {
    "font.family": "DejaVu Sans",
    "font.size": 11,
    "axes.linewidth": 1,
    "axes.labelsize": 12,
    "xtick.major.size": 7,
    "ytick.major.size": 7,
    "xtick.minor.size": 3,
    "ytick.minor.size": 3,
    "legend.fontsize": 9.5,
    # Labels hold users' sample names, in which $ is just a character.
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}


def figure(
    caption: str,
    draw: Callable[[Axes], object],
    legend: Mapping[str, Any] | None = None,
    **labels: Any,
) -> Figure:
    """Draw on fresh axes, then apply `labels` (`xlabel=...`, `xlim=...`) and add the legend."""
    with matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        canvas = matplotlib.figure.Figure(figsize=(6.4, 4.6), layout="constrained")
        axes = canvas.subplots()
        draw(axes)
        axes.set(**labels)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":  # the default labels are written as mathematics
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
        handles, names = axes.get_legend_handles_labels()
        if handles:
            axes.legend(handles, names, **(legend or {}))
        image = io.BytesIO()
        canvas.savefig(image, format="png", dpi=130)
    return Figure(base64.b64encode(image.getvalue()).decode(), caption)


def draw_curves(axes: Axes, curves: Mapping[str, tuple[Any, Any]], styles: int = 1) -> None:
    """Lines by label. Each `styles` consecutive ones share a colour and differ in dashes."""
    for index, (label, (x, y)) in enumerate(curves.items()):
        colour, dashes = divmod(index, styles)
        axes.plot(x, y, color=f"C{colour}", ls=["-", "--", ":"][styles - 1 - dashes], label=label)


def draw_shapes(
    axes: Axes, edges: np.ndarray, histograms: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> None:
    """Histograms (values, variances) scaled to unit area, with their errors."""
    for label, (values, variances) in histograms.items():
        if (area := values @ np.diff(edges)) > 0:
            errors = np.sqrt(variances) / area
            mplhep.histplot(values / area, edges, yerr=errors, label=label, ax=axes, edges=False)


def draw_stack(
    axes: Axes, edges: np.ndarray, histograms: Mapping[str, np.ndarray], **style: Any
) -> None:
    """Histograms stacked with the smallest at the bottom, where a log scale can show it."""
    labels = sorted(histograms, key=lambda label: histograms[label].sum())
    values = [histograms[label] for label in labels]
    # A legend leaves out labels that begin with an underscore, unless something unseen comes first.
    labels = [f"\N{ZERO WIDTH SPACE}{label}" for label in labels]
    mplhep.histplot(values, edges, stack=True, yerr=False, label=labels, ax=axes, **style)
