"""Elementary functions as plain arithmetic: a loop that calls the C library's cannot use SIMD."""

import math
from typing import Any

import numpy as np

from hcol.kernels.rows import formula

__all__ = ["atan2", "log", "sin_cos", "sinh_cosh"]

# Coefficients have the highest power first.
#: Σ xⁿ / (2n + 1)! and Σ xⁿ / (2n)!
_ODD, _EVEN = (tuple(1 / math.factorial(2 * n + odd) for n in range(5, -1, -1)) for odd in (1, 0))
#: Σ 2xⁿ / (2n + 1)
_ATANH = tuple(2 / (2 * n + 1) for n in range(6, -1, -1))
# The rest are Chebyshev interpolants.
#: atan(t) / t as a function of t², for |t| ≤ tan(π/8).
_ATAN = (
    -0.060263052138,
    0.10569828793,
    -0.14239532666,
    0.19998183041,
    -0.33333306893,
    0.99999999937,
)
#: log2(1 + t) / t, for 1 + t in [√½, √2].
_LOG2 = tuple(
    map(
        np.float32,
        [0.1681866, -0.2679639, 0.29611956, -0.35952446, 0.48061313, -0.7213602, 1.4426965],
    )
)
#: 2^t, for |t| ≤ ½.
_EXP2 = tuple(map(np.float32, [0.00133908634, 0.00967603192, 0.05550357, 0.24022108, 0.6931472, 1]))

_TAN_EIGHTH, _LN2 = math.tan(math.pi / 8), math.log(2)
_ZERO, _ONE, _SMALLEST_EXPONENT = np.float32(0), np.float32(1), np.float32(-126)
_LOG_OF_ZERO = np.float32(-math.inf)
_SQRT_HALF_BITS32 = np.float32(math.sqrt(0.5)).view(np.int32)
_SQRT_HALF_BITS64 = np.float64(math.sqrt(0.5)).view(np.int64)
# Adding one of these rounds a float to an integer, which is left in its low bits.
_ROUNDER32, _ROUNDER64 = np.float32(1.5 * 2**23), 1.5 * 2**52


@formula
def _polynomial(coefficients: tuple, x: Any) -> Any:
    """Horner's rule in x², over pairs of terms: its chain of dependent steps is half as long."""
    square, count = x * x, len(coefficients)
    value = coefficients[0] if count % 2 else coefficients[0] * x + coefficients[1]
    for index in range(2 - count % 2, count, 2):
        value = value * square + (coefficients[index] * x + coefficients[index + 1])
    return value


@formula
def nearest_whole(x: float) -> float:
    """For |x| < 2⁵¹. Unlike `round` it gives a float, and unlike `np.rint` it runs on a GPU."""
    return (x + _ROUNDER64) - _ROUNDER64


@formula
def sin_cos(x: float) -> tuple[float, float]:
    """Work out a sine and a cosine, to 1e-9, and to rounding for |x| ≤ 0.5.

    Args:
        x: An angle from −π to π, in radians.

    Returns:
        sin x and cos x.

    >>> [round(value, 6) for value in sin_cos(math.pi / 6)]
    [0.5, 0.866025]
    """
    quarter = 0.25 * x
    squared = -quarter * quarter
    sin, cos = quarter * _polynomial(_ODD, squared), _polynomial(_EVEN, squared)
    for _ in range(2):
        sin, cos = 2 * sin * cos, 1 - 2 * sin * sin
    return sin, cos


@formula
def _exponentials(x: float) -> tuple[float, float]:
    rounded = np.float64(x * (1 / _LN2) + _ROUNDER64)
    rest = x - (rounded - _ROUNDER64) * _LN2
    odd, even = rest * _polynomial(_ODD, rest * rest), _polynomial(_EVEN, rest * rest)
    octaves = rounded.view(np.int64) << 52
    rising = np.int64(np.float64(even + odd).view(np.int64) + octaves).view(np.float64)
    falling = np.int64(np.float64(even - odd).view(np.int64) - octaves).view(np.float64)
    return rising, falling


@formula
def exp(x: float) -> float:
    """eˣ to 1e-13, for x below 700. It is 0 below −700."""
    return 0.0 if x < -700 else _exponentials(x)[0]


@formula
def sinh_cosh(x: float) -> tuple[float, float]:
    """Work out a hyperbolic sine and cosine, to 1e-13 of the cosine.

    Args:
        x: A number such as a pseudorapidity.

    Returns:
        sinh x and cosh x, which are NaN beyond |x| = 700.

    >>> [round(float(value), 6) for value in sinh_cosh(math.log(2))]
    [0.75, 1.25]
    """
    rising, falling = _exponentials(x)
    half = 0.5 if abs(x) <= 700 else math.nan
    return half * (rising - falling), half * (rising + falling)


@formula
def log(x: float) -> float:
    """Work out a natural logarithm, to 1e-12.

    Args:
        x: The number.

    Returns:
        ln x, or NaN unless x is positive and finite.

    >>> round(float(log(10.0)), 6)
    2.302585
    """
    bits = np.float64(x).view(np.int64)
    octave = (bits - _SQRT_HALF_BITS64) >> 52
    near_one = np.int64(bits - (octave << 52)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    value = np.float64(np.int32(octave)) * _LN2 + ratio * _polynomial(_ATANH, ratio * ratio)
    return value if (x > 0) & (x < math.inf) else math.nan


@formula
def atan2(y: float, x: float) -> float:
    """Work out the angle of the point (x, y) from the x axis, to 1e-9.

    Args:
        y: The second coordinate.
        x: The first coordinate.

    Returns:
        The angle from −π to π, in radians.

    >>> round(math.degrees(atan2(1.0, -1.0)), 6)
    135.0
    """
    across, along = abs(y), abs(x)
    steep = across > along
    low, high = (along, across) if steep else (across, along)
    # Beyond π/8, the angle is measured from π/4.
    turned = np.float64(low > _TAN_EIGHTH * high)
    slope = (low - turned * high) / (high + turned * low + 1e-300)
    angle = turned * (math.pi / 4) + slope * _polynomial(_ATAN, slope * slope)
    angle = abs(np.float64(steep) * (math.pi / 2) - angle)
    return math.copysign(np.float64(x < 0) * math.pi - angle, y)


@formula
def log2_single(x: Any) -> Any:
    """log₂ x in float32, for a finite x ≥ 0."""
    bits = np.float32(x).view(np.int32)
    octave = np.int32(np.int32(bits - _SQRT_HALF_BITS32) >> 23)
    fraction = np.int32(bits - (octave << 23)).view(np.float32) - _ONE
    value = np.float32(octave) + fraction * _polynomial(_LOG2, fraction)
    return value if x > _ZERO else _LOG_OF_ZERO


@formula
def exp2_single(x: Any) -> Any:
    """2 ** x in float32, for x < 127. With `log2_single` it makes a `pow` that vectorises.

    >>> round(float(exp2_single(np.float32(0.1) * log2_single(0.3))), 5), round(0.3**0.1, 5)
    (0.88657, 0.88657)
    """
    rounded = np.float32(x + _ROUNDER32)
    within_octave = np.float32(_polynomial(_EXP2, x - (rounded - _ROUNDER32)))
    scaled = np.int32(within_octave.view(np.int32) + (rounded.view(np.int32) << 23))
    return scaled.view(np.float32) if x > _SMALLEST_EXPONENT else _ZERO
