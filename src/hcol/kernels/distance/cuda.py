"""Pair sums on a GPU: compiles pairwise.cu with CuPy, and launches it on the current stream.

Nothing here copies to the host or waits for the device.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError, import_extra
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.distance.sums import PairSums, pair_dtype

SOURCE = files(__package__) / "pairwise.cu"
#: The most dimensions that x and y may have between them: a thread keeps its rows in registers.
MAX_DIMENSIONS = 128
#: Columns are shared among about this many blocks, several to each multiprocessor of a large GPU.
#: It does not depend on the device, since it sets the order of the sums.
_BLOCKS = 1024


class Variant(NamedTuple):
    """The constants that pairwise.cu is compiled with."""

    real: str
    dx: int
    dy: int
    threads: int
    rows: int
    tile: int
    group_threads: int

    def definitions(self) -> list[str]:
        return [f"-D{name.upper()}={value}" for name, value in self._asdict().items()]

    def options(self) -> list[str]:
        # A root that is an ulp or two off moves every sum alike, and is several times faster.
        return [*self.definitions(), "--prec-sqrt=false"]


def variant(dtype: Any, dx: int, dy: int) -> Variant:
    """As many rows to a thread as registers hold, and a tile that fits in shared memory."""
    size = np.dtype(dtype).itemsize
    rows = max(1, 64 // (size * (dx + dy)))
    tile = min(128, 32_768 // (size * (dx + dy + 2)) // 16 * 16)
    return Variant("float" if size == 4 else "double", dx, dy, 128, rows, tile, 1024)


@cache
def load(constants: Variant, name: str) -> Callable[..., None]:
    """A kernel, called with its grid, its block and its arguments. CuPy caches it on disk."""
    source = SOURCE.read_text(encoding="utf-8")
    return import_extra("cupy", "cuda").RawKernel(source, name, tuple(constants.options()))


class CudaSums(PairSums):
    """`PairSums` for rows sorted by group, in their given order.

    `bounds`, of shape (2, n) and type int64, holds the first row of each row's group and one past
    its last. Each scalar then has shape (n,), and holds the value for that row's group. With no
    groups it has shape (1,).
    """

    def __init__(self, x: Buffer, y: Buffer, weights: Buffer | None, bounds: Buffer | None) -> None:
        if x.shape[1] + y.shape[1] > MAX_DIMENSIONS:
            raise InputError(
                f"x and y have {x.shape[1] + y.shape[1]} dimensions between them, and a GPU takes "
                f"{MAX_DIMENSIONS}: move them to the CPU"
            )
        xp = self._xp = array_module(x)
        dtype = pair_dtype(x, y)
        self._n, self._bounds = len(x), bounds
        self._variant = variant(dtype, x.shape[1], y.shape[1])
        given = [xp.ascontiguousarray(points, dtype) for points in (x, y)]
        given.append(None if weights is None else xp.ascontiguousarray(weights, np.float64))
        self._points = xp.empty(x.shape, dtype), xp.empty(y.shape, dtype)
        w = xp.empty(self._n)
        self.units = self._over_groups("rescale", 2, *given, *self._points, w)
        self._sum(w)

    def _sum(self, w: Buffer) -> None:
        self.weights = w
        self._steps = [self._xp.empty(points.shape[::-1]) for points in self._points]
        xx, yy = self._over_groups("spread", 2, *self._points, w, *self._steps)
        a, b, cross = self._over_pairs("row_sums", 3, 0, w)
        self.rows = a, b
        self.products = xx, self._over_groups("moments", 6, w, cross, cross)[1], yy

    def moments(self, u: Buffer) -> list[Buffer]:
        return self._over_groups("moments", 6, u, *self.rows)

    def gradient(self, side: int, scale: Buffer, self_factor: Buffer, p: Buffer) -> Buffer:
        steps = self._steps[side]
        gradient = self._over_pairs("row_pulls", len(steps), side, self.weights, p)
        gradient += self_factor * steps
        gradient *= scale * self.weights
        return gradient

    def _over_groups(self, name: str, results: int, *arrays: Buffer) -> list[Buffer]:
        width = 1 if self._bounds is None else self._n
        totals = self._xp.empty((results, width))
        threads = self._variant.group_threads
        arguments = np.int64(self._n), self._bounds, *arrays, totals
        load(self._variant, name)((ceil(width / threads),), (threads,), arguments)
        return [totals[k] for k in range(results)]

    def _over_pairs(self, name: str, outputs: int, side: int, *per_row: Buffer) -> Buffer:
        x, y = self._points[side], self._points[1 - side]
        constants = self._variant._replace(dx=x.shape[1], dy=y.shape[1])
        blocks = ceil(self._n / (constants.threads * constants.rows))
        shares = min(ceil(_BLOCKS / blocks), ceil(self._n / constants.tile))
        parts = self._xp.empty((shares, outputs, self._n))
        arguments = np.int64(self._n), self._bounds, x, y, *per_row, parts
        load(constants, name)((blocks, shares), (constants.threads,), arguments)
        return parts.sum(axis=0) if shares > 1 else parts[0]
