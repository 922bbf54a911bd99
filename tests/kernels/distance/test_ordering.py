import numpy as np
import pytest
from hypothesis import given, strategies as st

from hcol.kernels.distance.ordering import sort_into


def assert_sorts_stably(values):
    rising, order = np.empty(len(values)), np.empty(len(values), np.uint32)
    sort_into(values, rising, order)
    np.testing.assert_array_equal(order, values.argsort(kind="stable"))
    np.testing.assert_array_equal(rising, values[order])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([0.0, -0.0])))
def test_any_floats(values):
    assert_sorts_stably(np.array(values, float))


@pytest.mark.parametrize("ulps", [3, 1000, 2**16, 2**24])
def test_values_that_differ_only_in_their_last_bits(ulps):
    rng = np.random.default_rng(0)
    assert_sorts_stably(rng.choice([-1, 1], 5000) * (1 + rng.integers(ulps, size=5000) * 2.0**-52))
