"""The results and the page of a stage that measures learning curves."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hcol.report.page import Figure, Section, Table, write_page
from hcol.report.plots import figure
from hcol_holistic.report.wording import CHANNELS, TOO_FEW, network_label, percent, process_label
from hcol_holistic.settings import Context
from hcol_holistic.stages.curves import TARGET_SIZE
from hcol_holistic.training_settings import MODES

Curves = Mapping[str, Mapping[str, Any]]


def publish(
    context: Context, folder: str, title: str, channel: str, text: str, curves: Curves
) -> None:
    """Write `results.json` and `report.html` in `folder`."""
    _, page = context.outputs([f"{folder}/results.json", f"{folder}/report.html"])
    training = context.settings.training
    subtitle = f"{CHANNELS[channel]} channel; {network_label(training)}."
    write_page(page, title, subtitle, list(_sections(text, curves)))
    content = {"channel": channel, "training": training.model_dump(), "curves": curves}
    context.save(f"{folder}/results.json", content)


def _sections(text: str, curves: Curves) -> Iterator[Section]:
    names = list(dict.fromkeys(name for curve in curves.values() for name in curve["laws"]))
    modes = [mode for mode in MODES if f"precision/{mode}" in names]
    shown = {"accuracy": "Accuracy"} | {f"precision/{m}": process_label(m) for m in modes}
    compared = [
        plot(title, {label: (curve, name) for label, curve in curves.items()}, name != "accuracy")
        for name, title in shown.items()
    ]
    note = (
        "Each point is one training, with its test sample's uncertainty. Precisions are "
        "√(S + B) / S at the optimal cut. Lines are fits of a N^-α + c. Sizes that the samples "
        "cannot fill are left out."
    )
    yield Section("Accuracy and precision", [text, note, _values(curves, shown), *compared])
    if len(curves) > 1:
        yield Section("Differences", [_differences(curves, shown)])
    else:
        (curve,) = curves.values()
        classes = [name.partition("/")[2] for name in names if name.startswith("efficiency/")]
        efficiencies = {process_label(c): (curve, f"efficiency/{c}") for c in classes}
        confusions = (
            plot(
                f"Share taken for {process_label(mode)}",
                {process_label(c): (curve, f"confusion/{c}/{mode}") for c in classes if c != mode},
            )
            for mode in modes
        )
        yield Section(
            "Efficiencies and confusions", [plot("Efficiency", efficiencies), *confusions]
        )
        shown |= {
            name: name.replace("/", ": ", 1).replace("/", " as ")
            for name in names
            if name not in shown
        }
    yield Section("Fitted laws", [_laws(curves, shown)])


def plot(title: str, series: Mapping[str, tuple[Any, str]], is_precision: bool = False) -> Figure:
    """`series` gives, by label, a curve and the name of one of its figures."""

    def draw(axes: Axes) -> None:
        for index, (label, (curve, name)) in enumerate(series.items()):
            known = [
                (p["size"], *p["figures"][name]) for p in curve["points"] if p["figures"].get(name)
            ]
            sizes, values, errors = np.reshape(known, (-1, 3)).T
            style: Any = {"fmt": "os^Dv<>P"[index % 8], "ms": 4, "lw": 1, "color": f"C{index}"}
            axes.errorbar(sizes, 100 * values, 100 * errors, label=label, **style)
            if law := curve["laws"].get(name):
                largest = max(TARGET_SIZE, curve["points"][-1]["size"])
                sizes = np.geomspace(law["smallest_size"], largest, 60)
                line = law["a"][0] * sizes ** -law["alpha"][0] + law["c"][0]
                axes.plot(sizes, 100 * line, color=f"C{index}", lw=1.2)
        axes.set_xscale("log")
        if is_precision and (limit := curve["points"][-1]["limits"].get(name.partition("/")[2])):
            axes.axhline(100 * limit, color="grey", ls=":", label="Statistical limit")
            axes.set_ylim(bottom=0)

    ylabel = f"Precision of {title} [%]" if is_precision else f"{title} [%]"
    caption = f"{ylabel.removesuffix(' [%]')} against the training size."
    return figure(caption, draw, xlabel="Training events of each class", ylabel=ylabel)


def _values(curves: Curves, shown: Mapping[str, str]) -> Table:
    rows = [["Curve", "Events per class", "Seeds", *shown.values()]]
    for label, curve in curves.items():
        for size, runs in _by_size(curve).items():
            cells = [percent(_mean(runs, name), 1 if name == "accuracy" else 2) for name in shown]
            rows.append([label, f"{size:,}", str(len(runs)), *cells])
    return Table(
        rows,
        "In percent: the mean over seeds, with their scatter and the test sample's uncertainty.",
    )


def _differences(curves: Curves, shown: Mapping[str, str]) -> Table:
    (first, reference), *others = ((label, _by_size(curve)) for label, curve in curves.items())
    rows = [["Curve", "Events per class", *shown.values()]]
    for label, runs in others:
        for size in (size for size in runs if size in reference):
            pairs = ((_mean(runs[size], name), _mean(reference[size], name)) for name in shown)
            cells = (f"{a[0] / b[0] - 1:+.1%}" if a and b and b[0] else TOO_FEW for a, b in pairs)
            rows.append([label, f"{size:,}", *cells])
    return Table(rows, f"Relative to the curve “{first}”. A larger precision is worse.")


def _by_size(curve: Mapping[str, Any]) -> dict[int, list[dict[str, Any]]]:
    """The figures of each seed."""
    runs: dict[int, list[dict[str, Any]]] = {}
    for point in curve["points"]:
        runs.setdefault(point["size"], []).append(point["figures"])
    return dict(sorted(runs.items()))


def _mean(runs: list[dict[str, Any]], name: str) -> tuple[float, float] | None:
    if not all(run.get(name) for run in runs):
        return None
    values, errors = np.array([run[name] for run in runs]).T
    scatter = values.std(ddof=1) if len(runs) > 1 else 0
    return values.mean(), np.hypot(scatter, errors.mean())


def _laws(curves: Curves, shown: Mapping[str, str]) -> Table:
    rows = [["Figure", "Curve", "a", "α", "c [%]", f"At {TARGET_SIZE:,} [%]", "χ²/ndf"]]
    for name, title in shown.items():
        for label, curve in curves.items():
            cells = ["needs three sizes", "", "", "", ""]
            if law := curve["laws"].get(name):
                cells = [
                    "{:.3g} ± {:.2g}".format(*law["a"]),
                    "{:.2f} ± {:.2f}".format(*law["alpha"]),
                    percent(law["c"]) + "*" * law["at_bound"],
                    percent(law["extrapolated"]),
                    f"{law['chi2']:.1f}/{law['degrees_of_freedom']}",
                ]
            rows.append([title, label, *cells])
    return Table(rows, "y = a N^-α + c. * marks a fit that ended at a limit of c or α.")
