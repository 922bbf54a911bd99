"""Trade AUC against R: train the decorrelated models at several λ, and test on the first fold."""

from dataclasses import asdict
from functools import partial
from typing import Any

from hcol.engine.stages import StageContext
from hcol.engine.tasks import map_tasks
from hcol.files import write_json
from hcol.learn.strength import measure
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.train import Job, Trainer

STRENGTH_SCAN = "strength_scan.json"


def _trial(trainer: Trainer, task: tuple[str, Job, float]) -> dict[str, Any]:
    name, job, strength = task
    model = trainer.train(job, trainer.sets.outside(job.features, job.fold), strength)
    trial = measure(model, strength, trainer.sets.inside(job.features, job.fold))
    return {"name": name, "features": job.features, **asdict(trial)}


def scan(context: StageContext) -> None:
    training, trainer = context.settings.training, Trainer.of(context)
    features = Models.load(context.out).featured.features
    jobs = {name: Job(features, 0, getattr(training, name)) for name in training.discriminators}
    tasks = [
        (name, job, multiple * job.settings.strength)
        for name, job in jobs.items()
        for multiple in sorted(training.strength_scan)
        if job.settings.strength
    ]
    trials = map_tasks(
        partial(_trial, trainer),
        tasks,
        client=context.client(),
        progress=context.progress,
        device=trainer.device,
    )
    write_json(context.output(STRENGTH_SCAN), {"format_version": 1, "trials": trials})
