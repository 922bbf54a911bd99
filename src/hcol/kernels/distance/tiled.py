"""`PairSums` in any dimension on the CPU: every pair once, tile by tile, with no matrix.

In the vectorised loops over one square block of pairs, x and y have shape (d, n). A block's rows
start at `top` and its columns at `left`. Each pair adds to its row's sums in `parts[0]` and to its
column's in `parts[1]`. Within a tile, sums are in the inputs' type; across tiles they are float64.
"""

import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import combinations_with_replacement, islice
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from hcol.kernels.compiler import compiled
from hcol.kernels.distance.sums import (
    REORDER,
    PairSums,
    centred_sums,
    difference,
    pair_dtype,
    rescale,
    row_moments,
    scale_weights,
)

#: The side of the square of pairs that a thread takes at once: a few milliseconds of work.
BLOCK = 2048


class TiledSums(PairSums):
    """`PairSums` with its rows in their given order."""

    def __init__(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> None:
        self._dtype = pair_dtype(x, y)
        # Every sum must see the same weights, or the terms of V² will not cancel.
        w = np.empty(len(x))
        scale_weights(weights, w)
        w[:] = w.astype(self._dtype)
        self._columns = [np.array(points.T, np.float64, order="C") for points in (x, y)]
        self.units = [rescale(columns, w) for columns in self._columns]
        self._sum(w)

    def _sum(self, w: np.ndarray) -> None:
        self.weights = w
        a, b, cross = self._over_blocks(block_sums, 3, 0, w)
        self.rows = a, b
        xx, yy = (sum(centred_sums(column, w)[3] for column in side) for side in self._columns)
        self.products = xx, row_moments(w, cross, cross)[1], yy

    def gradient(self, side: int, scale: float, self_factor: float, p: np.ndarray) -> np.ndarray:
        columns, w = self._columns[side], self.weights
        gradient = self._over_blocks(block_pulls, len(columns), side, w, p)
        for pull, column in zip(gradient, columns, strict=True):
            centre, total, first, _ = centred_sums(column, w)
            pull += self_factor * ((column - centre) * total - first)
        gradient *= scale * w
        return gradient

    def _over_blocks(
        self, kernel: Callable[..., None], outputs: int, side: int, *per_row: np.ndarray
    ) -> np.ndarray:
        """Add up `kernel` over the upper triangle of blocks, in one order whatever the threads."""
        x, y, *per_row_typed = (
            array.astype(self._dtype, copy=False)
            for array in (self._columns[side], self._columns[1 - side], *per_row)
        )
        n = x.shape[1]

        def block(corner: tuple[int, ...]) -> np.ndarray:
            parts = np.zeros((2, outputs, min(n, BLOCK)))
            kernel(x, y, _scratch(x), _scratch(y), *per_row_typed, *corner, parts)
            return parts

        sums = np.zeros((outputs, n))
        corners = combinations_with_replacement(range(0, n, BLOCK), 2)
        threads = _threads() if n > BLOCK else 1
        with ThreadPoolExecutor(threads) as pool:
            apply: Any = pool.map if threads > 1 else map
            while batch := list(islice(corners, 16 * threads)):
                for corner, parts in zip(batch, apply(block, batch), strict=True):
                    for start, part in zip(corner, parts, strict=True):
                        sums[:, start : start + BLOCK] += part[:, : n - start]
        return sums


def _scratch(columns: np.ndarray) -> np.ndarray | None:
    """Room for squared distances; one dimension needs none, and compiles to a loop with no root."""
    return np.empty(BLOCK, columns.dtype) if len(columns) > 1 else None


def _threads() -> int:
    """One inside a Dask worker, whose cores are already shared out; else NUMBA_NUM_THREADS."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            distributed.get_worker()
            return 1
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


#: A tile's columns and their sums stay in the first-level cache.
_COLUMNS = 512
#: How many terms a column's sum takes before it moves to float64.
_ROWS = 64


@register_jitable
def _fill_squares(x: np.ndarray, i: int, start: int, stop: int, squares: np.ndarray | None) -> None:
    """Squared distances from row i in all but the first dimension, which the caller's loop adds."""
    if squares is not None:
        for k in range(1, len(x)):
            here, there = x[k, i], x[k, start:stop]
            if k == 1:
                for j in range(len(there)):
                    squares[j] = (here - there[j]) * (here - there[j])
            else:
                for j in range(len(there)):
                    squares[j] += (here - there[j]) * (here - there[j])


@register_jitable(fastmath={"contract"})
def _distance(here: float, there: float, squares: np.ndarray | None, j: int) -> float:
    step = here - there
    if squares is None:
        return abs(step)
    return math.sqrt(squares[j] + step * step)


@register_jitable
def _flush(tile_sums: np.ndarray, sums: np.ndarray, offset: int, count: int) -> None:
    for k in range(len(sums)):
        source, target = tile_sums[k], sums[k, offset : offset + count]
        for j in range(count):
            target[j] += source[j]
            source[j] = 0


@compiled(fastmath=REORDER)
def block_sums(
    x: np.ndarray,
    y: np.ndarray,
    x_squares: np.ndarray | None,
    y_squares: np.ndarray | None,
    w: np.ndarray,
    top: int,
    left: int,
    parts: np.ndarray,
) -> None:
    """Σ_j w_j times a_ij, b_ij and a_ij b_ij. Rows take the last twice: only its total counts."""
    n, size, zero = len(w), parts.shape[2], w.dtype.type(0)
    tile_sums = np.zeros((2, _COLUMNS), w.dtype)
    column_a, column_b = tile_sums[0], tile_sums[1]
    for start in range(left, min(left + size, n), _COLUMNS):
        stop = min(start + _COLUMNS, left + size, n)
        xs, ys, ws = x[0, start:stop], y[0, start:stop], w[start:stop]
        bottom = min(top + size, stop)
        for i in range(top, bottom):
            _fill_squares(x, i, start, stop, x_squares)
            _fill_squares(y, i, start, stop, y_squares)
            # A tile on the diagonal holds each of its pairs twice, so it adds to its rows alone.
            mirrored = w[i] if i < start else zero
            xi, yi, row_a, row_b, row_ab = x[0, i], y[0, i], zero, zero, zero
            for j in range(len(ws)):
                a, b = _distance(xi, xs[j], x_squares, j), _distance(yi, ys[j], y_squares, j)
                row_a += ws[j] * a
                row_b += ws[j] * b
                row_ab += ws[j] * a * b
                column_a[j] += mirrored * a
                column_b[j] += mirrored * b
            parts[0, 0, i - top] += row_a
            parts[0, 1, i - top] += row_b
            parts[0, 2, i - top] += row_ab * (2.0 if i < start else 1.0)
            if (i + 1) % _ROWS == 0:
                _flush(tile_sums, parts[1, :2], start - left, len(ws))


@register_jitable(fastmath={"arcp"})
def _over_distance(
    value: float, here: float, there: float, squares: np.ndarray | None, j: int, zero: float
) -> float:
    """value (x_i - x_j) / a_ij in the first dimension. `squares[j]` becomes value / a_ij."""
    if squares is None:
        return value if here > there else -value if here < there else zero
    distance = _distance(here, there, squares, j)
    ratio = value / distance
    ratio = ratio if distance > zero else zero
    squares[j] = ratio
    return ratio * (here - there)


@compiled(fastmath=REORDER)
def block_pulls(
    x: np.ndarray,
    y: np.ndarray,
    x_squares: np.ndarray | None,
    y_squares: np.ndarray | None,
    w: np.ndarray,
    p: np.ndarray,
    top: int,
    left: int,
    parts: np.ndarray,
) -> None:
    """Σ_j w_j (b_ij + p_i + p_j) (x_i - x_j) / a_ij, for each dimension of x."""
    n, size, zero = len(w), parts.shape[2], w.dtype.type(0)
    tile_sums = np.zeros((len(x), _COLUMNS), w.dtype)
    first_column = tile_sums[0]
    for start in range(left, min(left + size, n), _COLUMNS):
        stop = min(start + _COLUMNS, left + size, n)
        xs, ys, ws, ps = x[0, start:stop], y[0, start:stop], w[start:stop], p[start:stop]
        for i in range(top, min(top + size, stop)):
            _fill_squares(x, i, start, stop, x_squares)
            _fill_squares(y, i, start, stop, y_squares)
            mirrored = w[i] if i < start else zero
            xi, yi, pi, row = x[0, i], y[0, i], p[i], zero
            for j in range(len(ws)):
                value = _distance(yi, ys[j], y_squares, j) + pi + ps[j]
                pull = _over_distance(value, xi, xs[j], x_squares, j, zero)
                row += ws[j] * pull
                first_column[j] -= mirrored * pull
            parts[0, 0, i - top] += row
            if x_squares is not None:
                for k in range(1, len(x)):
                    xi, there, column, row = x[k, i], x[k, start:stop], tile_sums[k], zero
                    for j in range(len(ws)):
                        pull = x_squares[j] * difference(xi, there[j])
                        row += ws[j] * pull
                        column[j] -= mirrored * pull
                    parts[0, k, i - top] += row
            if (i + 1) % _ROWS == 0:
                _flush(tile_sums, parts[1], start - left, len(ws))
