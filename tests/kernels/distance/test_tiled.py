from functools import partial

import numba
import numpy as np
import pytest
from distributed import Client

import hcol
from bench.peers.dense_distance import dense_correlation
from hcol.kernels.distance import tiled
from tests.stats.dependence.distance_backends import REFERENCE, assert_same, dependent

pairwise = partial(hcol.distance_correlation, method="pairwise")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_several_blocks_give_the_same_bits_on_any_number_of_threads(monkeypatch, dtype):
    arrays = dependent(2 * tiled.BLOCK + 577, dtype=dtype)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(REFERENCE.run(pairwise, *arrays))
    assert_same(*results, tolerance=0)
    exact = REFERENCE.run(hcol.distance_correlation, *arrays)
    assert_same(results[0], exact, 1e-5 if dtype == np.float32 else 1e-10)


def test_several_tiles_in_several_dimensions():
    x, y, weights = dependent(700, 3, 2)
    arrays = x.round(1) + 1e9, y, weights
    assert_same(REFERENCE.run(pairwise, *arrays), REFERENCE.run(dense_correlation, *arrays))


def test_a_dask_worker_starts_no_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **loopback) as client:
        assert client.submit(tiled._threads).result() == 1
        assert tiled._threads() == 3
