"""Checking a sample of NumPy or CuPy arrays, and handing it to the method that suits it."""

import math
import sys
from collections.abc import Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.kernels.device import Buffer, array_module, on_gpu
from hcol.kernels.distance import cuda
from hcol.kernels.distance.sorted import SortedSums
from hcol.kernels.distance.sums import PairSums
from hcol.kernels.distance.tiled import TiledSums
from hcol.stats.dependence.formula import Statistic, evaluate

Method = Literal["auto", "sorted", "pairwise"]


class Paired(NamedTuple):
    """Float arrays on one device: x and y of shape (n, d), and weights of shape (n,) or None."""

    x: Buffer
    y: Buffer
    weights: Buffer


def any_tensor(*inputs: Any) -> bool:
    """Whether torch is involved, without importing it."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    return any(map(isinstance, inputs, repeat(tensor)))


def as_sample(x: Any, y: Any, weights: Any) -> Paired:
    """Check types and shapes, which needs no look at the values."""
    x, y = _as_points(x, "x"), _as_points(y, "y")
    if len(x) != len(y):
        raise InputError(f"x has {len(x)} rows and y has {len(y)}: they must be equally long")
    if weights is not None:
        weights = one_per_row(weights, "weights", len(x))
    gpu = on_gpu(x)
    if on_gpu(y) != gpu or (weights is not None and on_gpu(weights) != gpu):
        raise InputError("x, y and weights are on different devices: move them to one")
    return Paired(x, y, weights)


def one_per_row(values: Any, name: str, n: int) -> Buffer:
    array = _as_array(values, name)
    if array.shape not in ((n,), (n, 1)):
        raise InputError(f"{name} has shape {array.shape}: give one for each of the {n} rows")
    return array if array.ndim == 1 else array[:, 0]


def _as_points(values: Any, name: str) -> Buffer:
    array = _as_array(values, name)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or not array.shape[1]:
        raise InputError(f"{name} has shape {array.shape}: it must be (n,) or (n, d)")
    if array.dtype.kind in "iu" and len(array):
        # Float64 cannot tell large integers apart, but it can their differences.
        array = array.astype(np.uint64) - array.min(axis=0).astype(np.uint64)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _as_array(values: Any, name: str) -> Buffer:
    if type(values) is not np.ndarray:
        try:
            values = _convert(values)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} is not a rectangular array: flatten it, and drop or fill missing values"
            ) from error
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} holds {values.dtype}: it must hold real numbers")
    return values


def _convert(values: Any) -> Buffer:
    ak = sys.modules.get("awkward")
    if ak and isinstance(values, ak.Array):
        if isinstance(values.layout, ak.contents.NumpyArray):
            return values.layout.materialize().data
        return ak.to_cupy(values) if ak.backend(values) == "cuda" else _convert(values.to_numpy())
    if np.ma.is_masked(values):
        raise ValueError("masked values")
    return array_module(values).asarray(values)


def check_values(sample: Paired) -> None:
    """Refuse NaN, infinities and negative weights. On a GPU this waits for the answer.

    On the CPU, `pair_sums` does so by itself.
    """
    xp = array_module(sample.x)
    for name, values in zip(sample._fields, sample, strict=True):
        if values is not None and xp.count_nonzero(xp.isfinite(values)) < values.size:
            raise InputError(f"{name} holds NaN or infinite values: drop or replace those rows")
    if sample.weights is not None and xp.count_nonzero(sample.weights < 0):
        raise InputError("weights holds negative values: pass their absolute values")


def check_method(method: Method) -> Method:
    if method not in ("auto", "sorted", "pairwise"):
        raise InputError(f"unknown method {method!r}: use 'auto', 'sorted' or 'pairwise'")
    return method


def is_sorted(sample: Paired, method: Method) -> bool:
    """Whether the sums are found by sorting, which the CPU does wherever the sample is."""
    sortable = sample.x.shape[1] == sample.y.shape[1] == 1
    if method == "sorted" and not sortable:
        raise InputError("method 'sorted' takes one-dimensional x and y: use 'auto'")
    if method == "auto" and sortable and on_gpu(sample.x):
        n = len(sample.x)
        return n > cuda.BATCH_ROWS and n > cuda.most_pairwise_rows(sample.x, sample.y)
    return sortable and method != "pairwise"


def on_host(sample: Paired) -> Paired:
    return Paired(*(array.get() if on_gpu(array) else array for array in sample))


def pair_sums(sample: Paired, method: Method) -> PairSums:
    """The sums of a sample that is not empty."""
    if on_gpu(sample.x):
        return cuda.CudaSums(*sample, None)
    try:
        return (SortedSums if is_sorted(sample, method) else TiledSums)(*sample)
    except FloatingPointError:
        check_values(sample)
        raise


def measure(
    sample: Paired,
    statistic: Statistic,
    method: Method,
    sides: Sequence[int] = (),
    groups: Any = None,
) -> tuple[np.float64, list[np.ndarray]]:
    """The statistic of a sample on the CPU, and its (n, d) gradients for `sides`: 0 is x, 1 is y.

    It is summed over any `groups`, the rows that share each label.
    """
    if groups is not None:
        return _measure_groups(sample, statistic, method, sides, groups)
    if not len(sample.x):
        return np.float64(0), [np.zeros(sample[side].shape) for side in sides]
    value, gradients = evaluate(pair_sums(sample, method), statistic, sides)
    return np.float64(value), [gradient.T for gradient in gradients]


def measure_on_gpu(
    sample: Paired,
    statistic: Statistic,
    sides: Sequence[int] = (),
    groups: cuda.Groups | None = None,
    dtype: Any = np.float64,
) -> tuple[Buffer, list[Buffer]]:
    """`measure` by the pairwise kernel. Only the unbiased estimator waits for the device."""
    xp = array_module(sample.x)
    if not len(sample.x):
        return xp.zeros((), dtype), [xp.zeros(sample[side].shape, dtype) for side in sides]
    sums = cuda.CudaSums(*sample, groups)
    if not statistic.unbiased:
        return sums.fused(evaluate, statistic, sides, dtype)
    value, gradients = evaluate(sums, statistic, sides)
    return value.astype(dtype).reshape(()), [gradient.T.astype(dtype) for gradient in gradients]


def _measure_groups(
    sample: Paired, statistic: Statistic, method: Method, sides: Sequence[int], groups: Any
) -> tuple[Any, list[np.ndarray]]:
    labels = one_per_row(groups, "groups", len(sample.x))
    if np.count_nonzero(labels != labels):
        raise InputError("groups holds NaN: give every row a label")
    values, gradients = [], [np.empty(sample[side].shape) for side in sides]
    for rows in _members(labels):
        part = Paired(*(None if array is None else array.take(rows, axis=0) for array in sample))
        value, parts = measure(part, statistic, method, sides)
        values.append(value)
        for gradient, part_gradient in zip(gradients, parts, strict=True):
            for k in range(gradient.shape[1]):
                gradient[:, k][rows] = part_gradient[:, k]
    return np.float64(math.fsum(values)), gradients


def _members(labels: np.ndarray) -> list[np.ndarray]:
    """The row numbers of each group."""
    if not len(labels):
        return []
    # Two classes are the usual case, and need no sort.
    in_first = labels == labels[0]
    first, rest = in_first.nonzero()[0], (~in_first).nonzero()[0]
    others = labels.take(rest)
    if not np.count_nonzero(others != others[:1]):
        return [first, rest]
    order = others.argsort(kind="stable")
    rising = others[order]
    return [first, *np.split(rest[order], np.flatnonzero(rising[1:] != rising[:-1]) + 1)]
