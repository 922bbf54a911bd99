"""Train every discriminator once for each fold, each training being one task."""

from dataclasses import astuple, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from hcol.engine.fingerprints import rows_fingerprint
from hcol.files import read_json, sha256_of, write_json
from hcol.learn.discriminators import (
    Discriminator,
    Labelled,
    ModelSettings,
    least_strength,
    model_files,
    train_discriminator,
)
from hcol.study.skimming import SKIM_FOLDER
from hcol.study.stages import StageContext
from hcol_hmumu.settings import Training
from hcol_hmumu.stages.models import MANIFEST, Folds, Model, Models, input_columns, routing
from hcol_hmumu.stages.simulated import SimulatedEvents
from hcol_hmumu.stages.training_sets import TrainingSets

#: Raise this whenever the same events and settings come to give other models.
_VERSION = 1


@dataclass(frozen=True)
class Job:
    features: str
    fold: int
    settings: ModelSettings


@dataclass(frozen=True)
class Trainer:
    sets: TrainingSets
    max_dcor: float | None
    device: str

    @classmethod
    def of(cls, context: StageContext) -> "Trainer":
        training: Training = context.settings.training
        events = SimulatedEvents.of(context.out, SKIM_FOLDER)
        sets = TrainingSets(events, Folds(training.folds, training.seed), training.max_events)
        return cls(sets, training.max_dcor, context.execution.device)

    def train(self, job: Job, events: Labelled, strength: float) -> Discriminator:
        settings = job.settings.model_copy(update={"strength": strength})
        seed = self.sets.folds.seed + job.fold
        return train_discriminator(events, routing(job.features), settings, seed, self.device)

    def __call__(self, task: tuple[Job, list[Path]]) -> None:
        job, (model_path, *_, record_path) = task
        strength = job.settings.strength
        if self.max_dcor and strength:
            events, validation = self.sets.outside_split(job.features, job.fold)
            model, trial = least_strength(
                lambda tried: self.train(job, events, tried), validation, self.max_dcor, strength
            )
            strength = trial.strength
        else:
            model = self.train(job, self.sets.outside(job.features, job.fold), strength)
        model.save(model_path)
        record = {"format_version": 1, "strength": strength, "sha256": sha256_of(model_path)}
        write_json(record_path, record)


def train(context: StageContext) -> None:
    """A model's files are named by all that decides it, so finished trainings are kept."""
    training, trainer = context.settings.training, Trainer.of(context)
    folds = trainer.sets.folds
    feature_sets = context.settings.features or _available_features(trainer.sets.events)
    inputs = {features: _events_read(trainer.sets.events, features) for features in feature_sets}
    tasks: dict[tuple[str, str], list[tuple[Job, list[Path]]]] = {}
    for name, features in product(training.discriminators, feature_sets):
        settings = getattr(training, name)
        max_dcor = training.max_dcor if settings.strength else None
        recipe = (
            inputs[features],
            astuple(folds),
            training.max_events,
            max_dcor,
            settings.model_dump(),
        )
        (start,) = context.lasting(
            {f"models/{name}_{features}": recipe}, version=_VERSION, libraries=("torch", "lightgbm")
        )
        stems = [f"{start}-fold{fold}" for fold in range(folds.count)]
        tasks[name, features] = [
            (
                Job(features, fold, settings),
                context.outputs([*model_files(stem, settings), f"{stem}.training.json"]),
            )
            for fold, stem in enumerate(stems)
        ]
    if missing := [
        task for own in tasks.values() for task in own if not all(map(Path.exists, task[1]))
    ]:
        context.map(trainer, missing, trainer.device)

    models = []
    for (name, features), own in tasks.items():
        files = [str(paths[0].relative_to(context.out)) for _, paths in own]
        records = [read_json(paths[-1]) for _, paths in own]
        digests, strengths = ([record[key] for record in records] for key in ("sha256", "strength"))
        models.append(Model(name, features, files, digests, strengths))
    Models(folds, models).save(context.output(MANIFEST))


def _events_read(events: SimulatedEvents, features: str) -> Any:
    """All that a training takes from the skim."""
    columns = [*input_columns(features), "mass", "weight", "event_hash"]
    # The last digits of a sum of weights depend on the chunk size.
    return [
        (sample.role, f"{sample.scale():.9e}", rows_fingerprint(events.files[name], columns))
        for name, sample in events.samples.items()
        if sample.role != "data"
    ]


def _available_features(events: SimulatedEvents) -> list[str]:
    needed = set(input_columns("J"))
    paths = (path for own in events.files.values() for path in own)
    return ["S", "J"] if all(needed <= set(pq.read_schema(path).names) for path in paths) else ["S"]
