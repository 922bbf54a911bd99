"""How the scores are laid out in an output folder."""

from collections.abc import Collection

import numpy as np

FOLDER = "scores"
HISTOGRAMS = "histograms/scores.hcol"
#: Equal bins from 0 to 1, on whose edges the category boundaries lie.
SCORE_BINS = 1000


def carried_columns(available: Collection[str]) -> list[str]:
    """The skim's columns that are kept beside the scores."""
    return ["mass", "event_hash", *(name for name in available if name.startswith("weight"))]


def score_bin(scores: np.ndarray) -> np.ndarray:
    return np.minimum((scores * SCORE_BINS).astype(np.int64), SCORE_BINS - 1)


def dataset_name(sample: str, table: str = "events") -> str:
    """A shifted copy of a sample is scored as a dataset of its own. No sample's name has a /."""
    return sample if table == "events" else f"{sample}/{table.removeprefix('shifts/')}"


def sample_and_shift(dataset: str) -> tuple[str, str]:
    sample, _, shift = dataset.partition("/")
    return sample, shift
