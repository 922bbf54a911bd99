"""The figures of the main report, each from the content of results.json or from the scores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from scipy.special import logit

from hcol.report.page import Figure
from hcol.report.plots import draw_shapes, draw_stack, figure
from hcol.stats.precision_cuts import precision_curve
from hcol_holistic.report import paper
from hcol_holistic.report.wording import CHANNELS, process_label
from hcol_holistic.stages.scored import Scored

#: Scores are drawn as ln(s / (1 - s)), which spreads out those near 0 and 1.
_EDGES = np.linspace(-10, 10, 41)
_PEAK_BINS = 120


def migration(name: str, channel: Any) -> Figure:
    matrix, names = channel["migration"]["matrix"], channel["migration"]["classes"]
    return figure(
        f"{CHANNELS[name]}: the class of the highest score. Each row sums to 100%.",
        lambda axes: _draw_matrix(axes, matrix, [*map(process_label, names)]),
        xlabel="Taken for",
        ylabel="True",
    )


def correlation(caption: str, measured: Any) -> Iterator[Figure]:
    if found := measured["correlation"]:
        names = [process_label(mode) for mode in found["modes"]]
        yield figure(
            caption, lambda axes: _draw_matrix(axes, found["matrix"], names, "{:.2f}", True)
        )


def scores(name: str, scored: Scored, mode: str, channel: Any, min_effective: float) -> Figure:
    events, signal = scored.events, scored.signals[mode]
    logits, true_class = _logit(events.scores[:, signal]), events.true_class
    histograms = [
        np.histogram(logits, _EDGES, weights=events.weights * (true_class == index))[0]
        for index in range(len(scored.processes))
    ]
    labels = [process_label(process) for process in scored.processes]
    # In the order of the stack, so that a process has one colour in every figure.
    others = sorted(set(range(len(labels))) - {signal}, key=lambda i: histograms[i].sum())
    chosen = [half["cuts"][0] for half in channel["cuts"][mode]["cut"]["halves"]]
    top = max(np.sum(histograms, axis=0).max(), 1)

    def draw(axes: Any) -> None:
        axes.stairs(histograms[signal], _EDGES, color="black", lw=2, zorder=3, label=labels[signal])
        stack = {labels[i]: histograms[i] for i in others}
        draw_stack(axes, _EDGES, stack, histtype="fill", color=[_colour(i) for i in others])
        cuts, precision = precision_curve(events, signal, min_effective)
        right = axes.twinx()
        right.plot(_logit(cuts), 100 * precision, color="crimson")
        for cut in _logit([cut for cut in chosen if cut is not None]):
            right.axvline(cut, color="crimson", ls="--", lw=1)
        right.set_ylabel("√(S + B) / S above the cut [%]", color="crimson")
        if np.isfinite(precision).any():
            right.set_ylim(0, 400 * np.nanmin(precision))

    return figure(
        f"{CHANNELS[name]}: the {process_label(mode)} score of the signal (line) and the stacked "
        "backgrounds, with the precision (red) and each half's optimal cut (dashed).",
        draw,
        {"ncols": 4, "loc": "lower center", "bbox_to_anchor": (0.5, 1), "columnspacing": 1},
        xlabel="ln(score / (1 − score))",
        ylabel="Events",
        yscale="log",
        xlim=_EDGES[[0, -1]],
        ylim=(1, 3 * top),
    )


def rivals(name: str, scored: Scored, mode: str, channel: Any) -> Iterator[Figure]:
    """Where the four regions divide the signal."""
    chosen = channel["cuts"][mode]["binned"]["halves"][0]
    if not chosen["rivals"]:
        return
    signal = scored.events.take(np.flatnonzero(scored.events.true_class == scored.signals[mode]))
    x, y = (_logit(signal.scores[:, scored.processes.index(rival)]) for rival in chosen["rivals"])

    def draw(axes: Any) -> None:
        *_, image = axes.hist2d(
            x, y, _EDGES, weights=signal.weights, cmap="Blues", norm=PowerNorm(0.4)
        )
        axes.figure.colorbar(image, label="Events")
        for line, edge in zip(
            (axes.axvline, axes.axhline), _logit(chosen["boundaries"]), strict=True
        ):
            line(edge, color="crimson", ls="--")

    xlabel, ylabel = (f"Logit of the {process_label(rival)} score" for rival in chosen["rivals"])
    yield figure(
        f"{CHANNELS[name]}: {process_label(mode)} events by the scores of their two largest "
        "backgrounds, with the first half's four regions.",
        draw,
        xlabel=xlabel,
        ylabel=ylabel,
    )


def combined(measured: Any, papers: str) -> Figure:
    modes = list(measured["precision"])
    methods = {"binned": "Four regions", "fit": "Fit, all modes free", "limit": "Statistical limit"}
    series = {
        label: [
            [measured[key][mode][method] for mode in modes]
            for key in ("precision", "simulation_error")
        ]
        for method, label in methods.items()
    }
    if theirs := paper.precision(papers, "binned"):
        series["The paper, four regions"] = [[theirs[m] / 100 for m in modes], [0] * len(modes)]

    def draw(axes: Any) -> None:
        for index, (label, estimates) in enumerate(series.items()):
            values, errors = 100 * np.array(estimates, float)
            axes.bar(
                np.arange(len(modes)) + 0.2 * index - 0.3, values, 0.2, yerr=errors, label=label
            )
        axes.set_xticks(range(len(modes)), map(process_label, modes))
        axes.tick_params(axis="x", which="both", length=0)

    return figure(
        "The channels together.", draw, {"loc": "upper left"}, ylabel="Precision [%]", yscale="log"
    )


def peaks(stored: Any) -> Figure:
    low, high = stored["range"]
    edges, histograms = np.linspace(low, high, _PEAK_BINS + 1), {}
    for boson, peak in stored["peaks"].items():
        values = np.reshape(peak["histogram"], (_PEAK_BINS, -1)).sum(axis=1)
        histograms[f"{boson} ({peak['sample']})"] = values, np.zeros(_PEAK_BINS)
    return figure(
        "The mass of the hadronic system, before any preselection.",
        lambda axes: draw_shapes(axes, edges, histograms),
        {"loc": "upper left"},
        xlabel="Mass [GeV]",
        ylabel="Share per GeV",
        xlim=stored["range"],
    )


def _logit(scores: Any) -> np.ndarray:
    return logit(np.asarray(scores, float)).clip(_EDGES[0], _EDGES[-1])


def _colour(index: int) -> Any:
    """Pale, so that the lines stand out."""
    return colormaps["Set2"](index % 8)


def _draw_matrix(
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
