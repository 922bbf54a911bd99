"""Fill the mass in each category on the workers, and normalise it to the luminosity."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import hist
import numpy as np

from hcol.columns import Branches, Origin
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.stats.peak_search import PeakSettings, blinded_bins
from hcol.study import SkimmedSample, SkimmedSamples
from hcol_hmumu.selection_settings import SelectionSettings
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.score_layout import (
    FOLDER,
    SCORE_BINS,
    carried_columns,
    sample_and_shift,
    score_bin,
)

MASS_HISTOGRAMS = "histograms/mass.hcol"


@dataclass
class FillProcessor(ColumnProcessor):
    """Gives, for each model, raw weights by variation, category and mass."""

    #: By model and fold.
    first_bins: Mapping[str, list[list[int]]]
    selection: SelectionSettings

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        return [*self.first_bins, *carried_columns(available), "fold"]

    def weights(self, branches: Branches) -> dict[str, np.ndarray]:
        """Each variation's weights."""
        varied = {
            name.removeprefix("weight_"): branches.flat(name)
            for name in branches.names
            if name.startswith("weight_")
        }
        shift = sample_and_shift(branches.origin.dataset)[1]
        return {shift or "nominal": branches.flat("weight"), **varied}

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        mass, folds, weights = branches.flat("mass"), branches.flat("fold"), self.weights(branches)
        histograms = {}
        for label, first_bins in self.first_bins.items():
            lookup = np.array([np.digitize(np.arange(SCORE_BINS), fold) for fold in first_bins])
            categories = lookup[folds, score_bin(branches.flat(label))]
            histograms[label] = self.empty_histogram(label, list(weights))
            for variation, weight in weights.items():
                histograms[label].fill(variation, categories, mass, weight=weight)
        return Processed(histograms)

    def empty_histogram(self, label: str, variations: list[str], *outer: Any) -> hist.Hist:
        return hist.Hist(
            *outer,
            hist.axis.StrCategory(variations, name="variation", overflow=False),
            hist.axis.Integer(0, len(self.first_bins[label][0]) + 1, name="category", flow=False),
            hist.axis.Regular(self.selection.mass_bins, *self.selection.mass_window, name="mass"),
            storage=hist.storage.Weight(),
        )


def fill(context: Context) -> None:
    processor = FillProcessor(context.load(BOUNDARIES)["first_bins"], context.settings.selection)
    scored = SkimmedSamples(context.out, FOLDER)
    histograms = expected_yields(context, processor, scored.parts)
    for histogram in histograms.values():
        _blind(histogram, scored.samples, context.settings.fit)
    context.save(MASS_HISTOGRAMS, histograms)


def _blind(
    histogram: hist.Hist, samples: Mapping[str, SkimmedSample], settings: PeakSettings
) -> None:
    """Empty the data's bins near the peak, so that no later file can show them."""
    roles = np.array([samples[name].role for name in histogram.axes["process"]])
    if settings.blinded and "data" in roles:
        nominal: Any = histogram[:, "nominal", :: hist.sum, :]
        peak = nominal.values()[roles == "signal"].sum(axis=0)
        hidden, _ = blinded_bins(histogram.axes["mass"].edges, peak, settings)
        for process in np.flatnonzero(roles == "data"):
            for sums in (histogram.view().value, histogram.view().variance):
                sums[process][..., hidden] = 0


def data_events(histograms: Mapping[str, Any], samples: Collection[str]) -> int:
    """The events of these data samples that are not blinded. Every model has the same."""
    histogram = next(iter(histograms.values()))
    return round(sum(nominal_of(histogram, name).values().sum() for name in samples))


def nominal_of(histogram: hist.Hist, sample: str) -> Any:
    """By category and mass. As a bare string, a name's * and ? would be wildcards."""
    return histogram[hist.loc(sample), "nominal", :, :]


def expected_yields(
    context: Context, processor: FillProcessor, fileset: Mapping[str, list[str]]
) -> dict[str, hist.Hist]:
    """For each model, events at the luminosity by process, variation, category and mass."""
    filled = context.run(processor, fileset).output
    samples = SkimmedSamples(context.out).samples
    processes = hist.axis.StrCategory(list(samples), name="process", overflow=False)
    histograms = {}
    for label in processor.first_bins:
        variations = list(
            {v: None for raw in filled.values() for v in raw[label].axes["variation"]}
        )
        histograms[label] = total = processor.empty_histogram(label, variations, processes)
        for dataset, raw in filled.items():
            sample = sample_and_shift(dataset)[0]
            scaled = raw[label] * samples[sample].scale(context.settings.luminosity_fb)
            for variation, view in zip(scaled.axes["variation"], scaled.view(), strict=True):
                total.view()[processes.index(sample), variations.index(variation)] = view
    return histograms
