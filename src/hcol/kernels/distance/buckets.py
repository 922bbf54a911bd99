"""`sums_below` for more ranks than a tree in the cache can hold.

The ranks are cut into buckets. One small tree sums over the pairs in different buckets, and another
for each bucket sums over the pairs within it.
"""

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.distance.ordering import gather
from hcol.kernels.distance.prefix_tree import sums_below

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
    rank, (own_y, own_w) = dealt.astype(np.uint32), np.empty((2, len(dealt)))
    gather(rising - centre, rank, own_y)
    gather(w, rank, own_w)
    sums_below(own_y, own_w, rank, 1, len(rank), dealt)


@compiled
def _collect(rank: np.ndarray, places: np.ndarray, within: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(rank)):
        bucket = rank[i] // np.uint32(BUCKET)
        sums[i] += within[places[bucket]]
        places[bucket] += 1
