"""From scores to precisions: by a cut, by four regions, and by a fit of all strengths."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hcol.files import write_json
from hcol.stats.precision import (
    CategoryYields,
    Estimate,
    combine_precisions,
    counting_precision,
    fit_strengths,
    migration,
    score_categories,
    strength_workspace,
)
from hcol.stats.precision_cuts import CutResult, four_region_cut, optimal_cut
from hcol_holistic.settings import Assumptions, Context
from hcol_holistic.stages.score import main_scores
from hcol_holistic.stages.scored import Scored
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.training_settings import MODES

MEASUREMENT = "measurement.json"
METHODS = ("cut", "binned", "fit", "fit_alone", "limit")
#: By mode, then by method. What is absent or None had too few simulated events.
Precisions = dict[str, dict[str, Estimate | None]]


def measure(context: Context) -> None:
    settings, out = context.settings, context.out
    rules = settings.measurement.min_effective_events, settings.measurement.max_categories
    channels, precisions, templates = {}, {}, {}
    for name in settings.channels:
        source = main_scores(out, name), Skimmed.open(out, settings.samples, name), settings
        scored = Scored.load(*source)
        precisions[name], cuts = _count(scored, rules[0])
        halves = score_categories(scored.events, scored.signals, *rules) or []
        templates[name] = {f"{name}_{half}": part for half, part in enumerate(halves)}
        fitted = _fit(context, name, templates[name], precisions[name])
        channels[name] = {
            **_as_json(precisions[name]),
            **classification(scored),
            "cuts": cuts,
            **fitted,
        }
        if name == "nunu":
            alone, _ = _count(Scored.load(*source, fusion=False), rules[0])
            channels[name]["without_fusion"] = _as_json(alone)
        context.progress(len(channels), len(settings.channels))

    together = _combine(list(precisions.values()))
    everything = {name: part for channel in templates.values() for name, part in channel.items()}
    fitted = _fit(context, "combined", everything, together)
    combined = {
        **_as_json(together),
        **fitted,
        "fit_channels": [c for c in templates if templates[c]],
    }
    content = {
        "channels": channels,
        "combined": combined,
        "extrapolation": _extrapolate(precisions, settings.assumptions),
    }
    context.save(MEASUREMENT, content)


def classification(scored: Scored) -> dict[str, Any]:
    """The accuracy and the migration matrix, with what they rest on."""
    result = migration(scored.events)
    matrix, errors = (np.ma.masked_invalid(m).tolist() for m in (result.matrix, result.errors))
    accuracy, error = result.accuracy or (None, None)
    return {
        "accuracy": accuracy,
        "accuracy_error": error,
        "migration": {"classes": scored.notes["classes"], "matrix": matrix, "errors": errors},
        "untrained": scored.processes[len(matrix) :],
        "test_events": scored.test_events,
    }


def _count(scored: Scored, min_effective: float) -> tuple[Precisions, dict[str, Any]]:
    precisions: Precisions = {
        mode: {"limit": Estimate(counting_precision(scored.produced[mode]), 0.0)}
        for mode in MODES
        if scored.produced.get(mode)
    }
    cuts: dict[str, Any] = {mode: {} for mode in scored.signals if mode in precisions}
    for mode in cuts:
        for method, choose in (("cut", optimal_cut), ("binned", four_region_cut)):
            result = choose(scored.events, scored.signals[mode], min_effective)
            precisions[mode][method] = result.precision
            cuts[mode][method] = _describe(result, scored.processes)
    return precisions, cuts


def _describe(result: CutResult, processes: list[str]) -> dict[str, Any]:
    halves = [
        {
            "rivals": [processes[r] for r in half.rivals],
            "boundaries": half.boundaries,
            "cuts": half.cuts,
        }
        for half in result.regions
    ]
    return {"signal": result.signal, "background": result.background, "halves": halves}


def _fit(
    context: Context,
    name: str,
    templates: Mapping[str, CategoryYields],
    precisions: Precisions,
) -> dict[str, Any]:
    """Write the workspace, and add the fit's errors to `precisions`."""
    if not templates:
        return {"categories": 0, "correlation": None}
    write_json(
        context.output(f"workspaces/{name}.json"), strength_workspace(templates), indent=None
    )
    correlation = None
    if result := fit_strengths(templates):
        for mode, estimate in result.floating.items():
            precisions[mode] |= {"fit": estimate, "fit_alone": result.alone[mode]}
        correlation = {"modes": list(result.floating), "matrix": result.correlation.tolist()}
    categories = sum(len(part.background) for part in templates.values())
    return {"categories": categories, "correlation": correlation}


def _combine(channels: list[Precisions]) -> Precisions:
    """A counted precision is combined only where every channel that has the mode gives one."""
    combined: Precisions = {}
    for mode in MODES:
        for method in ("cut", "binned", "limit"):
            if parts := [channel[mode].get(method) for channel in channels if mode in channel]:
                known = [part for part in parts if part]
                value = combine_precisions(known) if len(known) == len(parts) else None
                combined.setdefault(mode, {})[method] = value
    return combined


def _extrapolate(channels: Mapping[Any, Precisions], assumptions: Assumptions) -> dict[str, Any]:
    """The four-region precision of each way to make a Higgs. Three of them are assumed."""
    electron = 1 + assumptions.electron_penalty
    sources = {
        "mumu": ("mumu", 1),
        "nunu": ("nunu", 1),
        "ee": ("mumu", electron),
        "tautau": ("mumu", electron * (1 + assumptions.tau_penalty)),
        "qq": ("nunu", 1),
    }
    rows: dict[str, Precisions] = {name: {} for name in sources if sources[name][0] in channels}
    for name, row in rows.items():
        source, factor = sources[name]
        for mode, by_method in channels[source].items():
            binned = by_method.get("binned")
            row[mode] = {"binned": binned and Estimate(*(each * factor for each in binned))}
    rows["all"] = _combine(list(rows.values()))
    return {
        name: {"assumed": name not in channels, **_as_json(row, ("binned",))}
        for name, row in rows.items()
    }


def _as_json(precisions: Precisions, methods: tuple[str, ...] = METHODS) -> dict[str, Any]:
    return {
        key: {
            mode: {method: (by_method.get(method) or (None, None))[index] for method in methods}
            for mode, by_method in precisions.items()
        }
        for index, key in enumerate(("precision", "simulation_error"))
    }
