"""The public functions on each kind of array, and against dcor."""

import json
import os
import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import hcol
from bench.peers.dense_distance import dense_correlation, dense_covariance_squared
from tests.stats.dependence.distance_backends import REFERENCE, Backend, assert_same, dependent

DCOR = """
import json, sys, numba, numpy as np
numba.guvectorize = lambda *args, **options: lambda function: function  # ignores NUMBA_DISABLE_JIT
import dcor
x, y = map(np.array, json.load(sys.stdin))
print([float(f(x, y, method="naive")) for f in (
    dcor.distance_correlation, dcor.distance_covariance,
    dcor.u_distance_correlation_sqr, dcor.u_distance_covariance_sqr)])
"""


def test_agrees_with_dcor():
    x, y, _ = dependent(300)
    # dcor compiles its other methods when it is imported, which takes half a minute.
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    data = json.dumps([x.tolist(), y.tolist()]).encode()
    printed = subprocess.check_output([sys.executable, "-c", DCOR], input=data, env=environment)
    ours = [
        function(x, y, unbiased=unbiased, squared=unbiased)
        for unbiased in (False, True)
        for function in (hcol.distance_correlation, hcol.distance_covariance)
    ]
    assert ours == pytest.approx(json.loads(printed), rel=1e-10)


@given(
    st.lists(st.tuples(st.integers(-3, 3), st.integers(-9, 9), st.integers(1, 5)), min_size=1),
    st.sampled_from(["sorted", "pairwise"]),
)
def test_any_ties_give_the_dense_value_and_gradient(rows, method):
    def ours(x, y, weights):
        return hcol.distance_covariance(x, y, weights, method=method, squared=True)

    arrays = np.array(rows, float).T
    expected = REFERENCE.run(dense_covariance_squared, *arrays)
    got = Backend(method, method).run(ours, *arrays)
    assert got[0] == pytest.approx(expected[0], abs=1e-12)
    for gradient, wanted in zip(got[1:], expected[1:], strict=True):
        np.testing.assert_allclose(gradient, wanted, atol=1e-12)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "convert",
    [
        list,
        read_only,
        ak.Array,
        lambda values: ak.Array(values[::-1])[np.arange(len(values))[::-1]],
        lambda values: ak.mask(values, np.ones(len(values), bool)),
        lambda values: ak.Array(values[:, None].tolist()),
        lambda values: np.ma.array(values),
        lambda values: values.astype(">f8"),
        lambda values: values.repeat(2)[::2],
    ],
)
def test_every_form_of_array_gives_the_same_number(convert):
    arrays = dependent(50)
    value = hcol.distance_correlation(*map(convert, arrays))
    assert isinstance(value, np.float64)
    assert value == hcol.distance_correlation(*arrays)


@pytest.mark.parametrize("method", ["sorted", "pairwise"])
def test_inputs_are_left_as_they_were(method):
    arrays = dependent(50)
    hcol.distance_correlation(*arrays, method=method)
    np.testing.assert_array_equal(arrays, dependent(50))


def test_integers_and_booleans():
    x, y, _ = dependent(50)
    expected = hcol.distance_covariance((x > 0).astype(float), y)
    for integers in (y.astype(np.int8), y.astype(np.int64) + 2**62, y.astype(np.int64) - 2**62):
        assert hcol.distance_covariance(x > 0, integers) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "x",
    [
        ak.Array([[1.0], [], [2.0, 3.0]]),
        ak.Array([1.0, None, 2.0]),
        ak.Array([{"pt": 1.0}] * 3),
        np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0]),
        [1.0, None, 2.0],
        ["1", "2", "3"],
        [1j, 2, 3],
        1.0,
    ],
)
def test_what_is_not_a_column_of_numbers_is_refused(x):
    with pytest.raises(hcol.HcolError, match=r"^x "):
        hcol.distance_correlation(x, [1.0, 2.0, 3.0])


@pytest.mark.parametrize("method", ["sorted", "pairwise"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["x", "y", "weights"])
def test_what_is_not_finite_is_refused_even_in_a_row_of_no_weight(name, bad, method):
    arrays = {"x": [1.0, 2, 4], "y": [1.0, 3, 2], "weights": [1.0, 1, 0]}
    arrays[name][2] = bad
    with pytest.raises(hcol.HcolError, match=f"^{name} holds NaN or infinite"):
        hcol.distance_correlation(**arrays, method=method)


@pytest.mark.parametrize("x", [[], [1.0, 2.0]])
def test_an_unknown_method_is_refused(x):
    with pytest.raises(ValueError, match="unknown method 'fast'"):
        hcol.distance_correlation(x, x, method="fast")


def test_the_gradient_for_trees():
    x, y, weights = dependent(90)
    groups = np.arange(90) % 3

    def dense(x, y, w):
        return sum(dense_correlation(x[k::3], y[k::3], w[k::3]) ** 2 for k in range(3))

    ours = hcol.distance_correlation_gradient(x, y, weights, groups, squared=True)
    assert_same(ours, REFERENCE.run(dense, x, y, weights)[:2])


def test_numpy_users_import_no_heavy_library():
    program = """
import sys, hcol
hcol.distance_correlation_gradient([1.0, 2, 4], [1.0, 3, 2])
hcol.independence_test([1.0, 2, 4], [1.0, 3, 2])
assert not {"torch", "cupy", "distributed"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_tensor_beside_an_array_gives_a_tensor():
    x, y, _ = dependent(50)
    value = hcol.distance_correlation(torch.tensor(x), y)
    assert value.dtype == torch.float64 and value.item() == hcol.distance_correlation(x, y)
