"""Train every discriminator once for each fold, and the decorrelated ones at several λ too."""

from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from hcol.files import read_json, sha256_of, write_json
from hcol.learn.discriminators import (
    Discriminator,
    Labelled,
    ModelSettings,
    NetworkSettings,
    least_strength,
    load_discriminator,
    measure,
    model_files,
    train_discriminator,
)
from hcol.study import Folds, SkimmedSamples, Work
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.models import MANIFEST, Model, Models, input_columns, routing

#: Raise this whenever the same events and settings come to give other models.
_VERSION = 1
_VALIDATION_SHARE = 0.3
STRENGTH_SCAN = "strength_scan.json"


@dataclass(frozen=True)
class FoldModel:
    """A model that is to be trained on all events but those of one fold."""

    features: str
    fold: int
    settings: ModelSettings


class Trainer:
    def __init__(self, context: Context) -> None:
        self.training, self.device = context.settings.training, context.execution.device
        self.skimmed = SkimmedSamples(context.out)
        self.folds = Folds(self.training.folds, self.training.seed)

    def train(self, model: FoldModel, events: Labelled, strength: float) -> Discriminator:
        settings = model.settings.model_copy(update={"strength": strength})
        seed = self.folds.seed + model.fold
        device = self.device_for(model)
        return train_discriminator(events, routing(model.features), settings, seed, device)

    def device_for(self, model: FoldModel) -> str:
        return self.device if isinstance(model.settings, NetworkSettings) else "cpu"

    def write(self, model: FoldModel, paths: list[Path]) -> None:
        strength, max_dcor = model.settings.strength, self.training.max_dcor
        if max_dcor and strength:
            events, validation = (self.outside(model, validating) for validating in (False, True))
            trained, trial = least_strength(
                lambda tried: self.train(model, events, tried), validation, max_dcor, strength
            )
            strength = trial.strength
        else:
            trained = self.train(model, self.outside(model), strength)
        trained.save(paths[0])
        record = {"format_version": 1, "strength": strength, "sha256": sha256_of(paths[0])}
        write_json(paths[-1], record)

    def inside(self, model: FoldModel) -> Labelled:
        return self._read(model.features, lambda hashes: self.folds.of(hashes) == model.fold)

    def outside(self, model: FoldModel, validating: bool | None = None) -> Labelled:
        """The events of the other folds: all of them, or those that validate or do not."""

        def keep(hashes: np.ndarray) -> np.ndarray:
            rows = self.folds.of(hashes) != model.fold
            if validating is None:
                return rows
            return rows & (self.folds.validating(hashes, _VALIDATION_SHARE) == validating)

        return self._read(model.features, keep)

    def recipe(self, features: str) -> Any:
        """All that a training takes from the skim and the folds."""
        columns, samples = (
            [*input_columns(features), "mass", "weight", "event_hash"],
            self.skimmed.samples,
        )
        # The last digits of a sum of weights depend on the chunk size.
        events = [
            (
                samples[name].role,
                f"{samples[name].scale():.9e}",
                self.skimmed.rows_hash([name], columns),
            )
            for name in self.skimmed.named("signal", "background")
        ]
        return events, astuple(self.folds), self.training.max_events

    def _read(self, features: str, keep: Callable[[np.ndarray], np.ndarray]) -> Labelled:
        columns, most = input_columns(features), self.training.max_events

        def read(role: str) -> dict[str, np.ndarray]:
            outside = self.skimmed.count(role) * (1 - 1 / self.folds.count)
            return self.skimmed.read(
                role,
                [*columns, "mass"],
                lambda hashes: keep(hashes) & self.folds.sampled(hashes, most, outside),
            )

        signal, background = read("signal"), read("background")
        is_signal = np.repeat([True, False], [len(signal["mass"]), len(background["mass"])])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([signal.pop(name), background.pop(name)])

        inputs = np.stack([joined(name) for name in columns], axis=1, dtype=np.float32)
        return Labelled(inputs, is_signal, np.abs(joined("weight")), joined("mass"))


def train(context: Context) -> None:
    training, trainer = context.settings.training, Trainer(context)
    available = (name for name in "SJ" if trainer.skimmed.columns >= {*input_columns(name)})
    feature_sets = context.settings.features or list(available)
    inputs = {features: trainer.recipe(features) for features in feature_sets}
    wanted, work = list(product(training.discriminators, feature_sets)), []
    for (name, features), fold in product(wanted, range(training.folds)):
        settings = getattr(training, name)
        recipe = inputs[features], settings.strength and training.max_dcor, settings.model_dump()
        endings = [*model_files(f"-fold{fold}", settings), f"-fold{fold}.training.json"]
        model = FoldModel(features, fold, settings)
        work.append(Work(model, f"models/{name}_{features}", recipe, endings))
    libraries, models = ("torch", "lightgbm"), []
    trained = iter(
        context.cached(
            trainer.write, work, version=_VERSION, libraries=libraries, device=trainer.device_for
        )
    )
    for name, features in wanted:
        folds = list(islice(trained, training.folds))
        files = [str(paths[0].relative_to(context.out)) for paths in folds]
        records = [read_json(paths[-1]) for paths in folds]
        digests, strengths = ([record[key] for record in records] for key in ("sha256", "strength"))
        models.append(Model(name, features, files, digests, strengths))
    context.save(MANIFEST, asdict(Models(trainer.folds, models)))


def _trial(trainer: Trainer, task: tuple[str, FoldModel, float, Path | None]) -> dict[str, Any]:
    name, job, strength, trained = task
    if trained:
        model = load_discriminator(trained)
    else:
        model = trainer.train(job, trainer.outside(job), strength)
    trial = measure(model, strength, trainer.inside(job))
    return {"name": name, "features": job.features, **asdict(trial)}


def scan(context: Context) -> None:
    """Trade AUC against R: each λ is tested on the first fold."""
    training, trainer = context.settings.training, Trainer(context)
    models = Models.load(context.out)
    tasks = []
    for model in models.models:
        job = FoldModel(model.features, 0, getattr(training, model.name))
        if job.settings.strength and model.features == models.featured.features:
            # Under `max_dcor` the study's own model was trained on fewer events.
            trained = {} if training.max_dcor else {1.0: context.out / model.files[job.fold]}
            tasks += [
                (model.name, job, multiple * job.settings.strength, trained.get(multiple))
                for multiple in sorted(training.strength_scan)
            ]
    trials = context.map(partial(_trial, trainer), tasks, lambda task: trainer.device_for(task[1]))
    context.save(STRENGTH_SCAN, {"trials": trials})
