"""Distance correlation and distance covariance, on any kind of array."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hcol.kernels.device import array_module, on_device_of, on_gpu
from hcol.stats.dependence.formula import Statistic
from hcol.stats.dependence.samples import (
    Method,
    any_tensor,
    as_sample,
    check_method,
    check_values,
    is_sorted,
    measure,
    measure_on_gpu,
    on_host,
)


def distance_correlation(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    method: Method = "auto",
    unbiased: bool = False,
    squared: bool = False,
) -> Any:
    """R = sqrt(V²(x,y) / sqrt(V²(x,x) V²(y,y))): 0 for independence, 1 for a linear relation.

    V is the `distance_covariance` (Székely, Rizzo and Bakirov, arXiv:0803.4101). R has no unit,
    and is 0 if x or y is constant.

    Args:
        x: NumPy, CuPy, torch or flat awkward numbers, of shape (n,) or (n, d).
        y: As many rows of the other variable.
        weights: n numbers, none negative. An integer weight equals repeating the row.
        method: "sorted" is O(n log n), for one dimension, and runs on the CPU wherever the input
            is. "pairwise" is O(n²) in time and O(n) in memory. "auto" takes the quicker.
        unbiased: Average over distinct indices. The square may then be negative, and its root is 0.
        squared: Return the square.

    Returns:
        A scalar of the input's kind and device. A tensor can be differentiated once, with respect
        to x and y.

    Raises:
        ValueError: For NaN, infinities, negative weights or unequal lengths.

    >>> x = np.linspace(-1, 1, 101)
    >>> print(f"{distance_correlation(x, x**2):.4f}")  # Pearson's coefficient is 0
    0.4915
    """
    return _statistic(x, y, weights, Statistic(True, unbiased, squared), method)


def distance_covariance(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    method: Method = "auto",
    unbiased: bool = False,
    squared: bool = False,
) -> Any:
    """V, where V² = Σ w_i w_j A_ij B_ij. V² is in the unit of x times that of y.

    The weights w sum to 1. A is the matrix of distances |x_i - x_j|, less its weighted row and
    column means, plus its weighted grand mean; B is the same for y.

    Args:
        x: NumPy, CuPy, torch or flat awkward numbers, of shape (n,) or (n, d).
        y: As many rows of the other variable.
        weights: n numbers, none negative. An integer weight equals repeating the row.
        method: "sorted" is O(n log n), for one dimension, and runs on the CPU wherever the input
            is. "pairwise" is O(n²) in time and O(n) in memory. "auto" takes the quicker.
        unbiased: Average over distinct indices. The square may then be negative, and its root is 0.
        squared: Return the square.

    Returns:
        A scalar of the input's kind and device. A tensor can be differentiated once, with respect
        to x and y.

    Raises:
        ValueError: For NaN, infinities, negative weights or unequal lengths.

    >>> print(distance_covariance([0, 1], [0, 4]))
    1.0
    """
    return _statistic(x, y, weights, Statistic(False, unbiased, squared), method)


def distance_correlation_gradient(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    squared: bool = False,
) -> tuple[float, np.ndarray]:
    """The distance correlation R, summed over groups of rows, and its gradient with respect to x.

    This is `DisCoLoss` without torch, for the objective of a boosted tree.

    Args:
        x: A NumPy array of shape (n,) or (n, d).
        y: As many rows of the other variable.
        weights: n numbers, none negative. An integer weight equals repeating the row.
        groups: A label for each row, such as its class. By default all rows are one group.
        squared: Sum R² in place of R.

    Returns:
        The sum, and its gradient. That is float64, shaped like x, and in the inverse of its unit.

    >>> value, gradient = distance_correlation_gradient([0.0, 1, 3, 4], [1.0, 0, 3, 2])
    >>> print(round(value, 3), gradient.round(3))
    0.879 [ 0.024 -0.048  0.048 -0.024]
    """
    sample, statistic = on_host(as_sample(x, y, weights)), Statistic(squared=squared)
    value, (gradient,) = measure(sample, statistic, "auto", [0], groups)
    return float(value), gradient.reshape(np.shape(x))


def _statistic(x: Any, y: Any, weights: Any, statistic: Statistic, method: Method) -> Any:
    check_method(method)
    if any_tensor(x, y, weights):
        from hcol.stats.dependence.tensors import differentiable

        return differentiable(x, y, weights, None, statistic, method, check_on_gpu=True)
    with on_device_of(x, y, weights):
        sample = as_sample(x, y, weights)
        if not on_gpu(sample.x):
            return measure(sample, statistic, method)[0]
        if is_sorted(sample, method):
            return array_module(sample.x).asarray(measure(on_host(sample), statistic, method)[0])
        check_values(sample)
        return measure_on_gpu(sample, statistic)[0]
