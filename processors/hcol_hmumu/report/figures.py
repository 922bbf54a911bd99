"""The report's figures."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import hist
import mplhep
import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from hcol.report.fit_plots import draw_cls, draw_impacts, draw_scan, draw_yields
from hcol.report.page import Figure
from hcol.report.plots import draw_curves, draw_shapes, draw_stack, figure
from hcol.stats.intervals import Impact
from hcol.stats.limits import cls_scan
from hcol.stats.yields import Prediction, yields as fitted_yields
from hcol_hmumu.report.view import Row, View, category_names, title
from hcol_hmumu.stages.fill import nominal_of

_MASS = "Dimuon mass [GeV]"
#: The levels of the paper's independence test.
_LEVELS = (0.05, 0.215)


def roc(view: View) -> Figure:
    curves = {
        f"{title(row)}: {row['auc']:.3f}": (
            row["roc"]["background_efficiency"],
            row["roc"]["signal_efficiency"],
        )
        for row in view.rows
    }
    return figure(
        "ROC curves, with the area under each.",
        lambda axes: draw_curves(axes, curves, len({row["features"] for row in view.rows})),
        legend={"loc": "lower right"},
        xlabel="Background efficiency",
        ylabel="Signal efficiency",
        xlim=(0, 1),
        ylim=(0, 1),
    )


def independence(view: View) -> Figure:
    def draw(axes: Axes) -> None:
        places = np.arange(len(view.rows))
        for role, shift in (("signal", -0.12), ("background", 0.12)):
            tests = [row["dependence"][role] for row in view.rows]
            means, spreads = (
                [test[f"sqrt_v_{key}"] for test in tests] for key in ("mean", "spread")
            )
            axes.errorbar(means, places + shift, xerr=spreads, fmt="o", label=role.capitalize())
        for level, dashes in zip(_LEVELS, ("--", ":"), strict=True):
            axes.axvline(ndtri(1 - level / 2), color="grey", ls=dashes, label=f"α = {level}")
        axes.set_yticks(places, [title(row) for row in view.rows])
        axes.set_yticks([], minor=True)
        axes.invert_yaxis()
        axes.set_xscale("log", base=2)

    sizes = {role: test["sample_size"] for role, test in view.rows[0]["dependence"].items()}
    caption = (
        f"√V and its spread over samples of {sizes['signal']:,} signal or {sizes['background']:,} "
        "background events. To the right of a line, independence is rejected at that level."
    )
    return figure(caption, draw, legend={"loc": "lower right"}, xlabel="√V")


def strength_scan(view: View) -> Figure:
    trials = view.results["strength_scan"]

    def draw(axes: Axes) -> None:
        for side, name in enumerate(dict.fromkeys(trial["name"] for trial in trials)):
            tried = [trial for trial in trials if trial["name"] == name]
            points = [(max(t["dcor_signal"], t["dcor_background"]), t["auc"]) for t in tried]
            (line,) = axes.plot(*np.transpose(points), "o-", label=title(tried[0]))
            for trial, point in zip(tried, points, strict=True):
                style: Any = {"textcoords": "offset points", "color": line.get_color(), "size": 9}
                place, align = [((5, -11), "left"), ((-5, 4), "right")][side % 2]
                axes.annotate(f"{trial['strength']:g}", point, place, ha=align, **style)
        axes.margins(0.15)

    caption = "AUC against the unbiased R on the first fold, with λ beside each point."
    return figure(caption, draw, xlabel="The larger R of signal and background", ylabel="AUC")


def strength(inference: Row, workspace: dict[str, Any], edges: np.ndarray) -> Iterator[Figure]:
    """The plots of the fit that `inference` reports."""
    scan = inference["scan"]["mu"], inference["scan"]["q"]
    caption = "The profile likelihood, with the lines of one and two standard deviations."
    yield figure(caption, partial(draw_scan, scan=scan))
    limit = inference["upper_limit"]
    if ends := [mu for mu in (limit["observed"], *limit["expected"]) if mu]:
        tested = cls_scan(workspace, np.linspace(0, 1.25 * max(ends), 25))
        caption = "CLs. Each upper limit is where its curve crosses the red line."
        yield figure(caption, partial(draw_cls, scan=tested))
    yield _last_category(workspace, edges, is_real=inference["data"] == "observed")
    if impacts := [Impact(**each) for each in inference["impacts"]]:
        caption = "The impacts on μ (bars), and the pulls (points)."
        yield figure(caption, partial(draw_impacts, impacts=impacts))


def _last_category(workspace: dict[str, Any], edges: np.ndarray, is_real: bool) -> Figure:
    name = workspace["channels"][-1]["name"]
    fitted = fitted_yields(workspace, binning={name: (edges, _MASS)}, most_bins=40)
    # The shapes that make up the floating background mean nothing one by one.
    region = fitted[name]
    signal = {key: values for key, values in region.samples.items() if key in fitted.signal}
    samples = {"Background": region.total - sum(signal.values()), **signal}
    shown = Prediction({name: region._replace(samples=samples)}, fitted.signal)
    caption = f"The {'data' if is_real else 'Asimov data'} of the last category, and the fit."
    return figure(caption, partial(draw_yields, yields=shown, region=name), size=(6.4, 5.6))


def mass_shapes(view: View, row: Row, histogram: hist.Hist, role: str, bins: int) -> Figure:
    nominal = _nominal(histogram, view.samples(role))
    edges, (values, variances) = _coarse(
        nominal.axes["mass"].edges, bins, nominal.values(), nominal.variances()
    )
    names = category_names(view.efficiency_edges(row))
    shapes = dict(zip(names, zip(values, np.asarray(variances), strict=True), strict=True))
    return figure(
        f"{title(row)}: the simulated {role} in each category of signal efficiency.",
        lambda axes: draw_shapes(axes, edges, shapes),
        legend={"loc": "upper right", "ncols": 2},
        xlabel=_MASS,
        ylabel="Fraction per GeV",
        xlim=edges[[0, -1]],
        ylim=(0, None),
    )


def yields(view: View, row: Row) -> Figure:
    edges = view.efficiency_edges(row)

    def draw(axes: Axes) -> None:
        draw_stack(axes, edges, view.yields(row, "background"), histtype="fill", alpha=0.45)
        draw_stack(axes, edges, view.yields(row, "signal"), histtype="step", linewidth=2)
        for edge in edges[1:-1]:
            axes.axvline(edge, color="black", ls=":", lw=1)

    return figure(
        f"{title(row)}: events in each category, with signal and background each stacked.",
        draw,
        legend={"loc": "upper right", "ncols": 4, "frameon": True, "framealpha": 1},
        xlabel="Signal efficiency [%]",
        ylabel="Events",
        yscale="log",
        xlim=(0, 100),
        ylim=(0.3, 30 * view.total(row, "background").max()),
    )


def spectrum(view: View, row: Row, histogram: hist.Hist, fitted: dict[str, Any]) -> Figure:
    """The smooth model beside the simulation and any unblinded data, over all categories."""
    fine = fitted["edges"]
    simulated = _nominal(histogram, view.samples("background")).project("mass")
    signal, background = (
        sum(fitted["curves"][name].sum(axis=0) for name in view.samples(role)) / np.diff(fine)
        for role in ("signal", "background")
    )
    points = {"Simulated background": (simulated.values(), simulated.variances())}
    if fitted["data"] is not None:
        points["Data"] = (fitted["data"].sum(axis=0),) * 2
    magnified = 10 ** max(0, int(np.log10(background.max() / signal.max())))

    def draw(axes: Axes) -> None:
        centres = (fine[1:] + fine[:-1]) / 2
        axes.plot(centres, background, label="Smooth background")
        axes.plot(centres, magnified * signal, color="C2", label=f"Signal × {magnified:,}")
        for (name, sums), colour in zip(points.items(), ("grey", "black"), strict=False):
            edges, (values, variances) = _coarse(fine, 40, *sums)
            density, error = values / np.diff(edges), np.sqrt(variances) / np.diff(edges)
            style: Any = {"histtype": "errorbar", "color": colour, "markersize": 5}
            mplhep.histplot(density, edges, yerr=error, label=name, ax=axes, **style)

    return figure(
        f"{title(row)}: the model that is fitted, summed over the categories.",
        draw,
        xlabel=_MASS,
        ylabel="Events per GeV",
        xlim=fine[[0, -1]],
        ylim=(0, None),
    )


def _nominal(histogram: hist.Hist, samples: list[str]) -> Any:
    return sum(nominal_of(histogram, name) for name in samples)


def _coarse(edges: np.ndarray, bins: int, *contents: Any) -> tuple[np.ndarray, list[np.ndarray]]:
    """Merge the last axis into about this many bins. One that holds a blinded NaN is NaN."""
    starts = np.unique(np.linspace(0, len(edges) - 1, bins + 1).astype(int))
    return edges[starts], [np.add.reduceat(each, starts[:-1], axis=-1) for each in contents]
