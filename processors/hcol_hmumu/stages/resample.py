"""The simulation's uncertainty on each significance, by fitting again with blocks left out."""

from dataclasses import dataclass, replace
from functools import partial

import hist
import numpy as np

from hcol import fit
from hcol.columns import Branches
from hcol.study import Folds, SkimmedSamples
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.fill import FillProcessor, expected_yields
from hcol_hmumu.stages.fit import Fitter
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.score_layout import FOLDER

REPLICAS = "replicas.json"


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
        significances.append(fit(fitter.search(histogram).expected.known).significance)
    return significances


def resample(context: Context) -> None:
    settings, fitter = context.settings, Fitter.of(context.settings)
    fitter = replace(fitter, roles={**fitter.roles, "data": []})
    scored, folds = SkimmedSamples(context.out, FOLDER).parts, Models.load(context.out).folds
    fileset = {name: scored[name] for names in fitter.roles.values() for name in names}
    first_bins = context.load(BOUNDARIES)["first_bins"]
    processor = _ReplicaProcessor(first_bins, settings.selection, folds, settings.jackknife_blocks)
    histograms = expected_yields(context, processor, fileset)
    significances = context.map(partial(_significances, fitter), histograms.values())
    context.save(REPLICAS, {"models": dict(zip(histograms, significances, strict=True))})
