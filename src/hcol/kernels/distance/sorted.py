"""Pair sums of one-dimensional x and y, exactly and in O(n log n).

Row sums are prefix sums in sorted order. The one hard term is the pull on each row,
Σ_j w_j |y_i - y_j| sign(x_i - x_j), which takes a sweep along x with a tree over the ranks of y.
It is the gradient of Σ_ij w_i w_j a_ij b_ij, and gives that sum too, which is homogeneous in x.
"""

from copy import copy
from typing import Self

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.distance.host import centred_sums, row_moments, scaled_columns, scaled_weights
from hcol.kernels.distance.ordering import sort_with_order
from hcol.kernels.distance.prefix_tree import insert, new_tree, sums_below


class SortedSums:
    """`PairSums` with its rows in the order of x."""

    def __init__(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        w = scaled_weights(weights, len(x))
        (x, x_unit), (y, y_unit) = scaled_columns(x, w), scaled_columns(y, w)
        self.units = x_unit, y_unit
        self._y, self._y_order = sort_with_order(y[0])
        #: `_rank[i]` is the place in `_y` of the row whose x is `_x[i]`.
        self._x, self._rank = sort_with_order(x[0].take(self._y_order))
        if weights is None:
            self._sum(w, w)
        else:
            w_by_y = w.take(self._y_order)
            self._sum(w_by_y.take(self._rank), w_by_y)

    def _sum(self, w: np.ndarray, w_by_y: np.ndarray) -> None:
        self.weights = w
        a, b, self._pull = np.empty(len(w)), np.empty(len(w)), np.empty(len(w))
        self.rows = a, b
        self.products = _sweep(self._x, w, self._y, w_by_y, self._rank, a, b, self._pull)

    def moments(self, u: np.ndarray) -> tuple[float, ...]:
        return row_moments(u, *self.rows)

    def reweighted(self, weights: np.ndarray) -> Self:
        return self._variation(weights, self._rank)

    def rematched(self, rank: np.ndarray) -> Self:
        """The sums, good for values only, if row i had the y of rank `rank[i]`. It needs no sort."""
        return self._variation(self.weights, rank)

    def _variation(self, w: np.ndarray, rank: np.ndarray) -> Self:
        other, w_by_y = copy(self), np.empty_like(w)
        other._rank, w_by_y[rank] = rank, w
        other._sum(w, w_by_y)
        return other

    def gradient(self, side: int, scale: float, own: float, p: np.ndarray) -> np.ndarray:
        if side == 0:
            x, w, pull, order = self._x, self.weights, self._pull, self._y_order.take(self._rank)
        else:
            # Sorted afresh, so that rows of equal y come in the order of x.
            x, x_rank = sort_with_order(self._y.take(self._rank))
            w, p, pull = self.weights.take(x_rank), p.take(x_rank), np.empty(len(p))
            order = self._y_order.take(self._rank).take(x_rank)
            _sweep(x, w, self._x, self.weights, x_rank, np.empty(len(p)), np.empty(len(p)), pull)
        gradient = np.empty((1, len(p)))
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
    a: np.ndarray,
    b: np.ndarray,
    pull: np.ndarray,
) -> tuple[float, float, float]:
    """Fill in `a`, `b` and `pull`, and return the three sums of products."""
    n = len(x)
    y_centre, yy = _row_sums(y, w_by_y, a)
    # Gathered in a loop of its own, where many loads are in flight at once.
    for i in range(n):
        b[i] = a[np.uint64(rank[i])]
        pull[i] = y[np.uint64(rank[i])] - y_centre
    x_centre, xx = _row_sums(x, w, a)

    entries, starts = new_tree(n)
    weight = moment = xy = 0.0
    start = 0
    for i in range(n):
        offset = pull[i]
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
