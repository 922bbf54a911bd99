"""Running sums of two quantities over ranks: a Fenwick tree made eight wide, with no branches.

A node holds, for each of its eight children, the sums over the children before it. A query reads
one entry on each level, and an insertion is one vector addition on each.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

_BITS = 3
_WIDTH = 1 << _BITS
_CACHED_LEVELS = 5
#: Row c is 1 in the entries of the children after c.
_LATER = np.repeat(np.triu(np.ones((_WIDTH, _WIDTH)), 1), 2, axis=1).ravel()
# Unsigned indices spare numba's test for negative ones.
_U = np.uint64
# Its stubs count the typing context among the caller's arguments.
_intrinsic: Any = intrinsic


def tree_size(ranks: int) -> int:
    """How many float64 a tree needs, with the padding of its levels."""
    return 2 * ranks * _WIDTH // (_WIDTH - 1) + 32 * _WIDTH


@register_jitable
def new_tree(room: np.ndarray, ranks: int) -> tuple[np.ndarray, np.ndarray]:
    """Empty entries in `room`, of `tree_size(ranks)`, and where each level starts among them."""
    levels = 1
    while ranks > 1 << (_BITS * levels):
        levels += 1
    starts = np.empty(levels, np.uint64)
    size = 0
    for level in range(levels):
        starts[level] = size
        ranks = (ranks + _WIDTH - 1) >> _BITS
        size += 2 * _WIDTH * ranks
    room[:] = 0
    # Nodes that start on a cache line span two of them, not three.
    return room[-(np.int64(room.ctypes.data) >> 3) & 7 :], starts


@register_jitable(inline="always")
def prefetch(entries: np.ndarray, starts: np.ndarray, rank: int) -> None:
    """Start loading the nodes of a rank that comes soon, on the levels too large for the cache."""
    place = _U(rank)
    for level in range(len(starts) - _CACHED_LEVELS):
        place >>= _U(_BITS)
        node = starts[level] + place * _U(2 * _WIDTH)
        _prefetch(entries, node)
        _prefetch(entries, node + _U(_WIDTH))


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


@_intrinsic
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


@_intrinsic
def _prefetch(_: Any, entries: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        address = builder.bitcast(builder.gep(array.data, [values[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every cache, as data.
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return types.none(entries, index), generate
