"""Dividing a score into categories of different purity."""

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError
from hcol.stats._histfactory.bad_bins import merged_starts

__all__ = ["choose_boundaries", "counting_significance"]


def counting_significance(signal: ArrayLike, background: ArrayLike) -> float:
    """sqrt(Σ S²/B) over ordered categories, in standard deviations.

    A category that has signal but no positive background is counted with its neighbour.

    >>> counting_significance([30, 8], [100, 4])
    5.0
    """
    signal, background = _yields(signal, background)
    if background.sum() <= 0:
        raise InputError("S/√B needs a positive background: simulate more background events")
    starts = merged_starts(background, occupied=signal != 0)
    signal, background = np.add.reduceat(signal, starts), np.add.reduceat(background, starts)
    return float(np.sqrt(_squared_significance(signal, background).sum()))


def choose_boundaries(
    signal: ArrayLike,
    background: ArrayLike,
    background_variance: ArrayLike,
    *,
    min_gain: float = 0.01,
    min_effective: float = 50.0,
    count: int | None = None,
) -> list[int]:
    """The bins at which a new category starts, given the yields in fine, ordered bins of a score.

    The boundary that most raises sqrt(Σ S²/B) is added, again and again, until the next would
    raise it by less than the fraction `min_gain`, or, given `count`, until there are that many.
    Each category keeps `min_effective` simulated background events, B² / variance, or the search
    would find fluctuations; so there may be fewer than `count`.

    >>> choose_boundaries([1, 1, 5, 5], [900, 900, 100, 100], [900, 900, 100, 100])
    [2]
    """
    yields = _yields(signal, background, background_variance)

    def best_split(start: int, stop: int) -> tuple[float, int]:
        part = yields[:, start:stop]
        # Summing each side from its own end leaves an empty side exactly empty.
        sides = np.cumsum(part, axis=1)[:, :-1], np.cumsum(part[:, ::-1], axis=1)[:, -2::-1]
        gain = np.full(stop - start - 1, -_squared_significance(*part.sum(axis=1)[:2]))
        for s, b, variance in sides:
            allowed = (b > 0) & (b * b >= min_effective * variance)
            gain += np.where(allowed, _squared_significance(s, b), -np.inf)
        return (gain.max(), start + 1 + int(gain.argmax())) if gain.size else (-np.inf, start)

    total = float(_squared_significance(*yields.sum(axis=1)[:2]))
    splits = {(0, yields.shape[1]): best_split(0, yields.shape[1])}
    while count is None or len(splits) <= count:
        (start, stop), (gain, boundary) = max(splits.items(), key=lambda item: item[1][0])
        if gain == -np.inf or (count is None and gain <= total * ((1 + min_gain) ** 2 - 1)):
            break
        total += gain
        del splits[start, stop]
        splits |= {span: best_split(*span) for span in [(start, boundary), (boundary, stop)]}
    return sorted(start for start, _ in splits if start)


def _squared_significance(signal: np.ndarray, background: np.ndarray) -> np.ndarray:
    return np.maximum(signal, 0) ** 2 / np.where(background > 0, background, np.inf)


def _yields(*columns: ArrayLike) -> np.ndarray:
    arrays = [np.atleast_1d(np.asarray(column, dtype=np.float64)) for column in columns]
    if not arrays[0].size or {array.shape for array in arrays} != {(arrays[0].size,)}:
        raise InputError("yields must be flat arrays of one length, with at least one bin")
    if not np.isfinite(arrays).all():
        raise InputError("yields must be finite")
    return np.stack(arrays)
