import numpy as np
import pytest

import hcol
from tests.stats.dependence.distance_backends import assert_same, dependent


@pytest.mark.parametrize("n", [7, 8, 9, 64, 65, 512, 513, 4097])
def test_each_depth_of_the_tree_agrees_with_the_pairwise_method(n):
    x, y, weights = dependent(n, seed=1)
    # A second, constant dimension changes no distance, and rules the sorted method out.
    padded = np.stack([y, 0 * y], axis=1)
    expected = hcol.distance_correlation_gradient(x, padded, weights)
    assert_same(hcol.distance_correlation_gradient(x, y, weights), expected, 1e-9)


def test_many_rows_lose_no_precision():
    x, y, _ = dependent(400)
    order = np.random.default_rng(0).permutation(400 * 1000) % 400
    value, gradient = hcol.distance_correlation_gradient(x, y)
    many = hcol.distance_correlation_gradient(x[order], y[order], np.full(len(order), 0.1))
    assert_same(many, (value, gradient[order] / 1000), 1e-9)
