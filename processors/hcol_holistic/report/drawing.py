"""Drawing what a classifier achieves: matrices, precision curves and learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes


def draw_matrix(
    axes: Axes, matrix: Any, names: Sequence[str], form: str = "{:.1%}", signed: bool = False
) -> None:
    """A square matrix with each cell's value written in it; None or NaN is left blank."""
    values = np.array(matrix, float)
    colours = {"cmap": "RdBu_r", "vmin": -1} if signed else {"cmap": "Blues", "vmin": 0}
    axes.imshow(values, vmax=1, aspect="auto", **colours)  # type: ignore[arg-type]
    for (row, column), value in np.ndenumerate(values):
        if not np.isnan(value):
            colour = "white" if abs(value) > 0.55 else "black"
            axes.text(column, row, form.format(value), ha="center", va="center", c=colour, size=9)
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(which="both", length=0)


def draw_precision(
    axes: Axes, cuts: np.ndarray, precision: np.ndarray, chosen: Sequence[float]
) -> None:
    """The precision against a cut, on a second axis and in percent, and the chosen cuts."""
    right = axes.twinx()
    right.plot(cuts, 100 * precision, color="crimson")
    for cut in chosen:
        right.axvline(cut, color="crimson", ls="--", lw=1)
    right.set_ylabel("√(S + B) / S above the cut [%]", color="crimson")
    if np.isfinite(precision).any():
        right.set_ylim(0, 400 * np.nanmin(precision))


def draw_learning_curves(
    axes: Axes, curves: Mapping[str, tuple[Any, tuple[Any, Any] | None]]
) -> None:
    """By label: rows of (size, value, error), and the (x, y) of a fitted line or None."""
    for index, (label, (points, line)) in enumerate(curves.items()):
        sizes, values, errors = np.reshape(points, (-1, 3)).T
        colour, marker = f"C{index}", "os^Dv<>P"[index % 8]
        axes.errorbar(sizes, values, errors, fmt=marker, ms=4, lw=1, color=colour, label=label)
        if line:
            axes.plot(*line, color=colour, lw=1.2)
    axes.set_xscale("log")
