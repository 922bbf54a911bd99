"""Sorting with the order kept, several times faster than `np.argsort`.

NumPy sorts plain integers with vector instructions. So each value's leading bits and its index are
packed into one integer, and the few neighbours that differ only in later bits are put right after.
"""

import numpy as np
from numba.extending import register_jitable

from hcol.kernels.compiler import compiled

_MAGNITUDE = 2**63 - 1
#: Two indices must fit in one key.
MAX_ROWS = 2**31 - 1


def sort_into(values: np.ndarray, rising: np.ndarray, order: np.ndarray) -> None:
    """Fill in the uint32 `order` and `rising = values[order]`, for finite float64.

    Ties keep their order.
    """
    index_mask, keys = (1 << len(values).bit_length()) - 1, rising.view(np.int64)
    _pack(values, index_mask, keys)
    keys.sort()
    if not _unpack(values, index_mask, order, rising):
        # Too many differ only in their trailing bits, so put those in order first.
        _pack_trailing(values, index_mask, keys)
        keys.sort()
        by_trailing = keys & index_mask
        sort_into(values.take(by_trailing), rising, order)
        order[:] = by_trailing.take(order)


@compiled
def gather(values: np.ndarray, order: np.ndarray, gathered: np.ndarray) -> None:
    for i in range(len(order)):
        gathered[i] = values[order[i]]


@register_jitable
def _ordinal(bits: int) -> int:
    """A float's sign and magnitude as an integer in the same order, in which -0 and 0 tie."""
    return -(bits & _MAGNITUDE) if bits < 0 else bits


@compiled
def _pack(values: np.ndarray, index_mask: int, keys: np.ndarray) -> None:
    bits = values.view(np.int64)
    for i in range(len(keys)):
        keys[i] = _ordinal(bits[i]) & ~index_mask | i


@compiled
def _pack_trailing(values: np.ndarray, index_mask: int, keys: np.ndarray) -> None:
    bits = values.view(np.int64)
    for i in range(len(keys)):
        keys[i] = (_ordinal(bits[i]) & index_mask) * (index_mask + 1) | i


@compiled
def _unpack(values: np.ndarray, index_mask: int, order: np.ndarray, rising: np.ndarray) -> bool:
    """Turn the keys in `rising` into the order; give up if too many share their leading bits."""
    keys = rising.view(np.int64)
    for i in range(len(order)):
        order[i] = keys[i] & index_mask
    gather(values, order, rising)
    moves_left = 4 * len(order)
    for i in range(1, len(order)):
        if rising[i] < rising[i - 1]:
            value, index, place = rising[i], order[i], i
            while place and value < rising[place - 1]:
                rising[place], order[place] = rising[place - 1], order[place - 1]
                place -= 1
            rising[place], order[place] = value, index
            moves_left -= i - place
            if moves_left < 0:
                return False
    return True
