"""Train each channel's network, each training being one task."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hcol.engine.fingerprints import rows_fingerprint
from hcol.files import read_json, write_json
from hcol.study.stages import StageContext
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.training import TrainingTask, train_network
from hcol_holistic.training_settings import Training

MANIFEST = "models/models.json"
#: Raise this whenever the same events and settings come to give another network.
_VERSION = 1


class Request(NamedTuple):
    events: Skimmed
    settings: Training


def train(context: StageContext) -> None:
    settings = context.settings
    requests = [
        Request(Skimmed.open(context.out, settings.samples, name), channel_training(settings, name))
        for name in settings.channels
    ]
    models = dict(zip(settings.channels, train_networks(context, requests), strict=True))
    write_json(context.output(MANIFEST), {"format_version": 1, "models": models})


def channel_training(settings: Any, channel: str) -> Training:
    cap = settings.channels[channel].events_per_class or settings.training.events_per_class
    return settings.training.model_copy(update={"events_per_class": cap})


def main_model(out: Path, channel: str) -> str:
    return read_json(out / MANIFEST)["models"][channel]


def train_networks(
    context: StageContext, requests: Sequence[Request], within: str = ""
) -> list[str]:
    """The models' files. Each is named by all that decides it, so finished trainings are kept."""
    device, tasks = context.execution.device, []
    rows = cache(rows_fingerprint)
    for events, settings in requests:
        classes = {name: events.parts_of(name) for name in events.training_events(settings)}
        recipe = (
            [(name, rows(tuple(parts))) for name, parts in classes.items()],
            settings.model_dump(),
        )
        place = str(Path(within, "models", events.channel))
        (stem,) = context.lasting({place: recipe}, version=_VERSION, libraries=("torch",))
        path, _ = context.outputs([f"{stem}.safetensors", f"{stem}.json"])
        checkpoint = context.out / ".hcol" / "training" / path.name
        tasks.append(TrainingTask(classes, settings, path, checkpoint, device))
    missing = [t for t in tasks if not (t.path.exists() and t.path.with_suffix(".json").exists())]
    if missing:
        context.map(train_network, missing, device)
    return [str(task.path.relative_to(context.out)) for task in tasks]
