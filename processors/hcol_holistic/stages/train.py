"""Train each channel's network, each training being one task."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hcol import ParticleNet, train_particle_net
from hcol.files import at_hand, discard, read_json
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.model_files import save_network
from hcol.learn.particle_net import new_network
from hcol.study import Work
from hcol_holistic.inputs import INPUTS
from hcol_holistic.selection_settings import Channel
from hcol_holistic.settings import Context, HolisticSettings
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.training_settings import Training

MANIFEST = "models/models.json"
#: Raise this whenever the same events and settings come to give another network.
_VERSION = 1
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
    discard(checkpoint)


def _first_network(settings: Training, part: Path, classes: int) -> ParticleNet:
    no_rows = pa.RecordBatch.from_pylist([], schema=pq.read_schema(at_hand(part)))
    head: dict[str, Any] = {"head": _EXTENDED_HEAD} if settings.inputs == "extended" else {}
    return new_network(settings, INPUTS[settings.inputs](no_rows), classes, **head)


class Request(NamedTuple):
    events: Skimmed
    settings: Training


def train(context: Context) -> None:
    settings = context.settings
    requests = [
        Request(Skimmed.open(context.out, settings.samples, name), channel_training(settings, name))
        for name in settings.channels
    ]
    models = dict(zip(settings.channels, train_networks(context, requests), strict=True))
    context.save(MANIFEST, {"models": models})


def channel_training(settings: HolisticSettings, channel: Channel) -> Training:
    cap = settings.channels[channel].events_per_class or settings.training.events_per_class
    return settings.training.model_copy(update={"events_per_class": cap})


def main_model(out: Path, channel: str) -> str:
    return read_json(out / MANIFEST)["models"][channel]


def train_networks(context: Context, requests: Sequence[Request], within: str = "") -> list[str]:
    """The models' files. Each is named by all that decides it, so finished trainings are kept."""
    device, work = context.execution.device, []
    for events, settings in requests:
        classes = {
            process: [
                part for name in events.names_of(process) for part in events.everything.parts[name]
            ]
            for process in events.training_events(settings)
        }
        task = TrainingTask(classes, settings, context.out / ".hcol" / "training", device)
        rows = [(sample.process, events.digests[name]) for name, sample in events.samples.items()]
        place = str(Path(within, "models", events.channel))
        work.append(Work(task, place, (rows, settings.model_dump()), (".safetensors", ".json")))
    files = context.cached(
        train_network, work, version=_VERSION, libraries=["torch"], device=device
    )
    return [str(paths[0].relative_to(context.out)) for paths in files]
