"""The last stage: results.json, and the report that shows it."""

from collections.abc import Iterator
from typing import Any

from hcol.report.page import Listing, Section, Table, write_page
from hcol.report.record import lost_files, settings_and_versions
from hcol_hmumu.report import figures, paper, tables
from hcol_hmumu.report.results import gather
from hcol_hmumu.report.view import View, label, title
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.fill import MASS_HISTOGRAMS
from hcol_hmumu.stages.fit import CURVES, workspace_name

_BIASED = (
    "This fit finds μ = {mu:.2f} in background alone. The interval and the limits below leave "
    "that bias out, so do not quote them."
)


def report(context: Context) -> None:
    settings, histograms = context.settings, context.load(MASS_HISTOGRAMS)
    page_path, _ = context.outputs(["report.html", "results.json"])
    view = View(gather(context, histograms))
    selected = sum(sample["events_selected"] for sample in view.results["samples"].values())
    subtitle = f"{settings.luminosity_fb:g} fb⁻¹, from {selected:,} selected events."
    if any(sample.is_generated for sample in settings.samples.values()):
        interactions = "on" if settings.simulation.multiparton_interactions else "off"
        subtitle += f" Generated with Pythia 8, multi-parton interactions {interactions}."
    fitted = view.results["inference"]
    workspace = context.load(workspace_name(fitted["model"], f"{fitted['data']}_floating"))
    sections = list(_sections(view, histograms, context.load(CURVES), workspace))
    write_page(page_path, "H → μμ from gluon fusion", subtitle, sections)
    context.save("results.json", view.results)


def _sections(view: View, histograms: Any, curves: Any, workspace: Any) -> Iterator[Section]:
    if lost := view.results["failed_files"]:
        lost_data = any(file["dataset"] in view.samples("data") for file in lost)
        advice = "Data are lost, so lower luminosity_fb to that of the sections that remain."
        yield Section("Lost files", [lost_files(view.results, advice if lost_data else "")])

    samples = view.results["samples"]
    if noted := [f"{name}: {note}" for name in samples for note in samples[name].get("notes", ())]:
        yield Section("Notes on the selection", noted)

    best, inference = view.best, view.results["inference"]
    unblinded = [tables.observed(view)] if best["observed"] else []
    yield Section(
        "Significance",
        [
            "S is the kinematic inputs, and J adds jet substructure. The paper has other samples, "
            "and states neither its mass window nor its nuisances: what can be compared is the "
            "gain from S to J.",
            tables.significance(view),
            "The spurious signal is what the floating fit finds in simulated background alone, in "
            "units of its uncertainty. A significance is only as good as this is small, and the "
            "error shows how far the size of the simulated sample lets one tell.",
            *(
                f"{title(row)} has no significance, since {row['significance_null_reason']}."
                for row in view.rows
                if row["significance"] is None
            ),
            *([tables.gains(view)] if view.results["gain_from_substructure"] else []),
            *unblinded,
            figures.roc(view),
            figures.spectrum(view, best, histograms[label(best)], curves[label(best)]),
        ],
    )
    yield Section(
        "Cutflow",
        [
            tables.cutflow(
                view, "yield", "Expected events: σ·L times the share of the weight left."
            ),
            tables.cutflow(view, "events", "Events in the samples."),
        ],
    )
    scanned = [figures.strength_scan(view)] if view.results["strength_scan"] else []
    yield Section("Independence", [tables.dependence(view), figures.independence(view), *scanned])
    yield Section(
        "Mass shapes",
        [
            "If a score is independent of the mass, all its categories have one shape.",
            *(
                figures.mass_shapes(view, r, histograms[label(r)], "background", 10)
                for r in view.rows
            ),
            *(
                figures.mass_shapes(view, r, histograms[label(r)], "signal", 40)
                for r in view.featured
            ),
        ],
    )
    yield Section(
        "Categories", [*(figures.yields(view, row) for row in view.featured), *_tables(view)]
    )
    data = "the observed data" if inference["data"] == "observed" else "Asimov data for μ = 1"
    yield Section(
        "Signal strength",
        [
            f"{title(best)}, with the background floating, on {data}.",
            *([_BIASED.format(**best["spurious_signal"])] if best["significance"] is None else []),
            tables.strength(inference),
            tables.impacts(inference),
            tables.injections(inference),
            *figures.strength(inference, workspace, curves[inference["model"]]["edges"]),
        ],
    )
    notes = [f"{label(row)}: {note}" for row in view.rows for note in row["notes"]]
    rules = [Listing("Rules that the fits applied", "\n".join(notes))] if notes else []
    yield Section("Record", [*rules, *settings_and_versions(view.results)])


def _tables(view: View) -> Iterator[Table]:
    for row in [*view.featured, *(row for row in view.rows if row not in view.featured)]:
        yield tables.categories(view, row)
        if label(row) in paper.CATEGORIES:
            yield tables.paper_categories(row)
