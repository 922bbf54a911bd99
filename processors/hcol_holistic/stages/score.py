"""Score each channel's test events on the workers."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from hcol import Scorer
from hcol.engine.stored_outputs import save_output
from hcol.errors import HcolError
from hcol.files import at_hand, read_json
from hcol.kernels.hashing import uniform
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.cloud_streams import is_test_event
from hcol.learn.inputs import Clouds
from hcol.study import Work
from hcol_holistic.inputs import INPUTS
from hcol_holistic.settings import Context
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import main_model

MANIFEST = "scores/scores.json"
_HALF_SALT = 0x4A1F
_ROWS_PER_READ = 4096


class ScoringTask(NamedTuple):
    model: Path
    part: str
    test_fraction: float
    device: str
    precision: Literal["float32", "tf32", "bf16"]


def model_notes(model: Path) -> dict:
    """Its `inputs`, `classes`, `training_events`, `best_epoch` and `history`."""
    return read_json(model.with_suffix(".json"))["notes"]


class HeldOut(NamedTuple):
    task: ScoringTask
    #: The network's inputs: read as a CPU scores them, or all at once for a GPU.
    batches: Iterable[Clouds]
    weight: np.ndarray
    half: np.ndarray


def read_part(task: ScoringTask) -> HeldOut:
    """Any core can do this, for a GPU to score."""
    make_inputs = INPUTS[model_notes(task.model)["inputs"]]
    split = CloudTraining.model_construct(test_fraction=task.test_fraction)

    def batches() -> Iterator[Clouds]:
        with pq.ParquetFile(at_hand(task.part)) as file:
            for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
                rows = batch.filter(is_test_event(batch["event_hash"].to_numpy(), split))
                if len(rows):
                    yield make_inputs(rows)

    with pq.ParquetFile(at_hand(task.part)) as file:
        hashes, weight = (c.to_numpy() for c in file.read(["event_hash", "weight"], False).columns)
    tested = is_test_event(hashes, split)
    half = (uniform(hashes[tested], _HALF_SALT) < 0.5).astype(np.int8)
    inputs: Iterable[Clouds] = batches() if tested.any() else []
    if inputs and task.device == "cuda":
        inputs = [Clouds.concatenate(list(inputs))]
    return HeldOut(task, inputs, weight[tested], half)


def score_part(events: HeldOut) -> dict[str, np.ndarray]:
    """The `scores`, raw `weight` and `half` of a part's test events."""
    task = events.task
    scorer = Scorer(task.model, task.device, precision=task.precision)
    scores = [np.empty((0, len(model_notes(task.model)["classes"])), np.float32)]
    joined = np.concatenate(scores + [scorer.score(batch) for batch in events.batches], dtype="f4")
    if unscored := np.isnan(joined).any(axis=1).sum():
        raise HcolError(f"{task.model} gives no score for {unscored} events of {task.part}")
    return {"scores": joined, "weight": events.weight, "half": events.half}


def score(context: Context) -> None:
    settings, files = context.settings, {}
    for channel in settings.channels:
        events = Skimmed.open(context.out, settings.samples, channel)
        (files[channel],) = score_events(context, [main_model(context.out, channel)], events)
    context.save(MANIFEST, {"scores": files})


def main_scores(out: Path, channel: str) -> Path:
    return out / read_json(out / MANIFEST)["scores"][channel]


def score_events(
    context: Context,
    models: Sequence[str],
    events: Skimmed,
    within: str = "",
    test_fraction: float | None = None,
) -> list[str]:
    """For each model, the file of its scores. Those that are finished are kept."""
    fraction, device = (
        test_fraction or context.settings.training.test_fraction,
        context.execution.device,
    )
    # A model that a GPU trained can be scored again with none.
    precision = context.settings.training.precision if device == "cuda" else "float32"
    parts = {name: events.everything.parts[name] for name in events.samples}

    def write(model: Path, paths: list[Path]) -> None:
        tasks = [
            ScoringTask(model, part, fraction, device, precision)
            for name in parts
            for part in parts[name]
        ]
        scored = iter(context.map(score_part, tasks, device, prepare=read_part))
        samples = {name: [next(scored) for _ in parts[name]] for name in parts}
        save_output(
            paths[0], {"notes": model_notes(model), "fraction": fraction, "samples": samples}
        )

    place = str(Path(within, "scores", events.channel))
    files = (context.out / name for name in models)
    work = [Work(model, place, (events.digests, fraction, model), [".hcol"]) for model in files]
    return [
        str(path.relative_to(context.out)) for (path,) in context.cached(write, work, device=None)
    ]
