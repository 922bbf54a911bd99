"""Pair sums on a GPU: compiles pairwise.cu with CuPy, and launches it on the current stream.

Nothing here copies to the host or waits for the device. A training step is a dozen launches, whose
cost on the host exceeds the sums' at the usual batch sizes, so each allocation and call counts.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from itertools import accumulate, pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError, import_extra
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.distance.sums import PairSums, pair_dtype
from hcol.kernels.distance.tracing import formula_source

SOURCE = files(__package__) / "pairwise.cu"
#: The most dimensions that x and y may have between them: a thread keeps its rows in registers.
MAX_DIMENSIONS = 128
#: Columns are shared among about this many blocks, several to each multiprocessor of a large GPU.
#: It does not depend on the device, since it sets the order of the sums.
_BLOCKS = 1024
#: Up to this many rows are a batch: always summed pairwise, and put into groups by counting.
BATCH_ROWS = 1 << 15
#: The rows at which the pairs take as long as a CPU's sort, for each multiprocessor of a card.
_ROWS_PER_MULTIPROCESSOR = 1000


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


@cache
def variant(dtype: Any, dx: int, dy: int) -> Variant:
    """As many rows to a thread as registers hold, and a tile that fits in shared memory."""
    size = np.dtype(dtype).itemsize
    rows = max(1, 64 // (size * (dx + dy)))
    tile = min(128, 32_768 // (size * (dx + dy + 2)) // 16 * 16)
    return Variant("float" if size == 4 else "double", dx, dy, 128, rows, tile, 1024)


@cache
def load(constants: Variant, name: str, source: str = "") -> Callable[..., None]:
    """A kernel, called with its grid, its block and its arguments. CuPy caches it on disk."""
    source = source or SOURCE.read_text(encoding="utf-8")
    return import_extra("cupy", "cuda").RawKernel(source, name, tuple(constants.options()))


def most_pairwise_rows(x: Buffer, y: Buffer) -> int:
    """Beyond this many rows of one dimension, a CPU's O(n log n) sort overtakes the current GPU."""
    runtime = import_extra("cupy", "cuda").cuda.runtime
    multiprocessors, slowdown = (
        runtime.deviceGetAttribute(attribute, runtime.getDevice())
        for attribute in (
            runtime.cudaDevAttrMultiProcessorCount,
            runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio,
        )
    )
    slowdown = max(slowdown, 1) if pair_dtype(x, y) is np.float64 else 1
    return max(BATCH_ROWS, _ROWS_PER_MULTIPROCESSOR * multiprocessors // slowdown)


class Groups(NamedTuple):
    """Rows in the order of their groups, as pairwise.cu describes. Both arrays are int64."""

    order: Buffer = None
    bounds: Buffer = None


def groups_of(labels: Buffer, x: Buffer, y: Buffer) -> Groups:
    """For at most `BATCH_ROWS` contiguous int64 labels. x and y choose the compiled code."""
    n, constants = len(labels), _variant_for(x, y)
    memory = array_module(labels).empty(3 * n, np.int64)
    groups = Groups(memory[:n], memory[n:])
    grid, block = (ceil(n / constants.threads),), (constants.threads,)
    load(constants, "arrange")(grid, block, (np.int64(n), labels, *groups))
    return groups


def _variant_for(x: Buffer, y: Buffer) -> Variant:
    if x.shape[1] + y.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"x and y have {x.shape[1] + y.shape[1]} dimensions between them, and a GPU takes "
            f"{MAX_DIMENSIONS}: move them to the CPU"
        )
    return variant(np.dtype(pair_dtype(x, y)), x.shape[1], y.shape[1])


