"""Steps of a dense layer on a tile of rows that stays in the CPU's cache.

A tile is a float32 matrix of which `shape` = (rows, channels) is used; channels come in whole
`lanes.WIDTH`s. Each result depends on its own row alone, to the bit, wherever that row lies.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from hcol.kernels import lanes
from hcol.kernels.lanes import WIDTH, if_less, load, multiply_add, repeat, store
from hcol.kernels.numba_internals import NO_RUNTIME

Shape = tuple[int, int]
Matrix = np.ndarray

#: In narrower layers, finding the zeros takes longer than multiplying them.
_SPARSE_FROM = 64

# These steps allocate nothing, and without numba's runtime they do not count references either.
_STEP_OPTIONS: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **NO_RUNTIME}
step: Any = numba.njit(error_model="numpy", **_STEP_OPTIONS)


def _product_rows(height: int, transposed: bool) -> Callable[..., None]:
    """`height` rows of a product, held in registers. Six of them fill AVX2's sixteen.

    Only the inner indices in `terms` are summed.
    """

    @numba.njit(inline="always")
    def factor(a: Matrix, row: int, inner: int) -> Any:
        row, inner = np.uintp(row), np.uintp(inner)  # type: ignore[assignment]
        return repeat(a[inner, row] if transposed else a[row, inner])

    @numba.njit(inline="always")
    def put(out: Matrix, row: int, column: int, value: Any) -> None:
        store(out, row, column, value + load(out, row, column) if transposed else value)

    @step
    def rows(out: Matrix, a: Matrix, b: Matrix, row: int, column: int, terms: Any) -> None:
        s0 = s1 = s2 = s3 = s4 = s5 = repeat(0)
        for inner in terms:
            right = load(b, inner, column)
            s0 = multiply_add(factor(a, row, inner), right, s0)
            if height > 1:
                s1 = multiply_add(factor(a, row + 1, inner), right, s1)
                s2 = multiply_add(factor(a, row + 2, inner), right, s2)
                s3 = multiply_add(factor(a, row + 3, inner), right, s3)
            if height > 4:
                s4 = multiply_add(factor(a, row + 4, inner), right, s4)
                s5 = multiply_add(factor(a, row + 5, inner), right, s5)
        put(out, row, column, s0)
        if height > 1:
            put(out, row + 1, column, s1)
            put(out, row + 2, column, s2)
            put(out, row + 3, column, s3)
        if height > 4:
            put(out, row + 4, column, s4)
            put(out, row + 5, column, s5)

    return rows


_six, _one = (_product_rows(height, False) for height in (6, 1))
_six_transposed, _four_transposed = (_product_rows(height, True) for height in (6, 4))


@step
def multiply(out: Matrix, a: Matrix, b: Matrix, shape: Shape) -> None:
    """out = a @ b, for a square b."""
    rows, channels = shape
    whole = rows - rows % 6
    for column in range(0, channels, WIDTH):
        for row in range(0, whole, 6):
            _six(out, a, b, row, column, range(channels))
        for row in range(whole, rows):
            _one(out, a, b, row, column, range(channels))


@step
def multiply_sparse(out: Matrix, a: Matrix, b: Matrix, shape: Shape, scratch: Any) -> None:
    """`multiply` for a ≥ 0, which skips each channel that is zero in six rows running.

    A particle's edges are alike, so a trained ReLU zeroes about half of the channels for them all.
    """
    rows, channels = shape
    if channels < _SPARSE_FROM:
        multiply(out, a, b, shape)
        return
    sums, terms = scratch
    groups = rows // 6
    for group in range(groups):
        for column in range(0, channels, WIDTH):
            total = repeat(0)
            for row in range(6):
                total = total + load(a, 6 * group + row, column)
            store(sums, 0, column, total)
        count = np.uintp(0)
        for channel in range(channels):
            terms[group, count] = channel
            count += np.uintp(sums[0, channel] != 0)
        terms[group, channels] = count
    for column in range(0, channels, WIDTH):
        for group in range(groups):
            _six(out, a, b, 6 * group, column, terms[group, : terms[group, channels]])
        for row in range(6 * groups, rows):
            _one(out, a, b, row, column, range(channels))


@numba.njit
def sparse_scratch(tile: Matrix) -> Any:
    return np.empty((1, tile.shape[1]), np.float32), np.empty(
        (len(tile) // 6, tile.shape[1]), np.uint32
    )


@step
def add_outer_products(out: Matrix, a: Matrix, b: Matrix, shape: Shape) -> None:
    """out += a.T @ b."""
    rows, channels = shape
    in_sixes = channels - 4 * (channels % 3)
    for column in range(0, channels, WIDTH):
        for row in range(0, in_sixes, 6):
            _six_transposed(out, a, b, row, column, range(rows))
        for row in range(in_sixes, channels, 4):
            _four_transposed(out, a, b, row, column, range(rows))


@step
def activate(out: Matrix, z: Matrix, affine: Matrix, shape: Shape) -> None:
    """out = relu(z * affine[0] + affine[1])."""
    zero = repeat(0)
    for row in range(shape[0]):
        for column in range(0, shape[1], WIDTH):
            y = multiply_add(load(z, row, column), load(affine, 0, column), load(affine, 1, column))
            store(out, row, column, if_less(y, zero, zero, y))


@step
def add_moments(totals: Matrix, z: Matrix, shape: Shape) -> None:
    """Add Σz and Σz² to two float64 rows."""
    for column in range(0, shape[1], WIDTH):
        first = second = repeat(0)
        for row in range(shape[0]):
            value = load(z, row, column)
            first = first + value
            second = multiply_add(value, value, second)
        lanes.add_to_total(totals, 0, column, first)
        lanes.add_to_total(totals, 1, column, second)


@step
def deactivate(
    out: Matrix, totals: Matrix, gradient: Matrix, active: Matrix, z: Matrix, shape: Shape
) -> None:
    """out = gradient where `active` > 0, else 0; add Σout and Σ out·z to two float64 rows."""
    zero = repeat(0)
    for column in range(0, shape[1], WIDTH):
        first = second = zero
        for row in range(shape[0]):
            value = if_less(zero, load(active, row, column), load(gradient, row, column), zero)
            store(out, row, column, value)
            first = first + value
            second = multiply_add(value, load(z, row, column), second)
        lanes.add_to_total(totals, 0, column, first)
        lanes.add_to_total(totals, 1, column, second)
