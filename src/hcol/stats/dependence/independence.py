"""A test of independence from the distance covariance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError
from hcol.kernels.device import array_module, on_device_of
from hcol.kernels.distance.sorted import SortedSums
from hcol.kernels.distance.sums import PairSums
from hcol.stats.dependence.formula import Statistic, covariances, evaluate
from hcol.stats.dependence.samples import (
    Paired,
    any_tensor,
    as_sample,
    check_values,
    on_host,
    pair_sums,
)


@dataclass(frozen=True)
class IndependenceTest:
    """The result of `independence_test`. No field has a unit."""

    #: sqrt(n V² / S2), whose square averages 1 for independent data.
    statistic: float
    #: 2 (1 - Φ(statistic)): a very conservative bound on the p-value, valid where it is ≤ 0.215.
    p_bound: float
    #: The share of permutations with at least this statistic, counting the data as one of them.
    #: None if there were no permutations.
    p_value: float | None
    #: The distance correlation R.
    correlation: float
    #: The root mean square of R for independent data of this size and these distributions.
    noise_floor: float
    #: The effective number of rows, (Σw)² / Σw².
    n: float


def independence_test(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    permutations: int = 999,
    seed: int = 0,
) -> IndependenceTest:
    """Test whether x and y are independent, by the statistic sqrt(n V² / S2).

    V is the distance covariance, S2 the mean distance between the x times that between the y, and
    n = (Σw)² / Σw² (Székely, Rizzo and Bakirov, arXiv:0803.4101).

    Args:
        x: NumPy, CuPy, torch or flat awkward numbers, of shape (n,) or (n, d).
        y: As many rows of the other variable.
        weights: n numbers, none negative.
        permutations: How often y is shuffled, while the weights stay with x. Each time costs about
            as much as one distance correlation.
        seed: Seeds the permutations.

    Returns:
        The `statistic`, its `p_value` from the permutations and a conservative `p_bound` without
        them, the `correlation` R, the `noise_floor` of R for independent data, and `n`.

    >>> x = np.linspace(-1, 1, 101)
    >>> result = independence_test(x, x**2)
    >>> print(f"{result.statistic:.2f} {result.p_bound:.4f} {result.p_value}")
    3.18 0.0015 0.001
    """
    if not isinstance(permutations, Integral) or permutations < 0:
        raise InputError(f"permutations is {permutations!r}: give a whole number, 0 or more")
    if not any_tensor(x, y, weights):
        with on_device_of(x, y, weights):
            return _test(as_sample(x, y, weights), permutations, seed)
    from hcol.stats.dependence.tensors import array_views

    with array_views(x, y, weights) as arrays:
        return _test(as_sample(*arrays), permutations, seed)


def _test(sample: Paired, permutations: int, seed: int) -> IndependenceTest:
    if sample.x.shape[1] == sample.y.shape[1] == 1:
        # The CPU sorts once for all permutations, and a seed then gives one p-value everywhere.
        sample = on_host(sample)
    check_values(sample)
    if sample.weights is not None:
        # A row of no weight is not part of the sample, and must not be shuffled into it.
        sample = Paired(*(array[sample.weights > 0] for array in sample))
    if not len(sample.x):
        raise InputError("there are no rows with any weight: nothing can be tested")
    sums = pair_sums(sample, "auto")
    n = _number(sums.weights.sum() ** 2 / (sums.weights**2).sum())
    v = covariances(sums)
    scale = math.sqrt(max(_number(v.xx * v.yy), 0.0))
    observed = _relative_covariance(sums)
    statistic = math.sqrt(n * observed)
    # The slack keeps rounding from breaking the ties that discrete data give.
    threshold = observed * (1 - 1e-6) - 1e-12
    shuffled = _shuffled(sample, sums, permutations, np.random.default_rng(seed))
    as_large = sum(_relative_covariance(other) >= threshold for other in shuffled)
    return IndependenceTest(
        statistic=statistic,
        p_bound=math.erfc(statistic / math.sqrt(2)),
        p_value=(1 + as_large) / (1 + permutations) if permutations else None,
        correlation=_number(evaluate(sums, Statistic())[0]),
        noise_floor=min(1.0, math.sqrt(_number(v.s2) / (n * scale))) if scale else 0.0,
        n=n,
    )


def _shuffled(
    sample: Paired, sums: PairSums, permutations: int, generator: np.random.Generator
) -> Iterator[PairSums]:
    for _ in range(permutations):
        order = generator.permutation(len(sample.x))
        if isinstance(sums, SortedSums):
            yield sums.rematched(order)
        else:
            y = sample.y[array_module(sample.y).asarray(order)]
            yield pair_sums(sample._replace(y=y), "auto")


def _relative_covariance(sums: PairSums) -> float:
    """V² / S2."""
    v = covariances(sums)
    s2 = _number(v.s2)
    return max(_number(v.xy) / s2, 0.0) if s2 > 0 else 0.0


def _number(scalar: Any) -> float:
    return scalar if type(scalar) is float else scalar.item()
