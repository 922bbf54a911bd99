import numpy as np
import pytest

from hcol.kernels.distance.prefix_tree import BUCKET, fill_sums_below


@pytest.mark.parametrize("n", [BUCKET, BUCKET + 1, 2 * BUCKET, 9 * BUCKET + 7])
def test_rows_get_their_direct_sums(n):
    rng = np.random.default_rng(0)
    rising, w_by_rank = np.sort(rng.normal(5, 1, n)), rng.random(n)
    rank, (room, sums) = rng.permutation(n).astype(np.uint32), np.empty((2, n))
    y, w = rising[rank] - 5, w_by_rank[rank]
    fill_sums_below(rising, 5.0, w_by_rank, rank, y, w, room, sums)
    for i in [0, n - 1, rank.argmax(), *rng.integers(n, size=30)]:
        assert sums[i] == pytest.approx(w[:i] @ np.maximum(y[i] - y[:i], 0), rel=1e-10, abs=1e-10)
