import numpy as np
import pytest
from scipy import stats

from hcol.kernels.hashing import mix, uniform


def test_one_step_is_splitmix64():
    # The generator's first two outputs from the seed 0.
    steps = np.array([0, 0x9E3779B97F4A7C15], np.uint64)
    assert mix(steps).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_hash_depends_on_the_numbers_and_their_order_but_not_their_type():
    numbers = np.arange(100)
    assert (mix(1, numbers) == mix(np.ones(100, np.uint32), numbers.astype(np.uint8))).all()
    grid = mix(numbers[:, None], numbers[None, :])
    assert len(np.unique(grid)) == grid.size


def test_floats_are_refused():
    with pytest.raises(TypeError, match="integers"):
        mix(np.array([1.5]))


def test_draws_are_uniform_and_independent_between_salts_and_neighbours():
    hashes = mix(1, 7, np.arange(50_000))
    first, second = uniform(hashes, 0), uniform(hashes, 1)
    assert first.min() >= 0 and first.max() < 1
    assert stats.kstest(first, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02
