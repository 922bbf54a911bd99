"""The simulation's uncertainty on each significance, by fitting again with blocks left out."""

from dataclasses import dataclass, replace
from functools import partial

import hist
import numpy as np

from hcol import fit
from hcol.columns import Branches
from hcol.engine.skims.reading import open_skim
from hcol.engine.tasks import map_tasks
from hcol.files import read_json, write_json
from hcol.study.stages import StageContext
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.fill import FillProcessor, expected_yields
from hcol_hmumu.stages.fit import Fitter
from hcol_hmumu.stages.jackknife import Blocks
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.score_layout import FOLDER

REPLICAS = "replicas.json"


@dataclass
class _ReplicaProcessor(FillProcessor):
    blocks: Blocks

    def weights(self, branches: Branches) -> dict[str, np.ndarray]:
        scaled = branches.flat("weight") * (self.blocks.count / (self.blocks.count - 1))
        kept = self.blocks.kept(branches.flat("event_hash"))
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


def resample(context: StageContext) -> None:
    out, fitter = context.out, Fitter.of(context.settings)
    fitter = replace(fitter, roles={**fitter.roles, "data": []})
    scored = open_skim(out / FOLDER).fileset()
    fileset = {name: scored[name] for names in fitter.roles.values() for name in names}
    first_bins = read_json(out / BOUNDARIES)["first_bins"]
    blocks = Blocks(Models.load(out).folds, context.settings.jackknife_blocks)
    processor = _ReplicaProcessor(first_bins, context.settings.selection, blocks)
    histograms = expected_yields(context, processor, fileset)
    significances = map_tasks(
        partial(_significances, fitter),
        histograms.values(),
        client=context.client(),
        progress=context.progress,
    )
    content = dict(zip(histograms, significances, strict=True))
    write_json(context.output(REPLICAS), {"format_version": 1, "models": content})
