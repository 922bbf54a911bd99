"""One picture of the comparisons: each ratio with its spread and target, and both sides' memory."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import shorten

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bench.results import Comparison, number

_COLOURS = {True: "#0072b2", False: "#d55e00", None: "#777777"}
_OURS = {"marker": "o", "color": "#222222", "markersize": 5, "linestyle": ""}
_PEER = _OURS | {"marker": "s", "markerfacecolor": "none", "markersize": 7}
_TARGET = {"marker": "|", "color": "black", "markersize": 15, "linestyle": "", "markeredgewidth": 2}
_ROW_INCHES = 0.38


def plot(comparisons: Sequence[Comparison], title: str, path: Path) -> None:
    groups = {
        "hcol's speed over the peer's: more is better": [r for r in comparisons if not r.at_most],
        "Time over the reference's: less is better": [r for r in comparisons if r.at_most],
    }
    groups = {label: rows for label, rows in groups.items() if rows}
    height = _ROW_INCHES * len(comparisons) + 0.9 * len(groups) + 1
    figure = Figure(figsize=(14, height), layout="constrained")
    grid = figure.subplots(
        len(groups),
        2,
        sharey="row",
        squeeze=False,
        width_ratios=[5, 2],
        height_ratios=[len(rows) for rows in groups.values()],
    )
    for (label, rows), (left, right) in zip(groups.items(), grid, strict=True):
        _ratios(left, rows)
        _memory(right, rows)
        _style(left, label, "×")
        _style(right, "Peak MB of a warm call", "")
        names = [f"{shorten(row.work, 100)}\nagainst {row.peer.name}" for row in rows]
        left.set_yticks(range(len(rows)), names, fontsize=8, parse_math=False)
        left.set_ylim(len(rows) - 0.5, -0.5)
    verdicts = {"Met": True, "Missed": False, "No target": None}
    marks = {name: _OURS | {"color": _COLOURS[met]} for name, met in verdicts.items()}
    marks |= {"Target": _TARGET, "hcol's memory": _OURS, "The peer's memory": _PEER}
    handles = [Line2D([], [], label=name, **style) for name, style in marks.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=110)


def _ratios(axes: Axes, rows: Sequence[Comparison]) -> None:
    axes.axvline(1, color="black", linewidth=0.8)
    for place, row in enumerate(rows):
        colour, target = _COLOURS[row.met], row.at_most or row.target
        axes.plot([min(row.ratios), max(row.ratios)], [place, place], color=colour, linewidth=2)
        axes.plot(row.ratio, place, **_OURS | {"color": colour})
        if target:
            axes.plot(target, place, **_TARGET, zorder=1.5)
        # The figure stands on the side away from the target, so as not to seem the target's.
        is_left = bool(target) and row.ratio < target
        axes.annotate(
            f"{number(row.ratio)}×",
            ((min if is_left else max)(row.ratios), place),
            (-7 if is_left else 7, 0),
            textcoords="offset points",
            horizontalalignment="right" if is_left else "left",
            verticalalignment="center",
            color=colour,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0.5},
        )


def _memory(axes: Axes, rows: Sequence[Comparison]) -> None:
    for place, row in enumerate(rows):
        for side, style in [(row.ours, _OURS), (row.peer, _PEER)]:
            if side.peak_bytes is not None:
                axes.plot(max(side.peak_bytes / 1e6, 1), place, **style)
    axes.set_xlim(0.7, max(2 * axes.get_xlim()[1], 1000))


def _style(axes: Axes, label: str, unit: str) -> None:
    axes.set_xscale("log")
    axes.margins(x=0.12)
    axes.set_title(label, fontsize=11)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if unit else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value) + unit))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.tick_params(labelsize=8)
    axes.grid(color="#e5e5e5")
    axes.set_axisbelow(True)
