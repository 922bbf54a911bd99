from collections import Counter
from functools import reduce
from itertools import permutations

import hist
import numpy as np
import pytest
from coffea import processor
from hypothesis import given, strategies as st

from hcol.engine.merging import Subtotal, Tally, add_into, merge
from hcol.errors import InputError


def total(outputs):
    return reduce(add_into, outputs, None)


def categories(weights):
    axes = hist.axis.StrCategory([], growth=True), hist.axis.Regular(2, 0, 1)
    histogram = hist.Hist(*axes, storage="weight")
    for name, weight in weights.items():
        histogram.fill([name], [0.7], weight=weight)
    return histogram


@pytest.mark.parametrize("order", [*permutations([{"a": 1, "b": 2}, {}, {"b": 3, "c": 4}])])
def test_categories_add_by_name_in_any_order(order):
    added = total(map(categories, order))
    assert {name: added[name, 1].value for name in added.axes[0]} == {"a": 1, "b": 5, "c": 4}
    assert total(order) == {"a": 1, "b": 5, "c": 4}


def test_counters_keep_negative_sums():
    for order in permutations([Counter(a=-3.0), Counter(a=1.0), Counter(a=5.0)]):
        assert total(order) == {"a": 3.0}


def test_one_object_under_two_keys_is_not_added_twice():
    shared = {"array": np.ones(1, int), "list": [1]}
    added = total([{"a": shared, "b": shared}, {"a": {"array": np.array([0.5]), "list": [2]}}])
    assert added == {"a": {"array": [1.5], "list": [1, 2]}, "b": {"array": [1], "list": [1]}}
    assert shared == {"array": [1], "list": [1]}


def test_what_cannot_add_is_named():
    with pytest.raises(InputError, match=r"output\['a'\]\['h'\] of two chunks"):
        total({"a": {"h": hist.Hist.new.Reg(bins, 0, 1).Double()}} for bins in (2, 3))


def tallied(outputs):
    """As three workers and a client would add them."""
    tallies = [Tally() for _ in range(3)]
    for index, output in enumerate(outputs):
        tallies[3 * index // len(outputs)].append(Subtotal({"key": output}, index, 1, 1))
    return merge(*tallies).output["key"]


def test_a_sum_that_grows_is_not_copied_for_each_chunk():
    class Rows:
        copied = 0

        def __init__(self, rows):
            self.rows = rows

        def __add__(self, other):
            Rows.copied += len(self.rows) + len(other.rows)
            return Rows(self.rows + other.rows)

    assert tallied([Rows([index]) for index in range(3000)]).rows == list(range(3000))
    assert Rows.copied < 20 * 3000


def test_columns_are_joined_once_and_in_order(monkeypatch):
    joins, join = [], np.concatenate
    monkeypatch.setattr(np, "concatenate", lambda *a, **k: joins.append(1) or join(*a, **k))
    columns = [processor.column_accumulator(np.full(index % 3, index)) for index in range(99)]
    assert tallied(columns).value.tolist() == [i for i in range(99) for _ in range(i % 3)]
    assert len(joins) == 1
    with pytest.raises(InputError, match=r"output\['key'\] of two chunks"):
        tallied([*columns, processor.column_accumulator(np.ones((1, 2)))])


def test_growing_categories_and_tuples_keep_their_order():
    names = [f"sample {index % 70}" for index in range(200)]
    added = tallied([categories({name: 1}) for name in names])
    assert added == total(categories({name: 1}) for name in names)
    assert tallied([(name,) for name in names]) == tuple(names)


@given(st.lists(st.lists(st.sampled_from([True, True, False]), min_size=1, max_size=4)), st.data())
def test_any_grouping_counts_whole_files_in_order(files, data):
    tallies = []
    for number, chunks in enumerate(files):
        for index, is_read in enumerate(chunks):
            tallies.append(Tally(failures={} if is_read else {number: "damaged"}))
            tallies[-1].append(
                Subtotal([(number, index)] if is_read else None, number, 1, len(chunks))
            )
    while len(tallies) > 1:
        at = data.draw(st.integers(0, len(tallies) - 2))
        group = slice(at, at + data.draw(st.integers(2, 4)))
        assert merge(*tallies[group]) == merge(*tallies[group])
        tallies[group] = [merge(*tallies[group])]
    whole = [(n, i) for n, chunks in enumerate(files) if all(chunks) for i in range(len(chunks))]
    assert (merge(*tallies).output or []) == whole
