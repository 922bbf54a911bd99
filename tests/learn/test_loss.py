import numpy as np
import pytest
import torch

import hcol
from bench.peers.dense_distance import dense_correlation
from tests.stats.dependence.distance_backends import REFERENCE, assert_same, dependent


def dense_loss(x, y, weights, groups):
    parts = [(x[rows], y[rows], weights[rows]) for rows in (groups == g for g in groups.unique())]
    varied = [p for p in parts if all(len(v[p[2] > 0].unique()) > 1 for v in p[:2])]
    return sum(dense_correlation(*part) for part in varied)


@pytest.mark.parametrize(
    "labels",
    [[True, False], [1.0, 0.0, 0.0], [7], [-3, 2**40, 5, 5, 0], [np.inf, 0.5, -np.inf]],
    ids=str,
)
def test_the_loss_is_the_sum_over_groups(pair_backend, labels):
    arrays = *dependent(61), np.random.default_rng(0).choice(labels, 61)
    ours = pair_backend.run(hcol.DisCoLoss(method=pair_backend.method), *arrays)
    assert_same(ours, REFERENCE.run(dense_loss, *arrays))


def test_groups_of_any_size_are_safe(pair_backend):
    sizes = [1, 1, 2, 12, 1, 24, 3, 5, 1, 6]
    groups = np.arange(len(sizes)).repeat(sizes)
    x, y, weights = dependent(len(groups))
    weights[groups == 7], x[groups == 9] = 0, 0.1
    order = np.random.default_rng(0).permutation(len(groups))
    arrays = [array[order] for array in (x, y, weights, groups)]
    loss = hcol.DisCoLoss(method=pair_backend.method)
    assert_same(pair_backend.run(loss, *arrays), REFERENCE.run(dense_loss, *arrays))
    for n in (0, 1):
        value, dx, _ = pair_backend.run(loss, *(array[:n] for array in arrays))
        assert value == 0 and dx.tolist() == [0] * n


def test_several_variables_at_once(pair_backend):
    arrays = *dependent(50, 3, 2), np.arange(50) % 2
    assert_same(pair_backend.run(hcol.DisCoLoss(), *arrays), REFERENCE.run(dense_loss, *arrays))


def test_a_networks_column_of_scores_and_the_chain_rule(pair_backend):
    x, y, weights = dependent(30)
    loss = hcol.DisCoLoss(squared=True, method=pair_backend.method)
    ours = pair_backend.run(lambda x, *rest: 3 * loss(x.sigmoid(), *rest), x[:, None], y, weights)
    dense = REFERENCE.run(
        lambda x, *rest: 3 * dense_correlation(x.sigmoid(), *rest) ** 2, x[:, None], y, weights
    )
    assert_same(ours, dense)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_types_give_a_float32_loss(pair_backend, dtype):
    x, y, _ = (torch.tensor(a, device=pair_backend.device).to(dtype) for a in dependent(30))
    value = hcol.DisCoLoss(method=pair_backend.method)(x.requires_grad_(), y)
    value.backward()
    assert (value.dtype, x.grad.dtype) == (torch.float32, dtype)
    assert value.item() == pytest.approx(dense_correlation(x.double(), y.double()).item(), rel=1e-5)


def test_nan_raises_on_the_cpu_and_shows_in_the_loss_on_a_gpu(pair_backend):
    x, y, _ = dependent(20)
    x[3] = np.nan
    loss = hcol.DisCoLoss(method=pair_backend.method)
    if pair_backend.name in ("emulated", "cuda"):
        assert np.isnan(pair_backend.run(loss, x, y)[0])
        assert np.isfinite(pair_backend.run(loss, y, y, None, np.where(y > 0, np.nan, 0))[0])
    else:
        with pytest.raises(ValueError, match="NaN"):
            pair_backend.run(loss, x, y)
        with pytest.raises(ValueError, match="groups holds NaN"):
            pair_backend.run(loss, y, y, None, x)


def test_groups_of_the_wrong_length_are_refused(pair_backend):
    with pytest.raises(ValueError, match="groups has shape"):
        pair_backend.run(hcol.DisCoLoss(), *dependent(20), np.zeros(19))


def test_gradients_that_do_not_exist_are_refused():
    x, y, weights = (torch.tensor(array, requires_grad=True) for array in dependent(20))
    with pytest.raises(ValueError, match=r"weights\.detach"):
        hcol.DisCoLoss()(x, y, weights)
    with pytest.raises(ValueError, match="no second derivative"):
        torch.autograd.grad(hcol.DisCoLoss()(x, y), x, create_graph=True)
    with torch.no_grad():
        assert not hcol.DisCoLoss()(x, y, weights).requires_grad


def test_inputs_on_different_devices_are_refused():
    with pytest.raises(ValueError, match="move them all"):
        hcol.DisCoLoss()(torch.zeros(3, device="meta"), torch.zeros(3))


def test_the_loss_works_inside_a_compiled_step():
    loss, arrays = hcol.DisCoLoss(), dependent(20)
    step = torch.compile(lambda x, *rest: 2 * loss(x * x, *rest), backend="eager")
    expected = REFERENCE.run(lambda x, *rest: 2 * dense_correlation(x * x, *rest), *arrays)
    assert_same(REFERENCE.run(step, *arrays), expected)
