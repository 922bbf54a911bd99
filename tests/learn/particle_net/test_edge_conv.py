from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.spatial.distance import cdist

import hcol
from hcol.kernels.particle_net import neighbours
from hcol.learn.particle_net.edge_conv import EdgeConv, nearest
from tests.kernels.cuda_on_cpu import assert_compiles_cleanly, kernel_on_threads


def by_sorting(points, offsets, k):
    found = np.full((len(points), k), len(points))
    for begin, end in pairwise(offsets):
        distances = cdist(points[begin:end], points[begin:end], "sqeuclidean")
        np.fill_diagonal(distances, -1)
        others = distances.argsort(axis=1, kind="stable")[:, 1 : k + 1]
        found[begin:end, : others.shape[1]] = begin + others
    return found


def on_a_grid(sizes, dimensions, seed):
    """Whole numbers, so that many distances tie exactly, far from the origin."""
    offsets = np.cumsum([0, *sizes])
    points = 1e6 + np.random.default_rng(seed).integers(5, size=(offsets[-1], dimensions))
    return points.astype(np.float32), offsets


@given(
    sizes=st.lists(st.integers(0, 40), min_size=1, max_size=5),
    dimensions=st.sampled_from([1, 2, 3, 32]),
    k=st.integers(1, 18),
    seed=st.integers(0, 99),
)
def test_the_search_matches_a_stable_sort(sizes, dimensions, k, seed):
    points, offsets = on_a_grid(sizes, dimensions, seed)
    expected = by_sorting(points, offsets, k)
    np.testing.assert_array_equal(nearest(torch.tensor(points), torch.tensor(offsets), k), expected)


@pytest.fixture(params=["threads", pytest.param("cupy", marks=pytest.mark.gpu)])
def search_on_gpu(request, monkeypatch):
    if request.param == "cupy":
        import cupy as xp
    else:
        xp, source = np, neighbours.GPU_SOURCE.read_text("utf-8")
        monkeypatch.setattr(neighbours, "gpu_kernel", partial(kernel_on_threads, source, "search"))

    def search(points, offsets, k):
        found = xp.full((len(points), k), -1)
        neighbours.search_on_gpu(xp.asarray(points), xp.asarray(offsets), found)
        return np.array(found.tolist())

    return search


@pytest.mark.parametrize(("dimensions", "k"), [(2, 16), (33, 16), (64, 1), (3, 70)])
def test_the_gpus_search_matches_a_stable_sort(search_on_gpu, dimensions, k):
    points, offsets = on_a_grid([131, 0, 2, 64, 1, 17], dimensions, 0)
    np.testing.assert_array_equal(search_on_gpu(points, offsets, k), by_sorting(points, offsets, k))


def test_the_gpus_search_survives_bad_points_and_offsets(search_on_gpu):
    points = np.float32([[0], [np.nan], [1], [np.inf]])
    found = search_on_gpu(points, np.array([9, -3, 99]), 2)
    assert found.tolist() == [[2, 4], [4, 4], [0, 4], [4, 4]]


def test_large_events_on_each_device(device):
    points, offsets = on_a_grid([300, 0, 2, 129], 6, 0)
    found = nearest(torch.tensor(points, device=device), torch.tensor(offsets, device=device), 16)
    np.testing.assert_array_equal(found.cpu(), by_sorting(points, offsets, 16))


def test_points_that_are_not_finite_give_valid_rows():
    points = torch.tensor([[0.0], [np.nan], [1.0], [np.inf]])
    assert nearest(points, torch.tensor([0, 4]), 2).tolist() == [[2, 4], [4, 4], [0, 4], [4, 4]]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_gpus_search_compiles_with_no_warning_and_no_spill(tmp_path, architecture):
    assert_compiles_cleanly(
        neighbours.GPU_SOURCE, neighbours.gpu_options(16), architecture, tmp_path
    )


@pytest.mark.parametrize("training", [False, True])
def test_no_layer_leaves_a_tensor_on_the_host(training):
    """On the `meta` device the layers are those of a GPU, and refuse tensors from elsewhere."""
    network = hcol.ParticleNet.lite(3, 4, n_event_features=2, fusion=8).to("meta").train(training)
    shapes = (9, 2), (9, 3), (2, 2)
    points, features, per_event = (torch.empty(shape, device="meta") for shape in shapes)
    with torch.set_grad_enabled(training):
        logits = network(points, features, torch.tensor([0, 4, 9], device="meta"), per_event)
    assert logits.shape == (2, 4) and logits.is_meta


def test_folding_the_norms_changes_nothing(device):
    torch.manual_seed(0)
    block = EdgeConv(5, (12, 7), k=4).double().to(device)
    points, features = torch.randn(2, 30, 5, dtype=torch.float64, device=device)
    arguments = points, 3 * features + 1, torch.tensor([0, 3, 30], device=device)
    for norm in block.norms:
        torch.nn.init.normal_(norm.weight), torch.nn.init.normal_(norm.bias)
    block(*arguments)
    unfolded = block.eval()(*arguments)
    with torch.no_grad():
        torch.testing.assert_close(block(*arguments), unfolded, rtol=1e-12, atol=1e-12)
