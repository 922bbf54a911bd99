"""Training one network."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hcol import ParticleNet, train_particle_net
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.model_files import save_network
from hcol.learn.particle_net import new_network
from hcol_holistic.inputs import INPUTS
from hcol_holistic.training_settings import Training

#: Event features reach only the head, which needs the depth to combine them.
_EXTENDED_HEAD = (256, 128)


@dataclass(frozen=True)
class TrainingTask:
    #: Each class's parts of a skim, in the order of the network's outputs.
    classes: dict[str, list[str]]
    settings: Training
    #: The folder in which an unfinished training is kept.
    checkpoints: Path
    device: str


def train_network(task: TrainingTask, paths: list[Path]) -> None:
    """Write the best epoch's network, with its classes and its history among the notes."""
    settings, checkpoint = task.settings, task.checkpoints / paths[0].name
    labels = {Path(part): i for i, parts in enumerate(task.classes.values()) for part in parts}
    trained = train_particle_net(
        labels,
        INPUTS[settings.inputs],
        CloudTraining(**settings.model_dump(exclude={"inputs"})),
        network=_first_network(settings, next(iter(labels)), len(task.classes)),
        checkpoint=checkpoint,
        device=task.device,
    )
    notes = {
        "inputs": settings.inputs,
        "classes": list(task.classes),
        "training_events": trained.training_events,
        "best_epoch": trained.best_epoch + 1,
        "history": [asdict(epoch) for epoch in trained.history],
    }
    save_network(trained.network, paths[0], notes)
    checkpoint.unlink()


def _first_network(settings: Training, part: Path, classes: int) -> ParticleNet:
    no_rows = pa.RecordBatch.from_pylist([], schema=pq.read_schema(part))
    head: dict[str, Any] = {"head": _EXTENDED_HEAD} if settings.inputs == "extended" else {}
    return new_network(settings, INPUTS[settings.inputs](no_rows), classes, **head)
