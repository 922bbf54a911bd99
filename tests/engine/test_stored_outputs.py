import zlib
from collections import Counter, defaultdict

import awkward as ak
import hist
import msgpack
import numpy as np
import pytest
from coffea import processor
from hypothesis import given
from hypothesis import strategies as st

from hcol.engine.stored_outputs import load_output, save_output
from hcol.errors import InputError

KEYS = st.integers() | st.text() | st.tuples(st.integers(), st.text())
VALUES = st.recursive(
    KEYS | st.none() | st.booleans() | st.floats() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def restored(tmp_path_factory):
    path = tmp_path_factory.mktemp("outputs") / "output"
    return lambda value: save_output(path, value) or load_output(path)


@given(VALUES)
def test_plain_values_come_back_the_same(restored, value):
    assert repr(restored(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        {(1, 2)},
        np.float32(1.5),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.zeros((0, 3)),
        np.zeros(2, [("a", "f4"), ("b", "u1")]),
        Counter(a=-1.5),
        defaultdict(float, a=1.0),
        ak.Array([{"pt": [1.5]}, {"pt": []}])[::-1],
        processor.dict_accumulator(a=processor.value_accumulator(float, 2.0)),
        processor.defaultdict_accumulator(int, a=1),
        processor.column_accumulator(np.ones(2)),
        processor.set_accumulator({1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arrays_and_accumulators_keep_their_types(restored, value):
    assert (type(restored(value)), repr(restored(value))) == (type(value), repr(value))


@pytest.mark.parametrize("storage", ["double", "weight", "int64"])
def test_histograms_still_add_and_grow(restored, storage):
    histogram = hist.Hist(
        hist.axis.StrCategory([], growth=True, name="kind"),
        hist.axis.Regular(7, 0.3, 700, transform=hist.axis.transform.log, name="pt", label="pT"),
        storage=storage,
    ).fill(["a", "b", "a"], [1, 50, 1e4], weight=[2, 3, 4])
    back = restored(histogram)
    assert back == histogram and back.axes.label == histogram.axes.label
    assert (back.variances() is None) == (histogram.variances() is None)
    assert (back.fill(["c"], [1]) + histogram).values(flow=True).sum() == 19


@pytest.mark.parametrize(
    ("content", "complaint"), [([2, None], "version 2"), ([1, ["eval", "1"]], "unknown kind")]
)
def test_a_file_of_another_version_or_make_is_refused(tmp_path, content, complaint):
    (tmp_path / "output").write_bytes(b"hcol-output\n" + zlib.compress(msgpack.packb(content)))
    with pytest.raises(InputError, match=complaint):
        load_output(tmp_path / "output")
