import zlib
from collections import Counter, defaultdict

import awkward as ak
import hist
import msgpack
import numpy as np
import pytest
from boost_histogram.serialization import to_uhi
from coffea import processor
from coffea.analysis_tools import WeightStatistics
from coffea.lumi_tools import LumiList
from coffea.nanoevents.methods import vector
from hypothesis import given, strategies as st

from hcol.engine.stored_histograms import build_histogram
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
        WeightStatistics(1.5, 2.5, 0.1, 0.9, 3),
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


def filled(storage, axis):
    rng = np.random.default_rng(1)
    histogram = hist.Hist(axis, storage=storage, label="Events")
    options = {"sample": rng.normal(size=40)} if "Mean" in type(storage).__name__ else {}
    if isinstance(storage, hist.storage.Weight | hist.storage.WeightedMean):
        options["weight"] = rng.normal(1, 1, 40)
    if isinstance(storage, hist.storage.MultiCell):
        options["weight"] = rng.normal(size=(40, 3))
    return histogram.fill(rng.exponential(3, 40), **options)


PLAIN = ("Int64", "AtomicInt64", "Double", "Unlimited", "Weight", "Mean", "WeightedMean")
STORAGES = [*(getattr(hist.storage, name)() for name in PLAIN), hist.storage.MultiCell(3)]
TRANSFORMS = [None, hist.axis.transform.log, hist.axis.transform.sqrt, hist.axis.transform.Pow(0.3)]


@pytest.mark.parametrize("storage", STORAGES, ids=repr)
def test_every_storage_comes_back_to_the_bit(restored, storage):
    histogram = filled(storage, hist.axis.Regular(30, 0, 9, name="x", underflow=False))
    back = restored(histogram)
    assert (back.storage_type, back.axes, vars(back)) == (
        type(storage),
        histogram.axes,
        vars(histogram),
    )
    assert back.view(flow=True).tobytes() == histogram.view(flow=True).tobytes()


@given(st.floats(1e-3, 1e3), st.floats(1e-2, 1e4), st.integers(1, 50), st.sampled_from(TRANSFORMS))
def test_an_axis_comes_back_equal(restored, lower, width, bins, transform):
    histogram = hist.Hist(hist.axis.Regular(bins, lower, lower + width, transform=transform))
    assert restored(histogram) + histogram == histogram


@pytest.mark.parametrize("storage", STORAGES[4:7], ids=repr)
def test_the_first_releases_histograms_open_with_their_variances(storage):
    histogram = filled(storage, hist.axis.Regular(4, 0, 4))
    back = build_histogram("Hist", to_uhi(histogram))
    np.testing.assert_allclose(back.variances(), histogram.variances())
    np.testing.assert_allclose(back.values(), histogram.values())


def test_records_keep_coffeas_methods_and_others_are_refused(restored):
    fields = {"pt": [3.0], "eta": [0.0], "phi": [0.0], "mass": [4.0]}
    momenta = ak.zip(fields, with_name="PtEtaPhiMLorentzVector", behavior=vector.behavior)
    momenta.attrs["unit"] = "GeV"
    assert restored(momenta).attrs == {"unit": "GeV"}
    assert restored(momenta).energy.tolist() == [5.0]
    own = {"Mine": type("Mine", (ak.Record,), {})}
    with pytest.raises(InputError, match=r"Mine would come back .* without its methods"):
        restored(ak.zip(fields, with_name="Mine", behavior=own))


def test_luminosity_sections_still_add(restored):
    sections = LumiList(np.uint32([7, 7]), np.uint32([1, 2]), delayed=False)
    assert (restored(sections) + sections).array.tolist() == [[7, 1], [7, 2]] * 2


@pytest.mark.parametrize(
    ("content", "complaint"), [([3, None], "version 3"), ([1, ["eval", "1"]], "unknown kind")]
)
def test_a_file_of_another_version_or_make_is_refused(tmp_path, content, complaint):
    (tmp_path / "output").write_bytes(b"hcol-output\n" + zlib.compress(msgpack.packb(content)))
    with pytest.raises(InputError, match=complaint):
        load_output(tmp_path / "output")
