"""Counting the events that pass each of a series of cuts."""

from collections.abc import Sequence

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.rows import read_only

#: Neighbouring events go to different sums, so that no addition waits for the one before it.
_TALLIES = 4


def cutflow(
    cuts: Sequence[str], passed: np.ndarray, weights: np.ndarray
) -> dict[str, dict[str, float]]:
    """Count the events, and add up their weights, after each of a series of cuts.

    Args:
        cuts: The names of the cuts, in the order in which they are applied.
        passed: For each event, how many of the cuts it passed before it failed one.
        weights: Each event's weight.

    Returns:
        The `events` and their `weight`, under `all` and under the name of each cut.

    >>> cutflow(["loose", "tight"], np.array([0, 2, 1]), np.array([1.0, -1.0, 3.0]))["loose"]
    {'events': 2, 'weight': 2.0}
    """
    if len(passed) != len(weights) or passed.max(initial=0) > len(cuts):
        raise ValueError("each event needs a weight, and can pass no more cuts than there are")
    shape = (len(cuts) + 1, _TALLIES)
    counts, sums = np.zeros(shape, np.int64), np.zeros(shape)
    _tally(*map(read_only, (passed.astype(np.uint8, copy=False), weights)), counts, sums)
    return {
        cut: {"events": int(counts[step:].sum()), "weight": float(sums[step:].sum())}
        for step, cut in enumerate(["all", *cuts])
    }


@compiled
def _tally(passed: np.ndarray, weights: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> None:
    for event in range(len(passed)):
        counts[passed[event], event % _TALLIES] += 1
        sums[passed[event], event % _TALLIES] += weights[event]
