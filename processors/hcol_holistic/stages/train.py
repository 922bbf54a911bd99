"""Train each channel's network, each training being one task."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hcol.files import read_json
from hcol.study import Work
from hcol_holistic.selection_settings import Channel
from hcol_holistic.settings import Context, HolisticSettings
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.training import TrainingTask, train_network
from hcol_holistic.training_settings import Training

MANIFEST = "models/models.json"
#: Raise this whenever the same events and settings come to give another network.
_VERSION = 1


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
        classes = {name: events.parts_of(name) for name in events.training_events(settings)}
        task = TrainingTask(classes, settings, context.out / ".hcol" / "training", device)
        rows = [(sample.process, events.digests[name]) for name, sample in events.samples.items()]
        place = str(Path(within, "models", events.channel))
        work.append(Work(task, place, (rows, settings.model_dump()), (".safetensors", ".json")))
    files = context.cached(
        train_network, work, version=_VERSION, libraries=["torch"], device=device
    )
    return [str(paths[0].relative_to(context.out)) for paths in files]
