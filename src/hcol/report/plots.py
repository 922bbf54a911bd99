"""Figures in one style, drawn without pyplot so that no global state or display is involved."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.figure
import matplotlib.style
import mplhep
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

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
    size: tuple[float, float] = (6.4, 4.6),
    **labels: Any,
) -> Figure:
    """Draw a figure for a page, in hcol's style.

    Args:
        caption: The text that goes with it.
        draw: Called with fresh matplotlib axes.
        legend: Options for matplotlib's legend, which is added if anything has a label and `draw`
            has made none.
        size: The width and the height, in inches.
        **labels: Properties to set on the axes afterwards, such as `xlabel` or `xlim`.

    Returns:
        The figure, with its image.

    >>> figure("A line.", lambda axes: axes.plot([0, 1]), xlabel="Mass [GeV]")
    Figure(caption='A line.')
    """
    with _without_a_display(), matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        canvas = matplotlib.figure.Figure(figsize=size, layout="constrained")
        axes = canvas.subplots()
        draw(axes)
        axes.set(**labels)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":  # the default labels are written as mathematics
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
        handles, names = axes.get_legend_handles_labels()
        if handles and (legend or not axes.get_legend()):
            axes.legend(handles, names, **(legend or {}))
        image = io.BytesIO()
        canvas.savefig(image, format="png", dpi=130)
    return Figure(base64.b64encode(image.getvalue()).decode(), caption)


@contextmanager
def _without_a_display() -> Iterator[None]:
    """mplhep reads every setting, which would make matplotlib choose the program's back end."""
    # matplotlib documents `_get` and `_set` as stable: they leave an unchosen back end unchosen.
    backend = matplotlib.rcParams._get("backend")
    matplotlib.rcParams._set("backend", "agg")
    try:
        yield
    finally:
        matplotlib.rcParams._set("backend", backend)


def draw_curves(
    axes: Axes, curves: Mapping[str, tuple[ArrayLike, ArrayLike]], styles: int = 1
) -> None:
    """Draw labelled lines.

    Args:
        axes: The axes to draw on.
        curves: The (x, y) of each line, by its label.
        styles: This many consecutive lines, up to three, share a colour and differ in dashes.

    >>> _ = figure("ROC.", lambda axes: draw_curves(axes, {"Chance": ([0, 1], [0, 1])}))
    """
    for index, (label, (x, y)) in enumerate(curves.items()):
        colour, dashes = divmod(index, styles)
        axes.plot(x, y, color=f"C{colour}", ls=["-", "--", ":"][styles - 1 - dashes], label=label)


def draw_shapes(
    axes: Axes, edges: np.ndarray, histograms: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> None:
    """Draw histograms scaled to unit area, with their errors.

    Args:
        axes: The axes to draw on.
        edges: The edges of the bins.
        histograms: The (values, variances) of each histogram, by its label.

    >>> shapes = {"Signal": (np.array([4.0, 9.0]), np.array([4.0, 9.0]))}
    >>> _ = figure("Shapes.", lambda axes: draw_shapes(axes, np.arange(3), shapes))
    """
    for label, (values, variances) in histograms.items():
        if (area := values @ np.diff(edges)) > 0:
            errors = np.sqrt(variances) / area
            mplhep.histplot(values / area, edges, yerr=errors, label=label, ax=axes, edges=False)


def draw_stack(
    axes: Axes, edges: np.ndarray, histograms: Mapping[str, np.ndarray], **style: Any
) -> None:
    """Stack histograms with the smallest at the bottom, where a log scale can show it.

    Args:
        axes: The axes to draw on.
        edges: The edges of the bins.
        histograms: The values of each histogram, by its label.
        **style: Options for `mplhep.histplot`.

    >>> yields = {"Top": np.array([4.0, 9.0]), "Z": np.array([80.0, 20.0])}
    >>> _ = figure("Yields.", lambda axes: draw_stack(axes, np.arange(3), yields))
    """
    labels = sorted(histograms, key=lambda label: histograms[label].sum())
    values = [histograms[label] for label in labels]
    # A legend leaves out labels that begin with an underscore, unless something unseen comes first.
    labels = [f"\N{ZERO WIDTH SPACE}{label}" for label in labels]
    mplhep.histplot(values, edges, stack=True, yerr=False, label=labels, ax=axes, **style)
