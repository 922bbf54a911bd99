"""Reproducible random numbers from an event's identity, whatever chunk it is read in.

Skims store these hashes and folds derive from them, so the formulas must never change.
"""

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["mix", "uniform"]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def mix(*integer_arrays: ArrayLike) -> np.ndarray:
    """Hash integers, such as those that identify an event.

    Each array in turn is added to the state, which then takes one step of SplitMix64 (Steele, Lea
    and Flood, OOPSLA 2014).

    Args:
        *integer_arrays: Integers or arrays of them, which broadcast. Their order matters.

    Returns:
        One uint64 hash for each row.

    >>> run, event = 1, np.array([7, 8, 7])
    >>> first, second, third = mix(run, event)
    >>> bool(first == third != second)
    True
    """
    arrays = [np.asarray(array) for array in integer_arrays]
    if any(array.dtype.kind not in "iub" for array in arrays):
        raise TypeError("only integers can be hashed")
    state = np.zeros(np.broadcast_shapes(*(array.shape for array in arrays)), np.uint64)
    shifted = np.empty_like(state)
    for array in arrays:
        np.add(state, array, out=state, dtype=np.uint64, casting="unsafe")
        state += _GOLDEN_RATIO
        state ^= np.right_shift(state, 30, out=shifted)
        state *= np.uint64(0xBF58476D1CE4E5B9)
        state ^= np.right_shift(state, 27, out=shifted)
        state *= np.uint64(0x94D049BB133111EB)
        state ^= np.right_shift(state, 31, out=shifted)
    return state


def uniform(hashes: ArrayLike, salt: int) -> np.ndarray:
    """Draw random numbers that depend on the hashes alone.

    Args:
        hashes: Hashes from `mix`, such as a skim's `event_hash`.
        salt: Any integer. Each gives an independent draw.

    Returns:
        A float64 in [0, 1) for each hash.

    >>> draws = uniform(mix(np.arange(100_000)), salt=1)
    >>> round(float(draws.mean()), 2)
    0.5
    """
    return (mix(mix(salt), hashes) >> np.uint64(11)) * 2.0**-53
