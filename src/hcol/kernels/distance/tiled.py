"""Pair sums in any dimension on the CPU: every pair once, tile by tile, with no matrix."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from itertools import combinations_with_replacement, islice
from typing import Any, Self

import numba
import numpy as np

from hcol.kernels.distance.host import centred_sums, rescale, row_moments, scale_weights
from hcol.kernels.distance.sums import pair_dtype
from hcol.kernels.distance.tile_loops import block_pulls, block_sums

#: The side of the square of pairs that a thread takes at once: a few milliseconds of work.
BLOCK = 2048


class TiledSums:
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

    def moments(self, u: np.ndarray) -> tuple[float, ...]:
        return row_moments(u, *self.rows)

    def reweighted(self, weights: np.ndarray) -> Self:
        other = copy(self)
        other._sum(weights)
        return other

    def gradient(self, side: int, scale: float, own: float, p: np.ndarray) -> np.ndarray:
        columns, w = self._columns[side], self.weights
        gradient = self._over_blocks(block_pulls, len(columns), side, w, p)
        for pull, column in zip(gradient, columns, strict=True):
            centre, total, first, _ = centred_sums(column, w)
            pull += own * ((column - centre) * total - first)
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
