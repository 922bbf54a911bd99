"""Train every discriminator once for each fold, each training being one task."""

import hashlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from hcol.engine.fingerprints import code_fingerprint, fingerprint
from hcol.engine.skim_folders import open_skim
from hcol.engine.stages import StageContext
from hcol.engine.stages_skim import SKIM_FOLDER, skimmed_samples
from hcol.engine.tasks import map_tasks
from hcol.learn.discriminators import ModelSettings, model_files, train_discriminator
from hcol.learn.labelled import Labelled
from hcol_hmumu.stages.models import MANIFEST, Folds, Model, Models, input_columns, routing
from hcol_hmumu.stages.simulated import SimulatedEvents


@dataclass(frozen=True)
class _Task:
    features: str
    fold: int
    settings: ModelSettings
    paths: list[Path]


@dataclass(frozen=True)
class Trainer:
    events: SimulatedEvents
    folds: Folds
    max_events: int
    device: str

    def labelled(self, features: str, fold: int) -> Labelled:
        """The events outside `fold`, at most about `max_events` of each class."""
        columns = input_columns(features)
        classes = [self._read(role, [*columns, "mass"], fold) for role in ("signal", "background")]
        joined = {
            name: np.concatenate([c.pop(name) for c in classes]) for name in (*columns, "mass")
        }
        weights = [each["weight"] for each in classes]
        return Labelled(
            np.stack([joined[name] for name in columns], axis=1, dtype=np.float32),
            np.repeat([True, False], [len(each) for each in weights]),
            np.concatenate(weights),
            joined["mass"],
        )

    def _read(self, role: str, columns: list[str], fold: int) -> dict[str, np.ndarray]:
        share = self.max_events / max(1, self.events.count(role) * (1 - 1 / self.folds.count))
        return self.events.read(
            role,
            columns,
            lambda hashes: (self.folds.of(hashes) != fold) & (self.folds.rank(hashes) < share),
        )

    def __call__(self, task: _Task) -> None:
        train_discriminator(
            self.labelled(task.features, task.fold),
            routing(task.features),
            task.settings,
            task.paths[0],
            seed=self.folds.seed + task.fold,
            device=self.device,
        )


def train(context: StageContext) -> None:
    """A model's file is named by all that decides it, so finished trainings are kept."""
    training, out, device = context.settings.training, context.out, context.execution.device
    events = SimulatedEvents(open_skim(out / SKIM_FOLDER).fileset(), skimmed_samples(out))
    folds = Folds(training.folds, training.seed)
    shared = fingerprint(context.upstream, folds, training.max_events, code_fingerprint(__name__))
    feature_sets = dict.fromkeys(context.settings.features or _available_features(events))
    tasks: dict[tuple[str, str], list[_Task]] = {}
    for name, features in product(dict.fromkeys(training.discriminators), feature_sets):
        settings = training.model_settings(name)
        stem = f"models/{name}_{features}-{fingerprint(shared, settings)[:12]}"
        tasks[name, features] = [
            _Task(
                features,
                fold,
                settings,
                context.outputs(model_files(f"{stem}-fold{fold}", settings)),
            )
            for fold in range(folds.count)
        ]
    missing = [
        task for own in tasks.values() for task in own if not all(map(Path.exists, task.paths))
    ]
    if missing:
        trainer = Trainer(events, folds, training.max_events, device)
        map_tasks(
            trainer, missing, client=context.client(), progress=context.progress, device=device
        )

    models = [
        Model(
            name,
            features,
            [str(task.paths[0].relative_to(out)) for task in own],
            [hashlib.sha256(task.paths[0].read_bytes()).hexdigest() for task in own],
        )
        for (name, features), own in tasks.items()
    ]
    Models(folds, models).save(context.output(MANIFEST))


def _available_features(events: SimulatedEvents) -> list[str]:
    needed = set(input_columns("J"))
    paths = (path for own in events.files.values() for path in own)
    return ["S", "J"] if all(needed <= set(pq.read_schema(path).names) for path in paths) else ["S"]
