import numpy as np
import pytest
import torch

import hcol
from bench.peers.dense_distance import dense_correlation, dense_covariance_squared, distances
from tests.stats.dependence.distance_backends import dependent


@pytest.mark.parametrize("dimensions", [(), (3, 2)])
def test_the_statistic_is_the_dense_one(device, dimensions):
    x, y, weights = map(torch.tensor, dependent(200, *dimensions))
    w = weights / weights.sum()
    s2 = (distances(x) @ w @ w) * (distances(y) @ w @ w)
    statistic = (dense_covariance_squared(x, y, w) / s2 / (w @ w)).sqrt()
    result = hcol.independence_test(x.to(device), y.to(device), weights.to(device), permutations=9)
    assert result.statistic == pytest.approx(statistic.item(), rel=1e-10)
    assert result.p_bound == pytest.approx(2 * torch.special.ndtr(-statistic).item(), rel=1e-8)
    assert result.correlation == pytest.approx(dense_correlation(x, y, w).item(), rel=1e-10)
    assert result.n == pytest.approx(1 / (w @ w).item())


@pytest.mark.parametrize("dimensions", [(), (3, 2)])
def test_one_seed_gives_one_p_value_on_every_device(pair_backend, dimensions):
    x, _, weights = dependent(16, *dimensions)
    y = dependent(16, *dimensions, seed=1)[1]
    tensors = (torch.tensor(array, device=pair_backend.device) for array in (x, y, weights))
    result = hcol.independence_test(*tensors, permutations=29)
    assert vars(result) == pytest.approx(
        vars(hcol.independence_test(x, y, weights, permutations=29))
    )
    assert 0.1 < result.p_value < 0.95


@pytest.mark.parametrize("tied", [False, True])
def test_independent_data_give_uniform_p_values(tied):
    rng = np.random.default_rng(0)
    results = []
    for seed in range(200):
        x, y = rng.normal(size=(2, 70))
        x, y = (x.round(), y.round()) if tied else (x, y)
        results.append(hcol.independence_test(x, y, rng.random(70), permutations=19, seed=seed))
    p_values = np.array([result.p_value for result in results])
    assert p_values.mean() == pytest.approx(0.525, abs=0.06)
    assert 0.02 < (p_values <= 0.05).mean() < 0.1
    assert np.mean([result.p_bound < 0.05 for result in results]) < 0.03
    squares = np.mean([(r.correlation**2, r.noise_floor**2) for r in results], axis=0)
    assert squares[0] == pytest.approx(squares[1], rel=0.15)


def test_the_p_value_of_a_small_table_is_exact():
    # Of the 20 ways to place three ones, two match x as well as the data do.
    x = np.array([0.0, 0, 0, 1, 1, 1])
    assert hcol.independence_test(x, x, permutations=4000).p_value == pytest.approx(0.1, abs=0.015)


def test_the_seed_fixes_the_result_and_weightless_rows_do_not_count():
    x, y, weights = dependent(40, seed=2)
    kept = weights > 0
    result = hcol.independence_test(x, y, weights, permutations=200)
    assert result == hcol.independence_test(x[kept], y[kept], weights[kept], permutations=200)
    assert result != hcol.independence_test(x, y, weights, permutations=200, seed=1)


def test_a_constant_is_independent_of_everything():
    result = hcol.independence_test(np.ones(10), np.arange(10), permutations=9)
    assert (result.statistic, result.p_bound, result.p_value, result.noise_floor) == (0, 1, 1, 0)


def test_no_permutations_give_no_p_value():
    assert hcol.independence_test([1, 2, 3], [1, 3, 2], permutations=0).p_value is None


@pytest.mark.parametrize(
    ("options", "message"),
    [({"permutations": -1}, "permutations is -1"), ({"weights": [0, 0]}, "no rows")],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hcol.independence_test([1, 2], [1, 2], **options)
