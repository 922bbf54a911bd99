"""Dividing a score into categories of different purity."""

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError
from hcol.stats._histfactory.bad_bins import merged_starts
from hcol.stats.precision.counting import squared_ratio

__all__ = ["choose_boundaries", "counting_significance"]


def counting_significance(signal: ArrayLike, background: ArrayLike) -> float:
    """The significance of counting in several categories, sqrt(Σ S²/B).

    A category that has signal but no positive background is counted with its neighbour.

    Args:
        signal: The expected signal events in each category, in order.
        background: The expected background events in each.

    Returns:
        The significance, in standard deviations.

    >>> counting_significance([30, 8], [100, 4])
    5.0
    """
    signal, background = _yields(signal, background)
    if background.sum() <= 0:
        raise InputError("S/√B needs a positive background: simulate more background events")
    starts = merged_starts(background, occupied=signal != 0)
    signal, background = np.add.reduceat(signal, starts), np.add.reduceat(background, starts)
    return float(np.sqrt(squared_ratio(signal, background).sum()))


def choose_boundaries(
    signal: ArrayLike,
    background: ArrayLike,
    background_variance: ArrayLike,
    *,
    min_gain: float = 0.01,
    min_effective: float = 50.0,
    count: int | None = None,
) -> list[int]:
    """Divide a score into the categories that give the highest significance.

    The boundary that most raises sqrt(Σ S²/B) is added, again and again.

    Args:
        signal: The expected signal events in fine, ordered bins of the score.
        background: The expected background events in those bins.
        background_variance: The sum of the background's squared weights in those bins.
        min_gain: Stop when the next boundary would raise the significance by less than this
            fraction.
        min_effective: The simulated background events, B² / variance, that each category must keep.
            Without it the search would find fluctuations.
        count: Stop at this many boundaries, whatever the gain. `min_effective` may allow fewer.

    Returns:
        The indices of the bins at which a new category starts, in rising order.

    >>> choose_boundaries([1, 1, 5, 5], [900, 900, 100, 100], [900, 900, 100, 100])
    [2]
    """
    yields = _yields(signal, background, background_variance)

    def best_split(start: int, stop: int) -> tuple[float, int]:
        part = yields[:, start:stop]
        # Summing each side from its own end leaves an empty side exactly empty.
        sides = np.cumsum(part, axis=1)[:, :-1], np.cumsum(part[:, ::-1], axis=1)[:, -2::-1]
        gain = np.full(stop - start - 1, -squared_ratio(*part.sum(axis=1)[:2]))
        for s, b, variance in sides:
            allowed = (b > 0) & (b * b >= min_effective * variance)
            gain += np.where(allowed, squared_ratio(s, b), -np.inf)
        return (gain.max(), start + 1 + int(gain.argmax())) if gain.size else (-np.inf, start)

    total = float(squared_ratio(*yields.sum(axis=1)[:2]))
    splits = {(0, yields.shape[1]): best_split(0, yields.shape[1])}
    while count is None or len(splits) <= count:
        (start, stop), (gain, boundary) = max(splits.items(), key=lambda item: item[1][0])
        if gain == -np.inf or (count is None and gain <= total * ((1 + min_gain) ** 2 - 1)):
            break
        total += gain
        del splits[start, stop]
        splits |= {span: best_split(*span) for span in [(start, boundary), (boundary, stop)]}
    return sorted(start for start, _ in splits if start)


def _yields(*columns: ArrayLike) -> np.ndarray:
    arrays = [np.atleast_1d(np.asarray(column, dtype=np.float64)) for column in columns]
    if not arrays[0].size or {array.shape for array in arrays} != {(arrays[0].size,)}:
        raise InputError("yields must be flat arrays of one length, with at least one bin")
    if not np.isfinite(arrays).all():
        raise InputError("yields must be finite")
    return np.stack(arrays)
