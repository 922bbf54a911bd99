"""The report's tables, each from the content of results.json."""

import math
from collections.abc import Iterator
from typing import Any

from hcol.report.page import Table
from hcol_holistic.report import paper
from hcol_holistic.report.wording import CHANNELS, percent, process_label

_METHODS = {
    "cut": "Optimal cut",
    "binned": "Four regions",
    "fit_alone": "Fit, other modes fixed",
    "fit": "Fit, all modes free",
    "limit": "Statistical limit",
}
_CUTS = {
    "all": "Produced",
    "pt": "pT",
    "missing_mass": "Missing mass",
    "visible_mass": "Visible mass",
    "muon_pair": "Muon pair",
}
_NONE = "–"


def precisions(measured: Any, papers: str, caption: str, methods: Any = _METHODS) -> Table:
    modes = list(measured["precision"])
    rows = [["", *map(process_label, modes)]]
    for method in methods:
        rows += _beside_paper(_METHODS[method], measured, papers, method, modes)
    return Table(rows, caption)


def extrapolation(results: Any) -> Table:
    modes = list(results["combined"]["precision"])
    rows = [["", *map(process_label, modes)]]
    for name, row in results["extrapolation"].items():
        label = CHANNELS[name] + " (assumed)" * row["assumed"]
        papers = name if name != "all" or len(results["channels"]) > 1 else ""
        rows += _beside_paper(label, row, papers, "binned", modes)
    return Table(rows, "Precision in percent, from four regions.")


def _beside_paper(
    label: str, measured: Any, papers: str, method: str, modes: list[str]
) -> Iterator[list[str]]:
    values, errors = measured["precision"], measured["simulation_error"]
    yield [
        label,
        *(percent((values[m][method], errors[m][method])) if m in values else _NONE for m in modes),
    ]
    if theirs := paper.precision(papers, method):
        yield ["\u2003the paper", *(f"{theirs[mode]:.2f}" for mode in modes)]


def efficiencies(name: str, channel: Any) -> Table:
    matrix, errors = channel["migration"]["matrix"], channel["migration"]["errors"]
    network, is_papers = channel["network"], name == "mumu"
    rows = [["Class", "Training events", "Efficiency [%]", "The paper"]]
    for index, process in enumerate(network["classes"]):
        rows.append(
            [
                process_label(process),
                f"{network['training_events'][index]:,}",
                percent((matrix[index][index], errors[index][index]), 1),
                paper.EFFICIENCY.get(process, _NONE) if is_papers else _NONE,
            ]
        )
    accuracy = percent((channel["accuracy"], channel["accuracy_error"]), 1)
    rows.append(
        ["Accuracy (their mean)", "", accuracy, f"about {paper.ACCURACY}" if is_papers else _NONE]
    )
    return Table(rows, f"The network of epoch {network['best_epoch']}, on the test events.")


def regions(channel: Any) -> Table:
    def listed(values: Any) -> str:
        return ", ".join("unused" if value is None else f"{value:.3g}" for value in values)

    rows = [["Decay", "S", "B", "Optimal cut", "Boundaries", "Cuts in the four regions"]]
    for mode, chosen in channel["cuts"].items():
        lead = [
            process_label(mode),
            f"{chosen['cut']['signal']:,.0f}",
            f"{chosen['cut']['background']:,.0f}",
        ]
        for single, four in zip(chosen["cut"]["halves"], chosen["binned"]["halves"], strict=True):
            edges = zip(four["rivals"], four["boundaries"], strict=True)
            boundaries = ", ".join(f"{rival} at {edge:.2g}" for rival, edge in edges)
            rows.append([*lead, listed(single["cuts"]), boundaries, listed(four["cuts"])])
            lead = ["", "", ""]
    return Table(
        rows,
        "S and B after the optimal cut, and the thresholds for each half of the test events. The "
        "regions are low-low, low-high, high-low and high-high.",
    )


def cutflow(results: Any, channel: str) -> Table:
    samples = {
        n: sample["cutflow"]
        for n, sample in results["samples"].items()
        if sample["channel"] == channel
    }
    cuts = [cut for cut in _CUTS if any(cut in sample for sample in samples.values())]
    rows = [
        ["Sample", *(_CUTS[cut] for cut in cuts), "Efficiency [%]", "The paper", "Simulated, left"]
    ]
    for name, sample in samples.items():
        first, last = sample["all"], list(sample.values())[-1]
        share = last["yield"] / first["yield"]
        error = math.sqrt(abs(share * (1 - share)) / first["events"])
        rows.append(
            [
                name,
                *(f"{sample[cut]['yield']:,.0f}" if cut in sample else _NONE for cut in cuts),
                percent((share, error) if last["events"] else None),
                f"{e:.2f}" if (e := paper.PRESELECTION_EFFICIENCY.get(name)) else _NONE,
                f"{last['events']:,}",
            ]
        )
    return Table(rows, f"{CHANNELS[channel]}: the events expected after each cut.")


def cross_sections(results: Any) -> Table:
    rows = [["Sample", "Used", "The generator", "The paper", "Simulated events"]]
    for name, sample in results["samples"].items():
        ours = (sample["cross_section_pb"], sample["generator_cross_section_pb"])
        values = (*(pb and 1e3 * pb for pb in ours), paper.CROSS_SECTION.get(name))
        cells = (f"{float(f'{fb:.3g}'):,.10g}" if fb else _NONE for fb in values)
        rows.append([name, *cells, f"{sample['cutflow']['all']['events']:,}"])
    return Table(rows, "Cross sections times branching ratios, in fb.")


def peaks(results: Any) -> Table:
    rows = [["Boson", "Sample", "Centre [GeV]", "Half-width [%]", "The paper"]]
    for boson, peak in results["peaks"].items():
        width = f"{100 * peak['half_width'] / peak['centre']:.1f}"
        theirs = paper.MASS_RESOLUTION.get(boson, _NONE)
        rows.append([boson, peak["sample"], f"{peak['centre']:.1f}", width, theirs])
    return Table(
        rows,
        "The narrowest range with 68% of the events. It includes the boson's own width, lost "
        "neutrinos and radiated photons.",
    )
