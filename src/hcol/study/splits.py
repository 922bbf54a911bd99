"""Dividing events by a hash of their identity, so that no split depends on files or chunks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hcol.kernels.hashing import uniform

_FOLD, _SUBSAMPLE, _VALIDATION, _JACKKNIFE = _PURPOSES = range(4)


@dataclass(frozen=True)
class Folds:
    """Folds for cross-validation, and other splits that are independent of them.

    Each method takes the events' hashes, such as a skim's column `event_hash`.

    Attributes:
        count: The number of folds.
        seed: Another seed gives other splits.

    >>> from hcol.kernels.hashing import mix
    >>> np.bincount(Folds(count=3, seed=0).of(mix(np.arange(30_000)))).round(-3)
    array([10000, 10000, 10000])
    """

    count: int
    seed: int = 0

    def of(self, event_hash: np.ndarray) -> np.ndarray:
        """Give each event's fold, from 0 to `count` - 1."""
        return (self._draw(event_hash, _FOLD) * self.count).astype(np.int64)

    def sampled(self, event_hash: np.ndarray, wanted: int, available: float) -> np.ndarray:
        """Mark the events that are among about `wanted` drawn from `available`."""
        return self._draw(event_hash, _SUBSAMPLE) < wanted / max(1, available)

    def validating(self, event_hash: np.ndarray, share: float) -> np.ndarray:
        """Mark a share of the events, to be held out of a training."""
        return self._draw(event_hash, _VALIDATION) < share

    def jackknife(self, event_hash: np.ndarray, blocks: int) -> list[np.ndarray]:
        """For each of so many blocks, mark the events that remain without it."""
        block = (self._draw(event_hash, _JACKKNIFE) * blocks).astype(int)
        return [block != left_out for left_out in range(blocks)]

    def _draw(self, event_hash: np.ndarray, purpose: int) -> np.ndarray:
        return uniform(event_hash, len(_PURPOSES) * self.seed + purpose)


def jackknife_error(replicas: ArrayLike) -> float:
    """The uncertainty of a figure that was worked out with each block of events left out in turn.

    For n replicas it is sqrt((n - 1) times their variance).

    Args:
        replicas: The figure for each of `Folds.jackknife`'s selections.

    Returns:
        One standard deviation, in the figure's own units.

    >>> jackknife_error([1.0, 3.0])
    1.0
    """
    values = np.asarray(replicas)
    return float(np.sqrt((len(values) - 1) * values.var()))
