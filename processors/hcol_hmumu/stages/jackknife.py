"""The simulation's uncertainty on a figure, from working it out again with blocks left out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hcol_hmumu.stages.models import JACKKNIFE, Folds


@dataclass(frozen=True)
class Blocks:
    """Every model leaves out the same events, so that their differences can be resampled too."""

    folds: Folds
    count: int

    def kept(self, event_hash: np.ndarray) -> list[np.ndarray]:
        """For each block, which events remain without it."""
        own = (self.folds.draw(event_hash, JACKKNIFE) * self.count).astype(int)
        return [own != block for block in range(self.count)]


def jackknife_error(replicas: ArrayLike) -> float:
    values = np.asarray(replicas)
    return float(np.sqrt((len(values) - 1) * values.var()))
