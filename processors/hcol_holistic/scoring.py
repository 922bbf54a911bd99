"""Scoring a skim's test events with one network."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from hcol import Scorer
from hcol.errors import HcolError
from hcol.files import read_json
from hcol.kernels.hashing import uniform
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.cloud_streams import is_test_event
from hcol_holistic.inputs import INPUTS

_HALF_SALT = 0x4A1F
_ROWS_PER_READ = 4096


class ScoringTask(NamedTuple):
    model: Path
    part: str
    test_fraction: float
    device: str


def model_notes(model: Path) -> dict:
    """Its `inputs`, `classes`, `training_events`, `best_epoch` and `history`."""
    return read_json(model.with_suffix(".json"))["notes"]


def score_part(task: ScoringTask) -> dict[str, np.ndarray]:
    """The `scores`, raw `weight` and `half` of the part's test events."""
    notes, scorer = model_notes(task.model), Scorer(task.model, task.device)
    split = CloudTraining.model_construct(test_fraction=task.test_fraction)
    scores = [np.empty((0, len(notes["classes"])), np.float32)]
    with pq.ParquetFile(task.part) as file:
        hashes, weight = (c.to_numpy() for c in file.read(["event_hash", "weight"], False).columns)
        for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
            rows = batch.filter(is_test_event(batch["event_hash"].to_numpy(), split))
            if len(rows):
                scores.append(scorer.score(INPUTS[notes["inputs"]](rows)).astype(np.float32))
    tested, joined = is_test_event(hashes, split), np.concatenate(scores)
    if unscored := np.isnan(joined).any(axis=1).sum():
        raise HcolError(f"{task.model} gives no score for {unscored} events of {task.part}")
    half = (uniform(hashes[tested], _HALF_SALT) < 0.5).astype(np.int8)
    return {"scores": joined, "weight": weight[tested], "half": half}
