"""Running sums of two quantities over ranks: a Fenwick tree made eight wide, with no branches.

A node holds, for each of its eight children, the sums over the children before it. A query reads
one entry on each level, and an insertion is one vector addition on each.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

_BITS = 3
_WIDTH = 1 << _BITS
#: Row c is 1 in the entries of the children after c.
_LATER = np.repeat(np.triu(np.ones((_WIDTH, _WIDTH)), 1), 2, axis=1).ravel()
# Unsigned indices spare numba's test for negative ones.
_U = np.uint64


@register_jitable
def new_tree(ranks: int) -> tuple[np.ndarray, np.ndarray]:
    """Empty entries for this many ranks, and where each level starts among them."""
    levels = 1
    while ranks > 1 << (_BITS * levels):
        levels += 1
    starts = np.empty(levels, np.uint64)
    size = 0
    for level in range(levels):
        starts[level] = size
        ranks = (ranks + _WIDTH - 1) >> _BITS
        size += 2 * _WIDTH * ranks
    entries = np.zeros(size + 8)
    # Nodes that start on a cache line are written in half the time.
    return entries[-(np.int64(entries.ctypes.data) >> 3) & 7 :], starts


@register_jitable(inline="always")
def sums_below(entries: np.ndarray, starts: np.ndarray, rank: int) -> tuple[float, float]:
    first = second = 0.0
    place = _U(rank)
    for level in range(len(starts)):
        entry = starts[level] + place + place
        first += entries[entry]
        second += entries[entry + _U(1)]
        place >>= _U(_BITS)
    return first, second


@register_jitable(inline="always")
def insert(entries: np.ndarray, starts: np.ndarray, rank: int, first: float, second: float) -> None:
    place = _U(rank)
    for level in range(len(starts)):
        child = place & _U(_WIDTH - 1)
        place >>= _U(_BITS)
        node = starts[level] + place * _U(2 * _WIDTH)
        _add_masked(entries, node, _LATER, child * _U(2 * _WIDTH), first, second)


@intrinsic
def _add_masked(_: Any, entries: Any, node: Any, masks: Any, row: Any, a: Any, b: Any) -> Any:
    """entries[node:][:16] += masks[row:][:16] * [a, b, a, b, ...], which numba leaves scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 2 * _WIDTH)

        def address(argument: int) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            start = builder.gep(array.data, [values[argument + 1]])
            return builder.bitcast(start, vector.as_pointer())

        addend = vector(ir.Undefined)
        for lane in range(vector.count):
            addend = builder.insert_element(addend, values[4 + lane % 2], ir.IntType(32)(lane))
        target = address(0)
        masked = builder.fmul(builder.load(address(2), align=8), addend, flags=["contract"])
        updated = builder.fadd(builder.load(target, align=8), masked, flags=["contract"])
        builder.store(updated, target, align=8)

    return types.none(entries, node, masks, row, a, b), generate
