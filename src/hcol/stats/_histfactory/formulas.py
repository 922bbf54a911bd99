"""HistFactory's formulas for one modifier or one bin, compiled."""

import math
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyder, polyvander

from hcol.kernels.compiler import compiled

#: Stands for a factor of zero, so that a product can be divided by it again.
TINY = 1e-60
#: A rate is positive if it is larger than what a factor of zero leaves behind.
LEAST_RATE = TINY**0.75
#: Turns the value and two derivatives at α = -1 and 1 into the coefficients of α¹ to α⁶.
_HERMITE = np.linalg.inv(
    np.concatenate([polyvander([-1, 1], 6 - k) @ polyder(np.eye(7), k) for k in range(3)])[:, 1:]
)
_SIGNS = np.array([-1.0, 1.0])
#: For a function that only compiled code calls. Its wrappers would take as long to compile as it.
inner = partial(compiled, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def rate_terms(sides: np.ndarray) -> np.ndarray:
    """For each row of (low, high), what `rate_factor` needs: six coefficients and two exponents."""
    rates = np.log(sides) * _SIGNS
    at_ends = np.concatenate([sides - 1, sides * rates, sides * rates**2], axis=1)
    return np.concatenate([at_ends @ _HERMITE.T, rates], axis=1)


@compiled
def rate_factor(terms: np.ndarray, row: int, alpha: float) -> tuple[float, float, float]:
    """`normsys` and two derivatives: high^α above 1, low^-α below -1, and a polynomial between.

    >>> round(rate_factor(rate_terms(np.array([[0.5, 2.0]])), 0, 3.0)[0], 9)
    8.0
    """
    if abs(alpha) > 1:
        rate = terms[row, 7] if alpha > 0 else terms[row, 6]
        value = math.exp(rate * alpha)
        return value, rate * value, rate * rate * value
    value, slope, bend = terms[row, 5], 0.0, 0.0
    for power in range(5, -1, -1):
        bend = bend * alpha + 2 * slope
        slope = slope * alpha + value
        value = value * alpha + (terms[row, power - 1] if power else 1.0)
    return value, slope, bend


@compiled
def rounded_abs(alpha: float) -> tuple[float, float, float]:
    """|α|, rounded off between -1 and 1, and two derivatives.

    `histosys` adds this much of (high + low) / 2 - nominal, and α of (high - low) / 2.

    >>> rounded_abs(-2.0)
    (2.0, -1.0, 0.0)
    """
    inner = 1.0 if alpha > 1 else -1.0 if alpha < -1 else alpha
    square = inner * inner
    value = alpha * inner * (15 + square * (3 * square - 10)) / 8
    slope = inner * (30 + square * (18 * square - 40)) / 8
    return value, slope, (30 + square * (90 * square - 120)) / 8


@inner
def nonzero(factor: float) -> float:
    return TINY if abs(factor) < TINY else factor


@inner
def poisson(n: float, rate: float, floor: float) -> tuple[float, float, float]:
    """-ln of the probability of `n` relative to its best, and two derivatives by the rate.

    As in pyhf, the rate of a bin without events may be zero or negative. Below `floor` times
    `n`, a parabola takes over, so that a fit can find its way out of rates that are impossible.
    """
    if n <= 0:
        return rate, 1.0, 0.0
    below = 0.0
    if floor and rate < floor * n:
        below, rate = rate - floor * n, floor * n
    ratio = n / rate
    # Taken bin by bin, the difference stays precise for counts of any size.
    cost = n * (1 / ratio - 1 + math.log(ratio)) if rate > LEAST_RATE else math.inf
    slope, bend = 1 - ratio, ratio / rate
    if below:
        return cost + below * (slope + bend * below / 2), slope + bend * below, bend
    return cost, slope, bend


@inner
def best_bin_factor(
    n: float, rest: float, scaled: float, measured: float, precision: float, factor: float
) -> float:
    """The best γ for a bin that observes `n` events and expects `rest` + γ `scaled`.

    For `staterror`, γ was `measured` with a variance of 1 / `precision`. For `shapesys`, a count
    that expects γ `factor` was.
    """
    if precision > 0:
        if scaled == 0:
            return measured
        variance, before = scaled * scaled / precision, rest + scaled * measured
        # u = n / expected - 1 solves: variance u² + (variance + before) u - (n - before) = 0.
        # Solving for n / expected would lose the digits that a bin of millions of events needs.
        linear = variance + before
        radical = math.sqrt((variance - before) ** 2 + 4 * variance * n)
        u = (
            2 * (n - before) / (radical + linear)
            if linear > 0
            else (radical - linear) / (2 * variance)
        )
        return measured + scaled / precision * (u if n > 0 else -1.0)
    both = scaled + factor
    if n > 0 and scaled != 0:
        return _root(both * scaled, both * rest - (n + measured) * scaled, measured * rest)
    return measured / both if both > 0 else math.inf


@inner
def _root(a: float, b: float, c: float) -> float:
    """The root of a x² + b x - c at which it rises, without cancellation."""
    square = b * b + 4 * a * c
    radical = 0.0 if square < 0 else math.sqrt(square)
    return 2 * c / (radical + b) if b > 0 else (radical - b) / (2 * a)
