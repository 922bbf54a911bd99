"""Running sums of two quantities over ranks: a Fenwick tree made eight wide, with no branches.

A node holds, for each of its eight children, the sums over the children before it. A query reads
one entry on each level, and an insertion is one vector addition on each.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from hcol.kernels.compiler import compiled
from hcol.kernels.numba_internals import address_of, intrinsic

_BITS = 3
_WIDTH = 1 << _BITS
#: Row c is 1 in the entries of the children after c.
_LATER = np.repeat(np.triu(np.ones((_WIDTH, _WIDTH)), 1), 2, axis=1).ravel()
# Unsigned indices spare numba's test for negative ones.
_U = np.uint64


@compiled
def sums_below(
    y: np.ndarray, w: np.ndarray, rank: np.ndarray, width: int, size: int, sums: np.ndarray
) -> None:
    """Fill in Σ w_j (y_i - y_j), over the rows j before i whose key is lower.

    A row's key is `rank // width`, which must be less than `size`.
    """
    levels = 1
    while size > 1 << (_BITS * levels):
        levels += 1
    starts, length = np.empty(levels, np.uint64), 0
    for level in range(levels):
        starts[level] = length
        size = (size + _WIDTH - 1) >> _BITS
        length += 2 * _WIDTH * size
    room = np.zeros(length + 7)
    # Nodes that start on a cache line span two of them, not three.
    entries = room[-(np.int64(room.ctypes.data) >> 3) & 7 :]

    for i in range(len(rank)):
        place = _U(rank[i]) // _U(width) if width > 1 else _U(rank[i])
        own_weight, own_moment = w[i], w[i] * y[i]
        weight = moment = 0.0
        for level in range(levels):
            entry = starts[level] + place + place
            weight += entries[entry]
            moment += entries[entry + _U(1)]
            child = place & _U(_WIDTH - 1)
            place >>= _U(_BITS)
            node = starts[level] + place * _U(2 * _WIDTH)
            _add_masked(entries, node, _LATER, child * _U(2 * _WIDTH), own_weight, own_moment)
        sums[i] = y[i] * weight - moment


@intrinsic
def _add_masked(_: Any, entries: Any, node: Any, masks: Any, row: Any, a: Any, b: Any) -> Any:
    """entries[node:][:16] += masks[row:][:16] * [a, b, a, b, ...], which numba leaves scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 2 * _WIDTH)

        def address(argument: int) -> Any:
            array, index = values[argument : argument + 2]
            start = address_of(context, builder, signature.args[argument], array, [index])
            return builder.bitcast(start, vector.as_pointer())

        addend = vector(ir.Undefined)
        for lane in range(vector.count):
            addend = builder.insert_element(addend, values[4 + lane % 2], ir.IntType(32)(lane))
        target = address(0)
        masked = builder.fmul(builder.load(address(2), align=8), addend, flags=["contract"])
        updated = builder.fadd(builder.load(target, align=8), masked, flags=["contract"])
        builder.store(updated, target, align=8)

    return types.none(entries, node, masks, row, a, b), generate
