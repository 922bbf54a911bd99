"""The processor under coffea's own `Runner` gives what it gives under `hcol.run`."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import uproot
from coffea import processor as coffea
from coffea.nanoevents import BaseSchema, NanoAODSchema, PFNanoAODSchema
from distributed import Client

import hcol
from bench.peers.toy_events import toy_events
from hcol_hmumu import HmumuProcessor

pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")
SHIFT = {"shifts": {"jes": {"objects": "jet", "size": 0.03}}}


@pytest.fixture(scope="module")
def fileset(tmp_path_factory):
    events = toy_events(300, constituents=3)
    events["HLT_IsoMu24"] = events.event % 3 > 0
    branches = {name: events[name] for name in events.fields}
    path = tmp_path_factory.mktemp("events") / "toys.root"
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: array.type.content for name, array in branches.items()})
        file["Events"].extend(branches)
    return {"toys": {"files": {str(path): "Events"}}}


@pytest.fixture
def executor(request):
    if request.param == "iterative":
        yield coffea.IterativeExecutor(status=False)
    elif request.param == "futures":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield coffea.FuturesExecutor(pool=pool, status=False)
    else:
        with Client(processes=False, threads_per_worker=2, dashboard_address=None) as client:
            yield coffea.DaskExecutor(client=client, status=False)


def assert_same_histograms(found, expected):
    assert found.axes == expected.axes and expected.sum().value > 0
    np.testing.assert_allclose(found.values(), expected.values(), atol=1e-9)


@pytest.mark.parametrize(
    ("executor", "schema"),
    [("iterative", PFNanoAODSchema), ("futures", BaseSchema), ("dask", NanoAODSchema)],
    indirect=["executor"],
)
def test_each_executor(fileset, executor, schema):
    processor = HmumuProcessor(corrections=SHIFT, features="J")
    found = coffea.Runner(executor, schema=schema, chunksize=100)(fileset, processor)["toys"]
    expected = hcol.run(processor, fileset).output["toys"]
    assert list(found["cutflow"]) == list(expected["cutflow"])
    for cut, step in expected["cutflow"].items():
        assert found["cutflow"][cut] == pytest.approx(step)
    assert_same_histograms(found["mass"], expected["mass"])


class OnlyTriggered(coffea.ProcessorABC):
    def process(self, events):
        return HmumuProcessor().process(events[events.HLT.IsoMu24])

    def postprocess(self, accumulator):
        return accumulator


def test_masked_events_inside_another_processor(fileset):
    runner = coffea.Runner(coffea.IterativeExecutor(status=False), schema=NanoAODSchema)
    own = hcol.run(HmumuProcessor(corrections={"triggers": "HLT_IsoMu24"}), fileset).output["toys"]
    for output in (runner(fileset, OnlyTriggered()), hcol.run(OnlyTriggered(), fileset).output):
        assert output["toys"]["cutflow"]["all"] == pytest.approx(own["cutflow"]["trigger"])
        assert_same_histograms(output["toys"]["mass"], own["mass"])
