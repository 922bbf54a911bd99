"""What every method of summing over pairs provides."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from hcol.kernels.device import Buffer

#: A number on the CPU. On a GPU, an array of one number, or of one for each row's group.
Scalar = Any


class PairSums(Protocol):
    """Sums over the pairs of a weighted sample, with a_ij = |x_i - x_j| and b_ij = |y_i - y_j|.

    It is built from x and y of shape (n, d), and weights or None. The weights are divided by the
    largest, so that equal ones add up exactly, and x and y by a power of two, so that nothing
    overflows. Arrays are float64, in an order of the method's choosing.
    """

    @property
    def weights(self) -> Buffer:
        """w_i."""

    @property
    def units(self) -> Sequence[Scalar]:
        """What x and y were divided by."""

    @property
    def rows(self) -> Sequence[Buffer]:
        """a_i = Σ_j w_j a_ij, and b_i."""

    @property
    def products(self) -> Sequence[Scalar]:
        """Σ_ij w_i w_j times a_ij², a_ij b_ij and b_ij²."""

    def moments(self, u: Buffer) -> Sequence[Scalar]:
        """Σ_i u_i times 1, a_i, b_i, a_i², a_i b_i and b_i²."""

    def reweighted(self, weights: Buffer) -> Self:
        """The same rows, order and units under other weights, which are taken as they are."""

    def gradient(self, side: int, scale: Scalar, own: Scalar, p: Buffer) -> Buffer:
        """scale w_i Σ_j w_j (own a_ij + b_ij + p_i + p_j) ∂a_ij/∂x_i, in the input's row order.

        The shape is (d, n). Ties contribute nothing. Side 1 exchanges the roles of x and y.
        """


def pair_dtype(x: Buffer, y: Buffer) -> type[np.floating]:
    """The type in which a pairwise kernel takes distances: float32, if that holds both inputs."""
    return np.float32 if max(x.itemsize, y.itemsize) <= 4 else np.float64
