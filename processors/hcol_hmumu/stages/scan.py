"""Trade AUC against R: train the decorrelated models at several λ, and test on the first fold."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from hcol.learn.discriminators import load_discriminator, measure
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.train import FoldModel, Trainer

STRENGTH_SCAN = "strength_scan.json"


def _trial(trainer: Trainer, task: tuple[str, FoldModel, float, Path | None]) -> dict[str, Any]:
    name, job, strength, trained = task
    if trained:
        model = load_discriminator(trained, trainer.device)
    else:
        model = trainer.train(job, trainer.outside(job), strength)
    trial = measure(model, strength, trainer.inside(job))
    return {"name": name, "features": job.features, **asdict(trial)}


def scan(context: Context) -> None:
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
    trials = context.map(partial(_trial, trainer), tasks, trainer.device)
    context.save(STRENGTH_SCAN, {"trials": trials})
