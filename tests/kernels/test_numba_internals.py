"""What hcol takes from inside numba. A failure here means that a new numba works differently."""

import numba
import numpy as np
import pytest
from numba.core import entrypoints
from numba.core.caching import FunctionCache
from numba.extending import overload

from hcol.kernels.lanes import load, multiply_add, store
from hcol.kernels.numba_internals import NO_RUNTIME, Unaliased, overloads_of
from hcol.kernels.prefetch import prefetch


def code_of(kernel):
    return kernel.inspect_llvm(kernel.signatures[0])


def test_numba_still_has_what_the_cache_replaces():
    kernel = numba.njit(lambda: 1)
    assert hasattr(kernel, "_cache") and callable(kernel._compilation_chain_init_hook)
    assert callable(FunctionCache._index_key)
    assert isinstance(entrypoints._already_initialized, bool)


def test_an_overload_is_found():
    def stub():
        pass

    def implementation():
        return lambda: 1

    overload(stub)(implementation)
    assert overloads_of(stub) == [implementation]


def test_without_the_runtime_nothing_can_be_allocated():
    with pytest.raises(Exception, match="NRT"):
        numba.njit(**NO_RUNTIME)(lambda: np.empty(3))()


def test_arrays_are_declared_not_to_overlap():
    def copy(source, target):
        target[0] = source[0]

    counts = []
    for options in ({}, {"pipeline_class": Unaliased}):
        kernel = numba.njit(**options)(copy)
        kernel(np.ones(1), np.ones(1))
        counts.append(code_of(kernel).count("noalias"))
    assert counts[1] > counts[0]


def test_intrinsics_reach_their_entries_and_llvms_functions():
    @numba.njit
    def square_and_add(rows):
        prefetch(rows[0], 3)
        value = load(rows, 1, 2)
        store(rows, 0, 1, multiply_add(value, value, value))

    rows = np.arange(40, dtype=np.float32).reshape(2, 20)
    expected = rows.copy()
    expected[0, 1:17] = rows[1, 2:18] ** 2 + rows[1, 2:18]
    square_and_add(rows)
    np.testing.assert_array_equal(rows, expected)
    assert "llvm.prefetch" in code_of(square_and_add)
