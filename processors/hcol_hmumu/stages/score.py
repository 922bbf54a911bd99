"""Score every skimmed event on the workers, by the model that never saw it."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hist
import numpy as np

from hcol.columns import Branches, Origin
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.engine.skims import open_skim, skim
from hcol.errors import HcolError
from hcol.learn.discriminators import load_discriminator
from hcol.study import SkimmedSamples
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.models import Models, input_columns
from hcol_hmumu.stages.score_layout import (
    FOLDER,
    HISTOGRAMS,
    SCORE_BINS,
    carried_columns,
    dataset_name,
    score_bin,
)


class ScoreProcessor(ColumnProcessor):
    """Keeps each event's mass, weights and fold beside its scores, and histograms the scores.

    It runs on the CPU. These networks score an event sooner than it could reach a GPU's worker.
    """

    def __init__(self, out: Path, models: Models) -> None:
        self.out, self.models = out, models

    def fingerprint(self) -> Any:
        return asdict(self.models)

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        inputs = {name for model in self.models.models for name in input_columns(model.features)}
        return [*carried_columns(available), *sorted(inputs)]

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        table = {name: branches.flat(name) for name in carried_columns(branches.names)}
        table["fold"] = folds = self.models.folds.of(table["event_hash"]).astype(np.int8)
        histogram = hist.Hist(
            hist.axis.StrCategory([model.label for model in self.models.models], name="model"),
            hist.axis.Integer(0, self.models.folds.count, name="fold", flow=False),
            hist.axis.Integer(0, SCORE_BINS, name="score_bin", flow=False),
            storage=hist.storage.Weight(),
        )
        matrices = {
            features: np.stack([*map(branches.flat, input_columns(features))], 1, dtype=np.float32)
            for features in {model.features for model in self.models.models}
        }
        for model in self.models.models:
            inputs = matrices[model.features]
            table[model.label] = scores = np.empty(len(branches), np.float32)
            for fold, file in enumerate(model.files):
                rows = folds == fold
                scores[rows] = load_discriminator(self.out / file).score(inputs[rows])
            if unscored := np.isnan(scores).sum():
                raise HcolError(
                    f"{model.label} gives NaN for {unscored} events of {branches.origin.dataset}: "
                    "its training diverged, so lower the learning rate"
                )
            histogram.fill(model.label, folds, score_bin(scores), weight=table["weight"])
        return Processed({"scores": histogram}, {"events": table})


def score(context: Context) -> None:
    skimmed, folder = SkimmedSamples(context.out), context.out / FOLDER
    fileset = {
        dataset_name(sample, table): files
        for table in skimmed.skim.tables
        for sample, files in skimmed.skim.fileset(table).items()
    }
    processor = ScoreProcessor(context.out, Models.load(context.out))
    output = skim(
        processor, fileset, folder, client=context.client(), progress=context.progress
    ).output
    context.watch(open_skim(folder).files)
    simulated = skimmed.named("signal", "background")
    context.save(HISTOGRAMS, {name: output[dataset_name(name)]["scores"] for name in simulated})
