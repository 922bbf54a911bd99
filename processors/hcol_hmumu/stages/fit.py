"""Build each discriminator's workspaces and fit them, then again with blocks of events left out."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import hist
import numpy as np

from hcol import fit as fit_workspace
from hcol.columns import Branches
from hcol.files import write_json
from hcol.stats.peak_search import PeakSearch, PeakSettings, Spurious, build_peak_search
from hcol.study import Folds, SkimmedSamples
from hcol_hmumu.settings import Context, HmumuSettings
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.fill import (
    MASS_HISTOGRAMS,
    FillProcessor,
    data_events,
    expected_yields,
    nominal_of,
)
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.score_layout import FOLDER

FITS = "fits.json"
CURVES = "histograms/curves.hcol"
REPLICAS = "replicas.json"


def workspace_name(label: str, kind: str) -> str:
    return f"workspaces/{label}_{kind}.json"


@dataclass(frozen=True)
class Fitter:
    #: The samples of each role.
    roles: dict[str, list[str]]
    rates: dict[str, dict[str, float]]
    settings: PeakSettings

    @classmethod
    def of(cls, settings: HmumuSettings) -> "Fitter":
        roles = {
            role: [name for name, sample in settings.samples.items() if sample.role == role]
            for role in ("signal", "background", "data")
        }
        simulated = roles["signal"] + roles["background"]
        sizes = {name: settings.samples[name].rate_uncertainty for name in simulated}
        rates = {f"rate_{name}": {name: size} for name, size in sizes.items() if size}
        if settings.luminosity_uncertainty:
            rates["luminosity"] = dict.fromkeys(simulated, settings.luminosity_uncertainty)
        return cls(roles, rates, settings.fit)

    def search(self, histogram: hist.Hist) -> PeakSearch:
        return build_peak_search(histogram, **self.roles, rates=self.rates, settings=self.settings)

    def __call__(self, task: tuple[hist.Hist, dict[str, Path]]) -> tuple[Any, Any]:
        histogram, paths = task
        search = self.search(histogram)
        for kind, path in paths.items():
            data, _, model = kind.partition("_")
            write_json(path, getattr(getattr(search, data), model), indent=None)
        known, floating = map(fit_workspace, search.expected)
        withheld = why_meaningless(search.spurious)
        observed = _observed(search)
        if observed and withheld:
            observed["significance"] = None
        row = {
            "significance": None if withheld else known.significance,
            "significance_floating": None if withheld else floating.significance,
            "significance_null_reason": withheld,
            "mu_error": known.mu_error,
            "mu_error_floating": floating.mu_error,
            "spurious_signal": search.spurious._asdict(),
            "categories": self._categories(histogram),
            "observed": observed,
            "notes": [*search.notes, *known.notes, *floating.notes],
        }
        return row, {"edges": search.edges, "curves": search.curves, "data": search.data}

    def _categories(self, histogram: hist.Hist) -> list[dict[str, Any]]:
        simulated = self.roles["signal"] + self.roles["background"]
        sums = {name: nominal_of(histogram, name).project("category").view() for name in simulated}
        return [
            {
                "yields": {name: float(view.value[category]) for name, view in sums.items()},
                "errors": {name: math.sqrt(view.variance[category]) for name, view in sums.items()},
            }
            for category in range(len(histogram.axes["category"]))
        ]


def why_meaningless(spurious: Spurious) -> str | None:
    """Why no significance can be quoted beside this spurious signal, if so.

    >>> why_meaningless(Spurious(signal=3.7, noise=1.7, mu=1.6)) is None
    True
    """
    if abs(spurious.signal) <= max(1, 3 * spurious.noise):
        return None
    return (
        f"the fit finds a signal of {spurious.signal:+.1f} ± {spurious.noise:.1f}σ in background "
        "alone, which is more than 1σ and than three times its noise: the background's mass "
        "shape is not one that the models describe"
    )


def _observed(search: PeakSearch) -> dict[str, float | None] | None:
    if search.observed is None or search.blinded:
        return None
    result = fit_workspace(search.observed.floating)
    return {"significance": result.significance, "mu": result.mu, "mu_error": result.mu_error}


def fit(context: Context) -> None:
    fitter, histograms = Fitter.of(context.settings), context.load(MASS_HISTOGRAMS)
    kinds = ["expected_known", "expected_floating"]
    if data_events(histograms, fitter.roles["data"]):
        kinds += ["observed_known", "observed_floating"]
    tasks = [
        (histogram, {kind: context.output(workspace_name(label, kind)) for kind in kinds})
        for label, histogram in histograms.items()
    ]
    results = context.map(fitter, tasks)
    rows, curves = (dict(zip(histograms, each, strict=True)) for each in zip(*results, strict=True))
    context.save(FITS, {"models": rows})
    context.save(CURVES, curves)


@dataclass
class _ReplicaProcessor(FillProcessor):
    folds: Folds
    blocks: int

    def weights(self, branches: Branches) -> dict[str, np.ndarray]:
        scaled = branches.flat("weight") * (self.blocks / (self.blocks - 1))
        kept = self.folds.jackknife(branches.flat("event_hash"), self.blocks)
        return {str(block): scaled * rows for block, rows in enumerate(kept)}


def _significances(fitter: Fitter, replicas: hist.Hist) -> list[float]:
    process, blocks, category, mass = replicas.axes
    nominal = hist.axis.StrCategory(["nominal"], name="variation")
    histogram = hist.Hist(process, nominal, category, mass, storage=hist.storage.Weight())
    significances = []
    for block in range(len(blocks)):
        histogram.view()[:, 0] = replicas.view()[:, block]
        significances.append(fit_workspace(fitter.search(histogram).expected.known).significance)
    return significances


def resample(context: Context) -> None:
    """The fits that give the simulation's uncertainty on each significance."""
    settings, fitter = context.settings, Fitter.of(context.settings)
    fitter = replace(fitter, roles={**fitter.roles, "data": []})
    scored, folds = SkimmedSamples(context.out, FOLDER).parts, Models.load(context.out).folds
    fileset = {name: scored[name] for names in fitter.roles.values() for name in names}
    first_bins = context.load(BOUNDARIES)["first_bins"]
    processor = _ReplicaProcessor(first_bins, settings.selection, folds, settings.jackknife_blocks)
    histograms = expected_yields(context, processor, fileset)
    significances = context.map(partial(_significances, fitter), histograms.values())
    context.save(REPLICAS, {"models": dict(zip(histograms, significances, strict=True))})
