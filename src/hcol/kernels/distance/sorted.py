"""Pair sums of one-dimensional x and y, exactly and in O(n log n).

Row sums are prefix sums in sorted order. The one hard term is the pull on each row,
Σ_j w_j |y_i - y_j| sign(x_i - x_j), which takes a sweep along x with a tree over the ranks of y.
It is the gradient of Σ_ij w_i w_j a_ij b_ij, and gives that sum too, which is homogeneous in x.
"""

from copy import copy
from typing import Self

import numpy as np

from hcol.errors import InputError
from hcol.kernels.compiler import compiled
from hcol.kernels.distance.host import centred_sums, rescale, row_moments, scale_weights
from hcol.kernels.distance.ordering import MAX_ROWS, gather, sort_into
from hcol.kernels.distance.prefix_tree import insert, new_tree, prefetch, sums_below, tree_size


class SortedSums:
    """`PairSums` with its rows in the order of x.

    `_x` and `_y` each rise. Row i has `_x[i]` and `_y[_rank[i]]`, and is the input's row
    `_y_order[_rank[i]]`.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        n = len(x)
        if n > MAX_ROWS:
            raise InputError(f"{n:,} rows are too many to sort: give at most {MAX_ROWS:,}")
        # Fresh pages cost as much as the sums do. One block, its parts used twice, is small, and
        # malloc keeps it for the next call.
        block = np.empty(9 * n + tree_size(n))
        rows, room = block[: 9 * n].reshape(9, n), block[9 * n :]
        self._x, self._y, w = rows[0], rows[1], rows[2]
        self._y_order, self._rank = rows[3].view(np.int64), rows[4].view(np.int64)
        given_x, given_y, spare = rows[6:7], rows[7:8], rows[8]

        scale_weights(weights, w)
        given_x[0], given_y[0] = x[:, 0], y[:, 0]
        self.units = rescale(given_x, w), rescale(given_y, w)
        sort_into(given_y[0], self._y, self._y_order)
        gather(given_x[0], self._y_order, spare)
        sort_into(spare, self._x, self._rank)
        w_by_y = w
        if weights is not None:
            w_by_y = rows[5]
            gather(w, self._y_order, w_by_y)
            gather(w_by_y, self._rank, w)
        self._sum(w, w_by_y, room, rows[6:])

    def _sum(self, w: np.ndarray, w_by_y: np.ndarray, room: np.ndarray, sums: np.ndarray) -> None:
        self.weights, self._room = w, room
        self.products = _sweep(self._x, w, self._y, w_by_y, self._rank, room, sums)
        self.rows, self._pull = (sums[0], sums[1]), sums[2]

    def moments(self, u: np.ndarray) -> tuple[float, ...]:
        return row_moments(u, *self.rows)

    def reweighted(self, weights: np.ndarray) -> Self:
        return self._variation(weights, self._rank)

    def rematched(self, rank: np.ndarray) -> Self:
        """The sums, good for values only, if row i had `_y[rank[i]]`. This needs no sort."""
        return self._variation(self.weights, rank)

    def _variation(self, w: np.ndarray, rank: np.ndarray) -> Self:
        other, rows = copy(self), np.empty((4, len(w)))
        other._rank, rows[0][rank] = rank, w
        other._sum(w, rows[0], self._room, rows[1:])
        return other

    def gradient(self, side: int, scale: float, own: float, p: np.ndarray) -> np.ndarray:
        n, order = len(p), self._y_order.take(self._rank)
        x, w, pull = self._x, self.weights, self._pull
        if side == 1:
            # Sorted afresh, so that rows of equal y come in the order of x.
            x, rank, sums = np.empty(n), np.empty(n, np.int64), np.empty((3, n))
            sort_into(self._y.take(self._rank), x, rank)
            w, p, order, pull = w.take(rank), p.take(rank), order.take(rank), sums[2]
            _sweep(x, w, self._x, self.weights, rank, self._room, sums)
        gradient = np.empty((1, n))
        _gradient(x, w, pull, scale, own, p, order, gradient[0])
        return gradient


@compiled
def _row_sums(x: np.ndarray, w: np.ndarray, sums: np.ndarray) -> tuple[float, float]:
    """Fill in Σ_j w_j |x_i - x_j| for rising x. Return the centre and Σ_ij w_i w_j (x_i - x_j)²."""
    centre, total, first, squares = centred_sums(x, w)
    # Sums over the rows below, less those over the rows above.
    weight, moment = -total, -first
    for i in range(len(x)):
        offset = x[i] - centre
        sums[i] = offset * weight - moment
        weight += 2 * w[i]
        moment += 2 * w[i] * offset
    return centre, squares


@compiled
def _sweep(
    x: np.ndarray,
    w: np.ndarray,
    y: np.ndarray,
    w_by_y: np.ndarray,
    rank: np.ndarray,
    room: np.ndarray,
    sums: np.ndarray,
) -> tuple[float, float, float]:
    """Fill `sums` with a_i, b_i and the pulls, and return the three sums of products."""
    n, a, b, pull = len(x), sums[0], sums[1], sums[2]
    y_centre, yy = _row_sums(y, w_by_y, a)
    gather(a, rank, b)
    gather(y, rank, pull)
    x_centre, xx = _row_sums(x, w, a)

    entries, starts = new_tree(room, n)
    weight = moment = xy = 0.0
    start = 0
    for i in range(n):
        prefetch(entries, starts, rank[min(i + 12, n - 1)])
        offset = pull[i] - y_centre
        weight_below, moment_below = sums_below(entries, starts, rank[i])
        earlier = offset * (2 * weight_below - weight) - (2 * moment_below - moment)
        insert(entries, starts, rank[i], w[i], w[i] * offset)
        weight += w[i]
        moment += w[i] * offset
        pull[i] = 2 * earlier - b[i]
        if i + 1 == n or x[i + 1] != x[i]:
            if i > start:
                _cancel_ties(
                    y, y_centre, w[start : i + 1], rank[start : i + 1], pull[start : i + 1]
                )
            start = i + 1
    for i in range(n):
        xy += w[i] * (x[i] - x_centre) * pull[i]
    return xx, 2 * xy, yy


@compiled
def _cancel_ties(
    y: np.ndarray, centre: float, w: np.ndarray, rank: np.ndarray, pull: np.ndarray
) -> None:
    """Take out the pulls between rows of equal x, which come in rising order of y.

    Among those, |y_i - y_j| sign(i - j) is just y_i - y_j.
    """
    weight = moment = 0.0
    for i in range(len(w)):
        weight += w[i]
        moment += w[i] * (y[rank[i]] - centre)
    for i in range(len(w)):
        pull[i] -= (y[rank[i]] - centre) * weight - moment


@compiled
def _gradient(
    x: np.ndarray,
    w: np.ndarray,
    pull: np.ndarray,
    scale: float,
    own: float,
    p: np.ndarray,
    order: np.ndarray,
    gradient: np.ndarray,
) -> None:
    centre, total, first, _ = centred_sums(x, w)
    # Sums of w and of w p over the rows below, less those over the rows above.
    weight, moment = -total, 0.0
    for i in range(len(x)):
        moment -= w[i] * p[i]
    start = 0
    while start < len(x):
        stop, tied_weight, tied_moment = start + 1, w[start], w[start] * p[start]
        while stop < len(x) and x[stop] == x[start]:
            tied_weight += w[stop]
            tied_moment += w[stop] * p[stop]
            stop += 1
        shared = own * ((x[start] - centre) * total - first) + moment + tied_moment
        for i in range(start, stop):
            gradient[order[i]] = scale * w[i] * (shared + pull[i] + p[i] * (weight + tied_weight))
        weight += 2 * tied_weight
        moment += 2 * tied_moment
        start = stop
