"""The processor on a GPU, against plain awkward on the CPU."""

import numpy as np
import pytest

pytest.importorskip("coffea")

import awkward as ak

import hcol
from bench.peers import awkward_selection, awkward_substructure
from hcol.columns.nanoevents import branches_of
from hcol_hmumu import HmumuProcessor
from tests.columns.layouts.toy_layouts import JET, both_layouts, linked_constituents, nanoaod

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def layouts():
    return both_layouts(40)


@pytest.fixture
def cuda_backend():
    if getattr(pytest.importorskip("cupy"), "simulated", False):
        pytest.skip("awkward's CUDA back end cannot be simulated")
    pytest.importorskip("cuda.compute", reason="awkward's CUDA kernels need cuda-cccl")


def assert_selected(rows, events):
    expected, _ = awkward_selection.select(events)
    index = expected.pop("index")
    for name, column in expected.items():
        np.testing.assert_allclose(rows[name], column, rtol=1e-5, atol=1e-5, err_msg=name)
    shapes = awkward_substructure.substructure(events.Jet, linked_constituents(events))[index]
    leading = ak.firsts(shapes[events.Jet.pt[index] == expected["jet1_pt"]])
    for name in shapes.fields:
        column = ak.fill_none(leading[name], 0)
        np.testing.assert_allclose(rows[f"jet1_{name}"], column, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("layout", [0, 1], ids=["pfnano", "delphes"])
def test_host_events_are_selected_on_the_gpu(layouts, layout):
    assert_selected(HmumuProcessor(device="cuda").select(layouts[layout]), layouts[0])


def test_triggers_shifts_and_weights():
    events = nanoaod(
        {"Jet": [JET | {"pt": 24.5}, JET | {"pt": 25.5, "eta": 2.0}]},
        {},
        {"Jet": [JET | {"phi": np.nan}]},
        fired=np.array([True, False, True]),
    )
    corrections = {
        "triggers": ["fired"],
        "weight_variations": {"rate": {"nominal": 2, "up": 3, "down": 1}},
        "shifts": {"scale": {"objects": "jet", "size": 0.03}},
    }
    processor = HmumuProcessor(corrections=corrections, device="cuda")
    tables = processor.process_branches(branches_of(events), keep_rows=True).tables
    assert [table["n_jets"].tolist() for table in tables.values()] == [[1], [2], [0]]
    assert tables["events"]["weight_rate_up"].tolist() == [3]
    assert len(processor.select(nanoaod({}, fired=[True]))) == 1


@pytest.mark.parametrize("layout", [0, 1], ids=["pfnano", "delphes"])
def test_events_on_the_cuda_backend_stay_there(cuda_backend, layouts, layout):
    rows = HmumuProcessor().select(ak.to_backend(layouts[layout], "cuda"))
    assert ak.backend(rows) == "cuda"
    assert_selected(ak.to_backend(rows, "cpu"), layouts[0])


def test_corrections_reach_events_on_the_cuda_backend(cuda_backend):
    events = nanoaod({"Jet": [JET | {"pt": 24.5}]}, {}, fired=np.array([True, False]))
    corrections = {
        "triggers": ["fired"],
        "weight_variations": {"rate": {"nominal": 2, "up": 3, "down": 1}},
        "shifts": {"scale": {"objects": "jet", "size": 0.03}},
    }
    branches = branches_of(ak.to_backend(events, "cuda"))
    tables = (
        HmumuProcessor(corrections=corrections).process_branches(branches, keep_rows=True).tables
    )
    assert [table["n_jets"].tolist() for table in tables.values()] == [[0], [1], [0]]
    assert tables["events"]["weight_rate_up"].tolist() == [3]


def test_substructure_on_the_cuda_backend_stays_there(cuda_backend, layouts):
    arrays = (layouts[0].Jet[["pt", "eta", "phi"]], ak.to_packed(linked_constituents(layouts[0])))
    result = hcol.jet_substructure(*(ak.to_backend(array, "cuda") for array in arrays))
    assert ak.backend(result) == "cuda"
    assert ak.almost_equal(ak.to_backend(result, "cpu"), hcol.jet_substructure(*arrays))
