import awkward as ak
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from hcol.errors import InputError
from hcol.learn.nested_lists import NestedLists

ROWS = st.none() | st.lists(st.none() | st.integers(-9, 9), min_size=2, max_size=2)
EVENTS = st.lists(st.none() | st.lists(ROWS, max_size=4), max_size=6)


def read(array):
    return NestedLists.of(array, "x").shaped(1, 3, "x", "events x particles x numbers")


@given(EVENTS, st.data())
def test_any_selection_of_any_lists_is_read_as_python_sees_it(events, data):
    array = ak.enforce_type(ak.Array(events), "option[var * option[var * ?int64]]")
    if events:
        array = array[data.draw(st.lists(st.integers(0, len(events) - 1), min_size=1))]
    for own in (array, array[1:], array[:, 1:], ak.to_packed(array), array.tolist()):
        events = [event and [row or [None] for row in event] for event in ak.to_list(own)]
        lists, rows = read(own), [row for event in events for row in event or []]
        assert lists.sizes[0].tolist() == [len(event or []) for event in events]
        spoilt = [event is None or any(None in row for row in event) for event in events]
        found = lists.incomplete()
        assert (not any(spoilt)) if found is None else found.tolist() == spoilt
        for row, values in zip(rows, lists.floats(), strict=True):
            assert np.isnan(values).all() if None in row else values.tolist() == row


def test_every_kind_of_array_gives_the_same():
    values = np.arange(12.0).reshape(3, 2, 2)
    regular, objects = ak.Array(values), np.empty(3, object)
    objects[:] = list(values)
    tuples = ak.zip((regular[..., 0], regular[..., 1]))
    kinds = [values, np.asfortranarray(values), np.ma.array(values), objects, values.tolist()]
    kinds += [torch.tensor(values, requires_grad=True), list(torch.tensor(values)), list(regular)]
    kinds += [regular, ak.from_regular(regular, None), regular.layout, tuples, values.astype(">f4")]
    for array in kinds:
        lists = read(array)
        assert lists.sizes[0].tolist() == [2, 2, 2] and lists.incomplete() is None
        np.testing.assert_array_equal(lists.floats(), values.reshape(6, 2))


def test_booleans_may_stand_among_numbers():
    rows = [[True, 0.5], [2, False]]
    for array in (rows, np.array(rows, object), list(map(tuple, rows))):
        found = NestedLists.of(array, "x").shaped(0, 2, "x", "rows")
        assert found.floats().tolist() == [[1, 0.5], [2, 0]]


def test_empty_arrays_keep_their_columns():
    assert read([np.empty((0, 11))] * 2).values.shape == (0, 11)
    assert read(ak.unflatten(np.empty((0, 11)), [0, 0])).values.shape == (0, 11)


@pytest.mark.parametrize("array", [3.0, None, "text", [[["a"]]], [[[1], 2]], [[[1j]]], [[1.0]]])
def test_anything_else_is_refused(array):
    with pytest.raises(InputError, match="x must be"):
        read(array)
