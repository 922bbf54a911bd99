from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.spatial.distance import cdist

from hcol.kernels.particle_net.neighbours import search_row
from hcol.learn.particle_net.edge_conv import nearest, nearest_by_rows
from tests.kernels.driverless import launch_without_driver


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
def test_both_searches_match_a_stable_sort(sizes, dimensions, k, seed):
    points, offsets = on_a_grid(sizes, dimensions, seed)
    expected = by_sorting(points, offsets, k)
    arguments = torch.tensor(points), torch.tensor(offsets), k
    np.testing.assert_array_equal(nearest(*arguments), expected)
    np.testing.assert_array_equal(nearest_by_rows(*arguments), expected)


def test_large_events_on_each_device(device):
    points, offsets = on_a_grid([300, 0, 2, 129], 6, 0)
    found = nearest(torch.tensor(points, device=device), torch.tensor(offsets, device=device), 16)
    np.testing.assert_array_equal(found.cpu(), by_sorting(points, offsets, 16))


def test_points_that_are_not_finite_give_valid_rows():
    points = torch.tensor([[0.0], [np.nan], [1.0], [np.inf]])
    assert nearest(points, torch.tensor([0, 4]), 2).tolist() == [[2, 4], [4, 4], [0, 4], [4, 4]]


def test_the_gpu_search_compiles_to_single_precision_ptx():
    pytest.importorskip("numba_cuda", reason="needs the `cuda` extra")
    floats, rows = np.zeros((2, 2), np.float32), np.zeros((2, 2), np.int64)
    ptx = launch_without_driver(search_row, 2, (floats, rows[0], rows[0]), (floats, rows))
    assert "fma.rn.f32" in ptx and ".f64" not in ptx
