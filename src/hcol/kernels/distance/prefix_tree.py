"""Running sums of two quantities over ranks, with which `sorted` sweeps along x.

They are kept in a Fenwick tree made eight wide, with no branches. A node holds, for each of its
eight children, the sums over the children before it. A query reads one entry on each level, and an
insertion is one vector addition on each.

More ranks than a tree in the cache can hold are cut into buckets. One small tree sums over the
pairs in different buckets, and another for each bucket sums over the pairs within it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from hcol.kernels.compiler import compiled
from hcol.kernels.distance.ordering import gather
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
        row_weight, row_moment = w[i], w[i] * y[i]
        weight = moment = 0.0
        for level in range(levels):
            entry = starts[level] + place + place
            weight += entries[entry]
            moment += entries[entry + _U(1)]
            child = place & _U(_WIDTH - 1)
            place >>= _U(_BITS)
            node = starts[level] + place * _U(2 * _WIDTH)
            _add_masked(entries, node, _LATER, child * _U(2 * _WIDTH), row_weight, row_moment)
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


#: A tree over this many ranks fits in the second-level cache. With a power of two, the places at
#: which the buckets are read would compete for the same few of its lines.
BUCKET = 30_000


def fill_sums_below(
    rising: np.ndarray,
    centre: float,
    w_by_rank: np.ndarray,
    rank: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    room: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill in Σ w_j (y_i - y_j), over the rows j before i whose rank is lower.

    `rank` is a permutation, w is `w_by_rank[rank]`, and y is `rising[rank]` less `centre`.
    """
    if len(rank) <= BUCKET:
        sums_below(y, w, rank, 1, len(rank), sums)
        return
    starts = np.arange(0, len(rank), BUCKET)
    sums_below(y, w, rank, BUCKET, len(starts), sums)
    _deal(rank, starts.copy(), room)
    for rows in map(slice, starts, starts + BUCKET):
        _sums_within(rising[rows], centre, w_by_rank[rows], room[rows])
    _collect(rank, starts, room, sums)


@compiled
def _deal(rank: np.ndarray, places: np.ndarray, dealt: np.ndarray) -> None:
    """List each bucket's rows in their order, by their rank within it."""
    for each in rank:
        bucket = each // np.uint32(BUCKET)
        dealt[places[bucket]] = each - bucket * BUCKET
        places[bucket] += 1


def _sums_within(rising: np.ndarray, centre: float, w: np.ndarray, dealt: np.ndarray) -> None:
    """Replace the ranks that were dealt to one bucket by their rows' sums."""
    rank, (bucket_y, bucket_w) = dealt.astype(np.uint32), np.empty((2, len(dealt)))
    gather(rising - centre, rank, bucket_y)
    gather(w, rank, bucket_w)
    sums_below(bucket_y, bucket_w, rank, 1, len(rank), dealt)


@compiled
def _collect(rank: np.ndarray, places: np.ndarray, within: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(rank)):
        bucket = rank[i] // np.uint32(BUCKET)
        sums[i] += within[places[bucket]]
        places[bucket] += 1
