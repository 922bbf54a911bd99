"""Fill the mass in each category on the workers, and normalise it to the luminosity."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import hist
import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.engine.runner import run
from hcol.engine.skim_folders import open_skim
from hcol.engine.stages import StageContext
from hcol.engine.stages_skim import skimmed_samples
from hcol.engine.stored_outputs import save_output
from hcol.files import read_json
from hcol_hmumu.selection_settings import SelectionSettings
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.scores import FOLDER, SCORE_BINS, sample_and_shift, score_bin

MASS_HISTOGRAMS = "histograms/mass.hcol"


@dataclass
class FillProcessor(ColumnProcessor):
    """Gives, for each model, raw weights by variation, category and mass."""

    #: By model and fold.
    first_bins: Mapping[str, list[list[int]]]
    selection: SelectionSettings

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        return ["mass", "fold", *self.first_bins, *_weights(available, origin).values()]

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        mass, folds = branches.flat("mass"), branches.flat("fold")
        weights = _weights(branches.names, branches.origin)
        histograms = {}
        for label, first_bins in self.first_bins.items():
            lookup = np.array([np.digitize(np.arange(SCORE_BINS), own) for own in first_bins])
            categories = lookup[folds, score_bin(branches.flat(label))]
            histograms[label] = self.empty_histogram(label, list(weights))
            for variation, column in weights.items():
                histograms[label].fill(variation, categories, mass, weight=branches.flat(column))
        return Processed(histograms)

    def empty_histogram(self, label: str, variations: list[str], *outer: object) -> hist.Hist:
        return hist.Hist(
            *outer,
            hist.axis.StrCategory(variations, name="variation", overflow=False),
            hist.axis.Integer(0, len(self.first_bins[label][0]) + 1, name="category", flow=False),
            hist.axis.Regular(self.selection.mass_bins, *self.selection.mass_window, name="mass"),
            storage=hist.storage.Weight(),
        )


def _weights(available: Collection[str], origin: Origin) -> dict[str, str]:
    """The column that holds each variation's weight."""
    varied = {
        name.removeprefix("weight_"): name for name in available if name.startswith("weight_")
    }
    return {sample_and_shift(origin.dataset)[1] or "nominal": "weight", **varied}


def fill(context: StageContext) -> None:
    out, settings = context.out, context.settings
    processor = FillProcessor(read_json(out / BOUNDARIES)["first_bins"], settings.selection)
    fileset = open_skim(out / FOLDER).fileset()
    filled = run(processor, fileset, client=context.client(), progress=context.progress).output

    samples = skimmed_samples(out)
    processes = hist.axis.StrCategory(list(samples), name="process", overflow=False)
    histograms = {}
    for label in processor.first_bins:
        variations = list(
            {v: None for own in filled.values() for v in own[label].axes["variation"]}
        )
        histograms[label] = total = processor.empty_histogram(label, variations, processes)
        for dataset, own in filled.items():
            sample = sample_and_shift(dataset)[0]
            scaled = own[label] * samples[sample].scale(settings.luminosity_fb)
            for variation, view in zip(scaled.axes["variation"], scaled.view(), strict=True):
                total.view()[processes.index(sample), variations.index(variation)] = view
    save_output(context.output(MASS_HISTOGRAMS), histograms)
