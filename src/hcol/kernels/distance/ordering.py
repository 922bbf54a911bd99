"""Sorting with the order kept, several times faster than `np.argsort`.

NumPy sorts plain integers with vector instructions. So each value's leading bits and its index are
packed into one integer, and the few neighbours that differ only in later bits are put right after.
"""

import numpy as np

from hcol.kernels.compiler import compiled

_MAGNITUDE = 2**63 - 1


def sort_with_order(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`values[order]`, rising, and `order`, for finite float64 values. Ties keep their order."""
    index_mask = (1 << len(values).bit_length()) - 1
    order = np.empty(len(values), np.int64)
    rising = np.empty(len(values))
    _pack(values, index_mask, order)
    order.sort()
    if not _unpack(values, index_mask, order, rising):
        order = values.argsort(kind="stable")
        rising = values[order]
    return rising, order


@compiled
def _pack(values: np.ndarray, index_mask: int, keys: np.ndarray) -> None:
    bits = values.view(np.int64)
    for i in range(len(keys)):
        # A float's bits are a sign and a magnitude; as one signed number, -0 and 0 are a tie.
        magnitude = bits[i] & _MAGNITUDE
        keys[i] = (-magnitude if bits[i] < 0 else magnitude) & ~index_mask | i


@compiled
def _unpack(values: np.ndarray, index_mask: int, order: np.ndarray, rising: np.ndarray) -> bool:
    """Turn sorted keys into the order; give up if too many values share their leading bits."""
    for i in range(len(order)):
        order[i] &= index_mask
        rising[i] = values[np.uint64(order[i])]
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
