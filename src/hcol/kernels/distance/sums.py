"""What every method of summing over pairs provides, and the passes that those on the CPU share.

`hcol.stats.dependence` chooses among `sorted`, `tiled` and `cuda`. The first passes to see the data
raise FloatingPointError at a NaN, an infinity or a negative weight.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer

#: A number on the CPU. On a GPU, an array of one number, or of one for each row's group.
Scalar = Any


class PairSums(ABC):
    """Sums over the pairs of a weighted sample, with a_ij = |x_i - x_j| and b_ij = |y_i - y_j|.

    It is built from x and y of shape (n, d), and weights or None. The weights are divided by the
    largest, so that equal ones add up exactly, and x and y by a power of two, so that nothing
    overflows. Arrays are float64, in an order of the method's choosing.
    """

    #: w_i.
    weights: Buffer
    #: What x and y were divided by.
    units: Sequence[Scalar]
    #: a_i = Σ_j w_j a_ij, and b_i.
    rows: Sequence[Buffer]
    #: Σ_ij w_i w_j times a_ij², a_ij b_ij and b_ij².
    products: Sequence[Scalar]

    def moments(self, u: Buffer) -> Sequence[Scalar]:
        """Σ_i u_i times 1, a_i, b_i, a_i², a_i b_i and b_i²."""
        return row_moments(u, *self.rows)

    def reweighted(self, weights: Buffer) -> Self:
        """The same rows, order and units under other weights, which are taken as they are."""
        other = copy(self)
        other._sum(weights)
        return other

    @abstractmethod
    def _sum(self, w: Buffer) -> None:
        """Set `weights`, `rows` and `products`."""

    @abstractmethod
    def gradient(self, side: int, scale: Scalar, self_factor: Scalar, p: Buffer) -> Buffer:
        """scale w_i Σ_j w_j (self_factor a_ij + b_ij + p_i + p_j) ∂a_ij/∂x_i.

        The shape is (d, n), in the input's row order. Ties contribute nothing. Side 1 exchanges
        the roles of x and y.
        """


def pair_dtype(x: Buffer, y: Buffer) -> type[np.floating]:
    """The type in which a pairwise kernel takes distances: float32, if that holds both inputs."""
    return np.float32 if max(x.itemsize, y.itemsize) <= 4 else np.float64


#: Lets sums vectorise, and keeps the meaning of NaN, infinities and division.
REORDER = {"reassoc", "contract", "nsz"}


def scale_weights(weights: np.ndarray | None, scaled: np.ndarray) -> None:
    if weights is None:
        scaled.fill(1)
    else:
        scaled[:] = weights
        _divide_by_largest(scaled)


@compiled
def _divide_by_largest(w: np.ndarray) -> None:
    largest = 0.0
    for weight in w:
        if not 0 <= weight < math.inf:
            raise FloatingPointError
        largest = max(largest, weight)
    for i in range(len(w) if largest > 0 else 0):
        w[i] /= largest


@compiled
def rescale(columns: np.ndarray, w: np.ndarray) -> float:
    """Divide `columns`, of shape (d, n), by a power of two so that they span about 1. Return it."""
    counted = 0
    while counted < len(w) - 1 and w[counted] == 0:
        counted += 1
    span = 0.0
    for k in range(len(columns)):
        column = columns[k]
        start = column[counted]
        for i in range(len(w)):
            if not math.isfinite(column[i]):
                raise FloatingPointError
            # A row of no weight may hold any placeholder, which must not set the scale.
            column[i] = column[i] if w[i] > 0 else start
            span = max(span, abs(0.5 * column[i] - 0.5 * start))
    exponent = max(-1000, min(1000, math.frexp(span)[1]))
    factor = math.ldexp(1.0, -exponent)
    for k in range(len(columns)):
        column = columns[k]
        for i in range(len(w)):
            column[i] *= factor
    return 1 / factor


@compiled(fastmath=REORDER)
def _offsets(column: np.ndarray, w: np.ndarray, origin: float) -> tuple[float, float, float]:
    total = first = second = 0.0
    for i in range(len(w)):
        offset = difference(column[i], origin)
        total += w[i]
        first += w[i] * offset
        second += w[i] * offset * offset
    return total, first, second


@compiled(fastmath=False)
def difference(a: float, b: float) -> float:
    """Kept apart from the sums, which the compiler may rearrange."""
    return a - b


@compiled(fastmath=False)
def centred_sums(column: np.ndarray, w: np.ndarray) -> tuple[float, float, float, float]:
    """A centre c, then Σw, Σw(x - c) and Σ_ij w_i w_j (x_i - x_j)².

    The centre is the mean, to rounding, and exactly the value of a constant column.
    """
    total, first, _ = _offsets(column, w, column[0])
    centre = column[0] + (first / total if total > 0 else 0.0)
    total, first, second = _offsets(column, w, centre)
    return centre, total, first, 2 * (total * second - first * first)


@compiled(fastmath=REORDER)
def row_moments(u: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[float, ...]:
    total = sum_a = sum_b = aa = ab = bb = 0.0
    for i in range(len(u)):
        total += u[i]
        sum_a += u[i] * a[i]
        sum_b += u[i] * b[i]
        aa += u[i] * a[i] * a[i]
        ab += u[i] * a[i] * b[i]
        bb += u[i] * b[i] * b[i]
    return total, sum_a, sum_b, aa, ab, bb
