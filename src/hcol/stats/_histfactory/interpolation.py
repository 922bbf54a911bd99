"""HistFactory's interpolation between a modifier's two sides, with its derivatives.

These are pyhf's defaults, `code4` and `code4p`. pyhf's own give no derivative on NumPy. The
parameter α is -1 at the low side, 0 at the nominal and 1 at the high side.
"""

import numpy as np
from numpy.polynomial.polynomial import polyder, polyvander

#: Turns the value and two derivatives at α = -1 and 1 into the coefficients of α¹ to α⁶.
_HERMITE = np.linalg.inv(
    np.concatenate([polyvander([-1, 1], 6 - k) @ polyder(np.eye(7), k) for k in range(3)])[:, 1:]
)
_POWERS = np.arange(1, 7)[:, None]


class RateFactors:
    """`normsys`: high^α above 1 and low^-α below -1, joined by a polynomial of degree six.

    >>> RateFactors(np.array([0.5, 0.5]), np.array([2.0, 2.0]))(np.array([0.0, 3.0]))[0].round(9)
    array([1., 8.])
    """

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        sides = np.array([low, high])
        self._rates = rates = np.log(sides) * [[-1], [1]]
        self._values = _HERMITE @ np.concatenate([sides - 1, sides * rates, sides * rates**2])
        self._slopes = self._values * _POWERS

    def __call__(self, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        powers = np.ones((7, len(alpha)))
        for k in range(6):
            np.multiply(powers[k], alpha, out=powers[k + 1])
        values = 1 + np.einsum("kn,kn->n", self._values, powers[1:])
        slopes = np.einsum("kn,kn->n", self._slopes, powers[:-1])
        if (outside := np.flatnonzero(powers[2] > 1)).size:
            rates = self._rates[(alpha[outside] > 0).astype(int), outside]
            values[outside] = np.exp(rates * alpha[outside])
            slopes[outside] = rates * values[outside]
        return values, slopes

    def bends(self, alpha: np.ndarray) -> np.ndarray:
        """The second derivative of each factor."""
        inside = np.einsum("kn,nk->n", self._slopes[1:] * _POWERS[:-1], polyvander(alpha, 4))
        rates = np.where(alpha > 0, self._rates[1], self._rates[0])
        return np.where(np.abs(alpha) > 1, rates**2 * np.exp(rates * alpha), inside)

    def table(self, alphas: np.ndarray) -> np.ndarray:
        """Every factor (columns) at each of these values of its parameter (rows)."""
        inside, column = 1 + polyvander(alphas, 6)[:, 1:] @ self._values, alphas[:, None]
        outside = np.exp(self._rates[(alphas > 0).astype(int)] * column)
        return np.where(np.abs(column) > 1, outside, inside)


def shift_weights(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`histosys`: how much of (high - low) / 2 and of (high + low) / 2 - nominal is added.

    That is α of the first, and of the second |α|, rounded off between -1 and 1. The weights and
    their slopes each have shape (2, n).

    >>> shift_weights(np.array([-2.0, 0.0, 1.0]))[0].tolist()
    [[-2.0, 0.0, 1.0], [2.0, 0.0, 1.0]]
    """
    inner = np.minimum(np.maximum(alpha, -1), 1)
    square = inner * inner
    even = alpha * inner * (15 + square * (3 * square - 10)) / 8
    even_slope = inner * (30 + square * (18 * square - 40)) / 8
    return np.array([alpha, even]), np.array([np.ones(len(alpha)), even_slope])


def shift_bends(alpha: np.ndarray) -> np.ndarray:
    """The second derivative of the second of `shift_weights`. The first has none."""
    square = np.minimum(alpha * alpha, 1)
    return (30 + square * (90 * square - 120)) / 8
