"""The last stage: results.json, and the report that shows it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hcol.files import read_json, sha256_of
from hcol.report.page import Section, write_page
from hcol.report.record import lost_files, settings_and_versions
from hcol.study import common_results
from hcol_holistic.report import figures, tables
from hcol_holistic.report.wording import CHANNELS, network_label
from hcol_holistic.settings import Context, HolisticSettings
from hcol_holistic.stages.measure import MEASUREMENT
from hcol_holistic.stages.peaks import PEAKS
from hcol_holistic.stages.score import main_scores, model_notes
from hcol_holistic.stages.scored import Scored
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import main_model

_IN_PERCENT = "Precision in percent, with the simulation's uncertainty."


def report(context: Context) -> None:
    out, settings = context.out, context.settings
    page_path, _ = context.outputs(["report.html", "results.json"])
    results = _gather(context)
    subtitle = (
        f"{settings.luminosity_fb / 1000:g} ab⁻¹ at {settings.selection.energy:g} GeV; "
        f"{network_label(settings.training)}, {settings.training.inputs} inputs."
    )
    write_page(
        page_path, "Hadronic Higgs decays", subtitle, list(_sections(out, settings, results))
    )
    context.save("results.json", results)


def _gather(context: Context) -> dict[str, Any]:
    results = context.load(MEASUREMENT) | common_results(context, ("pyhf", "torch"))
    for name, channel in results["channels"].items():
        path = context.out / (model := main_model(context.out, name))
        channel["network"] = {"file": model, "sha256": sha256_of(path), **model_notes(path)}
    for name, sample in results["samples"].items():
        sample["channel"] = context.settings.samples[name].channel
    results["peaks"] = context.load(PEAKS)["peaks"]
    for peak in results["peaks"].values():
        del peak["histogram"]
    return results


def _sections(out: Path, settings: HolisticSettings, results: Any) -> Iterator[Section]:
    if results["failed_files"]:
        yield Section("Lost files", [lost_files(results)])
    yield Section("Precision", list(_combined(results)))
    for name in results["channels"]:
        yield Section(f"{CHANNELS[name]} channel", list(_channel(out, settings, name, results)))
    assumed = settings.assumptions
    yield Section(
        "Other channels",
        [
            "The rows marked as assumed are not simulated: eeH is taken to be "
            f"{assumed.electron_penalty:.0%} worse than μμH, ττH {assumed.tau_penalty:.0%} worse "
            "again, and qqH as good as ννH.",
            tables.extrapolation(results),
        ],
    )
    yield Section(
        "Samples",
        [
            *(tables.cutflow(results, name) for name in results["channels"]),
            tables.cross_sections(results),
            "The paper's yield for qq is ten times its cross section times its luminosity; the "
            "yields here are that product. Its WW row matches one lepton flavour and charge, and "
            "its ννqq row is about half of Pythia's.",
        ],
    )
    if results["peaks"]:
        yield Section("Mass peaks", [tables.peaks(results), figures.peaks(read_json(out / PEAKS))])
    yield Section("Record", settings_and_versions(results))


def _combined(results: Any) -> Iterator[Any]:
    names, combined = list(results["channels"]), results["combined"]
    papers = "combined" if len(names) > 1 else names[0]
    yield (
        "Each half of the test events is counted in regions that were chosen on the other half. A "
        "sample of which no simulated event passes counts as if one had, so small samples tend "
        "to give a worse precision. The paper has another generator and detector, the "
        "full network, and up to 1,000,000 training events of each class."
    )
    label = " and ".join(CHANNELS[name] for name in names)
    yield tables.precisions(combined, papers, f"{label}. {_IN_PERCENT}")
    if left_out := [CHANNELS[name] for name in names if name not in combined["fit_channels"]]:
        yield f"The fit leaves out {' and '.join(left_out)}, for too few simulated events."
    yield figures.combined(combined, papers)
    caption = (
        f"Correlations of the strengths, from one fit over {combined['categories']} categories."
    )
    yield from figures.correlation(caption, combined)


def _channel(out: Path, settings: HolisticSettings, name: str, results: Any) -> Iterator[Any]:
    channel = results["channels"][name]
    yield tables.precisions(channel, name, _IN_PERCENT)
    if name == "nunu":
        simulated = {sample.process for sample in settings.samples.values() if sample.fusion}
        assumed = [mode for mode in channel["precision"] if mode not in simulated]
        gain = f"an assumed {settings.assumptions.fusion_gain:.0%} for {', '.join(assumed)}"
        yield f"Those include WW fusion: {gain if assumed else 'its simulated samples'}."
        caption, methods = "The same without WW fusion.", ("cut", "binned", "limit")
        yield tables.precisions(channel["without_fusion"], "nunu without fusion", caption, methods)
    if channel["untrained"]:
        yield (
            f"Too few events of {', '.join(channel['untrained'])} were selected to train on. They "
            "have no class of their own, and still count as background."
        )
    yield tables.efficiencies(name, channel)
    yield tables.regions(channel)
    yield figures.migration(name, channel)
    scored = Scored.load(
        main_scores(out, name), Skimmed.open(out, settings.samples, name), settings
    )
    for mode in channel["cuts"]:
        yield figures.scores(name, scored, mode, channel, settings.measurement.min_effective_events)
    yield from figures.rivals(name, scored, list(channel["cuts"])[-1], channel)
    yield from figures.correlation(f"{CHANNELS[name]}: correlations of the strengths.", channel)
