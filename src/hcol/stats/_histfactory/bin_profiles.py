"""The best value of a bin's own factor γ, given all other parameters: the root of a quadratic.

The bin observes n events and expects `rest` + γ `scaled`. A branch that is not taken may divide
by zero, so callers silence NumPy's warnings.
"""

import numpy as np


def best_gaussian_factor(
    n: np.ndarray, rest: np.ndarray, scaled: np.ndarray, measured: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """For `staterror`, where γ was `measured` with a variance of 1 / `precision`."""
    variance = scaled**2 / precision
    # n / expected solves: variance r² + linear r - n = 0.
    linear = rest + scaled * measured - variance
    ratio = np.where(n > 0, _root(variance, linear, n), 0.0)
    return np.where(scaled == 0, measured, measured + scaled / precision * (ratio - 1))


def best_poisson_factor(
    n: np.ndarray, rest: np.ndarray, scaled: np.ndarray, measured: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """For `shapesys`, where a count that expects γ `factor` was `measured`."""
    both = scaled + factor
    best = _root(both * scaled, both * rest - (n + measured) * scaled, measured * rest)
    apart = np.where(both > 0, measured / both, np.inf)
    return np.where((n > 0) & (scaled != 0), best, apart)


def _root(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The root of a x² + b x - c at which it rises, without cancellation."""
    radical = np.sqrt(np.maximum(b * b + 4 * a * c, 0))
    return np.where(b > 0, 2 * c / (radical + b), (radical - b) / (2 * a))
