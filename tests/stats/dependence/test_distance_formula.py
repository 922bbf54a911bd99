"""Values and gradients of every method, against the dense definition."""

from functools import partial

import numpy as np
import pytest
import torch

import hcol
from bench.peers.dense_distance import (
    dense_correlation,
    dense_covariance_squared,
    dense_unbiased_covariance_squared,
)
from tests.stats.dependence.distance_backends import REFERENCE, assert_same, dependent


def correlation(pair_backend, *arrays, **options):
    function = partial(hcol.distance_correlation, method=pair_backend.method, **options)
    return pair_backend.run(function, *arrays)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("name", ["distance_correlation", "distance_covariance"])
def test_each_statistic_is_the_dense_one(pair_backend, name, squared, unbiased, weighted):
    def dense(x, y, weights):
        v = dense_unbiased_covariance_squared if unbiased else dense_covariance_squared
        value = v(x, y, weights)
        if name == "distance_correlation":
            value = value / (v(x, x, weights) * v(y, y, weights)).sqrt()
        return value if squared else value.sqrt()

    x, y, weights = dependent(19, seed=3)
    arrays = x, y + 3 * x.round(), weights if weighted else None
    ours = partial(
        getattr(hcol, name), method=pair_backend.method, unbiased=unbiased, squared=squared
    )
    assert_same(pair_backend.run(ours, *arrays), REFERENCE.run(dense, *arrays))


def test_several_dimensions(pair_backend):
    arrays = dependent(45, 3, 2)
    if pair_backend.name == "sorted":
        with pytest.raises(ValueError, match="one-dimensional"):
            correlation(pair_backend, *arrays)
    else:
        assert_same(correlation(pair_backend, *arrays), REFERENCE.run(dense_correlation, *arrays))


def test_gradcheck(pair_backend):
    generator = torch.Generator().manual_seed(0)
    x, y, weights = torch.rand((3, 6), generator=generator, dtype=torch.float64).to(
        pair_backend.device
    )
    function = partial(hcol.distance_correlation, weights=weights, method=pair_backend.method)
    assert torch.autograd.gradcheck(function, (x.requires_grad_(), y.requires_grad_()))


def test_float32_mass_near_125(pair_backend):
    rng = np.random.default_rng(0)
    mass = (125 + 2 * rng.normal(size=2000)).astype(np.float32)
    score = rng.random(2000).astype(np.float32)
    ours = correlation(pair_backend, score, mass)
    assert ours[0] == pytest.approx(0.0305314, abs=1e-7 if pair_backend.name == "sorted" else 1e-6)
    assert_same(
        ours, REFERENCE.run(dense_correlation, score.astype(float), mass.astype(float)), 1e-4
    )


def test_a_large_offset(pair_backend):
    i = np.arange(1000.0)
    assert correlation(pair_backend, 1e12 + i, 5e11 + 3 * i)[0] == pytest.approx(1, abs=1e-12)
    x, y, weights = dependent(40)
    x = (x * 64).round() / 64
    expected = REFERENCE.run(dense_correlation, x, y, weights)
    assert_same(correlation(pair_backend, x + 1e12, y - 1e14, weights), expected)


def test_saturated_scores(pair_backend):
    rng = np.random.default_rng(1)
    mass = 110 + rng.exponential(15, 120)
    score = torch.tensor(60 * rng.normal(size=120) + mass - 108).float().sigmoid().numpy()
    # Half tie at 1, and many differ only by less than rounding around the mean would keep.
    assert (score == 1).mean() > 0.4 and ((score > 0) & (score < 1e-20)).sum() > 5
    arrays = score.astype(float), mass
    assert_same(correlation(pair_backend, *arrays), REFERENCE.run(dense_correlation, *arrays))


@pytest.mark.parametrize(("dtype", "factor"), [(np.float32, 2.0**100), (np.float64, 2.0**900)])
def test_the_unit_does_not_matter(pair_backend, dtype, factor):
    x, y, weights = dependent(30, dtype=dtype)
    value, dx, dy = correlation(pair_backend, x, y, weights)
    for scale in (factor, 1 / factor):
        scaled = correlation(pair_backend, x * scale, y * scale, weights * scale)
        assert_same(scaled, (value, dx / scale, dy / scale))


def test_an_integer_weight_repeats_the_row(pair_backend):
    x, y, _ = dependent(20)
    counts = np.arange(20) % 4
    repeated = correlation(pair_backend, x.repeat(counts), y.repeat(counts))
    assert correlation(pair_backend, x, y, counts)[0] == pytest.approx(repeated[0], rel=1e-12)


def test_a_row_of_no_weight_may_hold_a_placeholder(pair_backend):
    x, y, weights = dependent(30, dtype=np.float32)
    weights[0] = 0
    placeholders = (np.where(weights > 0, values, -3e38) for values in (x, y))
    expected = correlation(pair_backend, x, y, weights)
    assert_same(correlation(pair_backend, *placeholders, weights), expected, 1e-6)


@pytest.mark.parametrize("n", [0, 1, 2, 25])
@pytest.mark.parametrize("name", ["distance_correlation", "distance_covariance"])
def test_a_constant_gives_zero_and_no_gradient(pair_backend, name, n):
    function = partial(getattr(hcol, name), method=pair_backend.method)
    rng = np.random.default_rng(0)
    constant, varied, weights = np.full(n, 0.1), rng.random(n), rng.random(n)
    for arrays in [(constant, varied), (varied, constant, weights), (varied, varied, 0 * weights)]:
        value, dx, dy = pair_backend.run(function, *arrays)
        assert value == 0 and not dx.any() and not dy.any()


def test_a_negative_unbiased_square_has_the_root_zero(pair_backend):
    x, y = np.arange(6.0), np.array([0.0, 1, 0, 1, 0, 1])
    assert correlation(pair_backend, x, y, unbiased=True, squared=True)[0] < -0.1
    value, dx, dy = correlation(pair_backend, x, y, unbiased=True)
    assert str(value) == "0.0" and not dx.any() and not dy.any()


def test_an_unbiased_variance_of_zero_is_not_divided_by(pair_backend):
    x, y, weights = dependent(30)
    x[:] = 0.3
    x[4] = 0.7
    assert correlation(pair_backend, x, y, weights + 0.1, unbiased=True, squared=True)[0] == 0


@pytest.mark.parametrize(
    ("x", "weights", "message"),
    [
        ([1, np.nan, 3], None, "x holds NaN"),
        ([1, np.inf, 3], None, "x holds NaN or infinite"),
        ([1, 2, 3], [1, np.nan, 1], "weights holds NaN"),
        ([1, 2, 3], [1, -1, 1], "negative"),
        ([1, 2], None, "equally long"),
        ([1, 2, 3], [1, 1], "weights has shape"),
        ([[[1]], [[2]], [[3]]], None, r"\(n,\) or \(n, d\)"),
        ([1, 2, 3], None, "at least 4 rows"),
    ],
)
def test_bad_input_is_refused(pair_backend, x, weights, message):
    with pytest.raises(ValueError, match=message):
        correlation(pair_backend, np.array(x, float), np.arange(3.0), weights, unbiased=True)
