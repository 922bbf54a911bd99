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
from hcol.kernels.device import Buffer
from hcol.kernels.distance.ordering import MAX_ROWS, gather, sort_into
from hcol.kernels.distance.prefix_tree import fill_sums_below
from hcol.kernels.distance.sums import PairSums, centred_sums, rescale, scale_weights


class SortedSums(PairSums):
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
        rows = np.empty((7 if weights is None else 8, n))
        given_x, given_y, spare = rows[0:1], rows[1:2], rows[2]
        self._x, self._y, w = rows[3], rows[4], rows[-1]
        orders = rows[5].view(np.uint32)
        self._y_order, self._rank = orders[:n], orders[n:]

        scale_weights(weights, w)
        given_x[:], given_y[:] = x.T, y.T
        self.units = rescale(given_x, w), rescale(given_y, w)
        sort_into(rows[1], self._y, self._y_order)
        gather(rows[0], self._y_order, spare)
        sort_into(spare, self._x, self._rank)
        w_by_y = w
        if weights is not None:
            w_by_y = rows[6]
            gather(w, self._y_order, w_by_y)
            gather(w_by_y, self._rank, w)
        self._sum(w, w_by_y, rows)

    def _sum(
        self, w: np.ndarray, w_by_y: np.ndarray | None = None, room: np.ndarray | None = None
    ) -> None:
        if w_by_y is None or room is None:
            room = np.empty((4, len(w)))
            w_by_y, room[3][self._rank] = room[3], w
        self.weights, self.rows, self._pull = w, (room[0], room[1]), room[2]
        self.products = _sweep(self._x, w, self._y, w_by_y, self._rank, room)

    def rematched(self, rank: np.ndarray) -> Self:
        """The sums, good for values only, if row i had `_y[rank[i]]`. This needs no sort."""
        other = copy(self)
        other._rank = rank.astype(np.uint32)
        other._sum(self.weights)
        return other

    def gradient(self, side: int, scale: float, self_factor: float, p: np.ndarray) -> np.ndarray:
        x, w, pull, order, rank = self._x, self.weights, self._pull, self._y_order, self._rank
        if side == 1:
            # Sorted afresh, so that rows of equal y come in the order of x.
            room = np.empty((4, len(p)))
            pull, x = room[2:]
            order, rank = order.take(rank), np.empty_like(rank)
            sort_into(self._y.take(self._rank), x, rank)
            w, p = w.take(rank), p.take(rank)
            _sweep(x, w, self._x, self.weights, rank, room)
        gradient = np.empty((1, len(p)))
        _gradient(x, w, pull, scale, self_factor, p, order, rank, gradient[0])
        return gradient


def _sweep(
    x: np.ndarray, w: np.ndarray, y: np.ndarray, w_by_y: np.ndarray, rank: np.ndarray, room: Buffer
) -> tuple[float, float, float]:
    """Fill `room` with the row sums a and b and the pulls. Return the three sums of products."""
    a, b, pull = room[:3]
    # Until the end, `a` is spare room and `b` holds each row's y, centred.
    centre = _centred_by_row(y, w_by_y, rank, b)
    fill_sums_below(y, centre, w_by_y, rank, b, w, a, pull)
    return _complete(x, w, y, w_by_y, rank, room)


@compiled
def _centred_by_row(y: np.ndarray, w: np.ndarray, rank: np.ndarray, offsets: np.ndarray) -> float:
    centre = centred_sums(y, w)[0]
    for i in range(len(rank)):
        offsets[i] = y[rank[i]] - centre
    return centre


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
def _complete(
    x: np.ndarray, w: np.ndarray, y: np.ndarray, w_by_y: np.ndarray, rank: np.ndarray, room: Buffer
) -> tuple[float, float, float]:
    """From sums over the earlier rows of lower rank in `pull`, and centred y in `b`."""
    a, b, pull = room[0], room[1], room[2]
    weight = moment = tied_weight = tied_moment = 0.0
    start = 0
    for i in range(len(x)):
        # Twice Σ w_j |y_i - y_j| over the earlier rows. Less b_i, that is the pull.
        pull[i] = 4 * pull[i] - 2 * (b[i] * weight - moment)
        weight += w[i]
        moment += w[i] * b[i]
        tied_weight += w[i]
        tied_moment += w[i] * b[i]
        if i + 1 == len(x) or x[i + 1] != x[i]:
            # Rows of equal x must not pull. They come in rising order of y, so among them
            # |y_i - y_j| sign(i - j) is just y_i - y_j.
            for j in range(start, i + 1):
                pull[j] -= b[j] * tied_weight - tied_moment
            start, tied_weight, tied_moment = i + 1, 0.0, 0.0
    yy = _row_sums(y, w_by_y, a)[1]
    gather(a, rank, b)
    x_centre, xx = _row_sums(x, w, a)
    xy = 0.0
    for i in range(len(x)):
        pull[i] -= b[i]
        xy += w[i] * (x[i] - x_centre) * pull[i]
    return xx, 2 * xy, yy


@compiled
def _gradient(
    x: np.ndarray,
    w: np.ndarray,
    pull: np.ndarray,
    scale: float,
    self_factor: float,
    p: np.ndarray,
    order: np.ndarray,
    rank: np.ndarray,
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
        shared = self_factor * ((x[start] - centre) * total - first) + moment + tied_moment
        for i in range(start, stop):
            slope = shared + pull[i] + p[i] * (weight + tied_weight)
            gradient[order[rank[i]]] = scale * w[i] * slope
        weight += 2 * tied_weight
        moment += 2 * tied_moment
        start = stop