class CudaSums(PairSums):
    """`PairSums` for rows in the order of their groups.

    Each scalar has shape (n,), and holds the value for that row's group. With no groups it has
    shape (1,).
    """

    def __init__(self, x: Buffer, y: Buffer, weights: Buffer | None, groups: Groups | None) -> None:
        xp = self._xp = array_module(x)
        n, dtype = len(x), pair_dtype(x, y)
        constants = self._variant = _variant_for(x, y)
        self._n, (self._order, self._bounds) = n, groups or Groups()
        self._width = n if groups else 1
        self._blocks = ceil(n / (constants.threads * constants.rows))
        self._shares = min(ceil(_BLOCKS / self._blocks), ceil(n / constants.tile))

        if weights is not None:
            weights = xp.ascontiguousarray(weights, "f4" if weights.dtype == "f4" else "f8")
        given = xp.ascontiguousarray(x, dtype), xp.ascontiguousarray(y, dtype)
        words = [ceil(points.nbytes / 8) for points in given]
        *self._points, w, self._units = self._allocated(*words, n, 2 * self._width)
        outputs = *self._points, w, self._units
        self._over_groups("rescale", self._order, *given, *_by_type(weights), *outputs)
        self._sum(w)

    def _sum(self, w: Buffer) -> None:
        n, dx, dy = self._n, self._variant.dx, self._variant.dy
        sizes = dx * n, dy * n, 3 * n, self._shares * max(3, dx, dy) * n
        arrays = self._allocated(*sizes, 2 * self._width, 7 * self._width)
        *self._steps, self._rows, self._parts, self._squares, self._totals = arrays
        self.weights = w
        self._over_groups("spread", *self._points, w, *self._steps, self._squares)
        self._over_pairs("row_sums", 0, self._rows)
        self._over_groups("moments", w, self._rows, self._totals)

    # A training step reads none of these three.
    units = property(lambda self: self._units.reshape(2, -1))  # type: ignore[assignment]
    rows = property(lambda self: self._rows.reshape(3, -1)[:2])  # type: ignore[assignment]

    @property
    def products(self) -> list[Buffer]:  # type: ignore[override]
        xx, yy = self._squares.reshape(2, -1)
        return [xx, self._totals[6 * self._width :], yy]

    def moments(self, u: Buffer) -> Buffer:
        totals = self._xp.empty((7, self._width))
        self._over_groups("moments", u, self._rows, totals)
        return totals[:6]

    def gradient(self, side: int, scale: Buffer, self_factor: Buffer, p: Buffer) -> Buffer:
        terms = self._xp.empty((3, self._n))
        terms[0], terms[1], terms[2] = scale, self_factor, p
        return self._gradient(side, terms, np.float64).T

    def fused(
        self, evaluate: Callable[..., Any], statistic: Any, sides: Sequence[int], dtype: Any
    ) -> tuple[Buffer, list[Buffer]]:
        """`evaluate(self, statistic, sides)` with all its arithmetic in one launch.

        It must not branch on the data. The value is summed over groups, gradients have the shape
        (n, d), and all are rounded to `dtype`.
        """
        n, threads = self._n, self._variant.threads
        memory, value = self._xp.empty((1 + 3 * len(sides)) * n), self._xp.empty(1, dtype)
        formula = load(self._variant, "formula", _traced(evaluate, statistic, tuple(sides)))
        sums = self._units, self._squares, self._totals, self._rows
        formula(
            (ceil(n / threads),), (threads,), (np.int64(n), np.int64(self._width), *sums, memory)
        )
        self._over_groups("add_groups", memory, *_by_type(value), blocks=1)
        terms = (memory[(1 + 3 * k) * n : (4 + 3 * k) * n] for k in range(len(sides)))
        return value.reshape(()), [
            self._gradient(*each, dtype) for each in zip(sides, terms, strict=True)
        ]

    def _gradient(self, side: int, terms: Buffer, dtype: Any) -> Buffer:
        dimensions = (self._variant.dx, self._variant.dy)[side]
        gradient = self._xp.empty(self._n * dimensions, dtype)
        self._over_pairs("row_pulls", side, gradient, self._order, terms, self._steps[side])
        return gradient.reshape(self._n, dimensions)

    def _allocated(self, *sizes: int) -> list[Buffer]:
        """Arrays of so many float64, in one allocation."""
        stops = [0, *accumulate(sizes)]
        memory = self._xp.empty(stops[-1])
        return [memory[start:stop] for start, stop in pairwise(stops)]

    def _over_groups(self, name: str, *arrays: Buffer, blocks: int = 0) -> None:
        threads = self._variant.group_threads
        grid = (blocks or ceil(self._width / threads),)
        load(self._variant, name)(grid, (threads,), (np.int64(self._n), self._bounds, *arrays))

    def _over_pairs(self, name: str, side: int, out: Buffer, *arrays: Buffer) -> None:
        constants, points = self._variant, self._points
        if side:
            constants, points = constants._replace(dx=constants.dy, dy=constants.dx), points[::-1]
        parts = self._parts[: self._shares * len(out)]
        arguments = np.int64(self._n), self._bounds, *points, self.weights, *arrays, parts
        load(constants, name)((self._blocks, self._shares), (constants.threads,), arguments)
        parts.reshape(self._shares, -1).sum(axis=0, dtype=np.float64, out=out)


def _by_type(array: Buffer | None) -> tuple[Buffer, Buffer]:
    """For a kernel that has a parameter for floats and one for doubles."""
    return (array, None) if array is not None and array.itemsize == 4 else (None, array)


@cache
def _traced(evaluate: Callable[..., Any], statistic: Any, sides: tuple[int, ...]) -> str:
    return formula_source(evaluate, statistic, sides)
