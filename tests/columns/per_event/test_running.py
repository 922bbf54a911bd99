import os
import runpy
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import awkward as ak
import numpy as np
import pytest
from coffea.nanoevents import DelphesSchema, NanoEventsFactory

import hcol
from hcol.columns.event_columns import LayoutColumns
from hcol.kernels.cuda import launch
from hcol.kernels.events.lowering import gpu_kernel_of
from hcol.kernels.events.translation import FUNCTION, translate
from tests.columns.per_event.made_up import agrees, made_up_events
from tests.columns.per_event.test_language import top
from tests.kernels.driverless import launch_without_driver

pytestmark = pytest.mark.filterwarnings("ignore")
SCRIPT = """
import sys, cloudpickle, numpy as np, uproot, hcol
from coffea import processor
from coffea.nanoevents import BaseSchema
from hcol.kernels.events import lowering, running

CUT = 2
def passes(x):
    return x > CUT
@hcol.per_event
def hard(event):
    return passes(event.x)
class Count(processor.ProcessorABC):
    def process(self, events):
        return {"n": int(np.sum(hard(events)))}
    def postprocess(self, output):
        return output

with uproot.recreate("a.root") as file:
    file.mktree("Events", {"x": "f8"})
    for start in (0, 5):
        file["Events"].extend({"x": np.arange(5.0) + start})
files, translate, calls = {"a": ["a.root"]}, running.translate, []
running.translate = lambda *given: calls.append(1) or translate(*given)
runner = processor.Runner(processor.IterativeExecutor(status=False), schema=BaseSchema, chunksize=5)
assert runner(files, Count(), treename="Events")["n"] == 7
assert hcol.run(Count(), files, schema=BaseSchema, chunk_size=5).output["n"] == 7
assert len(calls) == 1
open("job", "wb").write(cloudpickle.dumps(Count()))
"""
WORKER = """
import pickle, awkward as ak
from hcol.kernels.events import lowering
assert pickle.load(open("job", "rb")).process(ak.Array({"x": [1.0, 3.0]})) == {"n": 1}
"""


def test_a_script_runs_under_both_runners_and_on_a_worker_without_its_file(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    (tmp_path / "script.py").unlink()
    stored = "assert not any(k.stats.cache_misses for k in lowering._kernels.values())"
    subprocess.run([sys.executable, "-c", WORKER + stored], cwd=tmp_path, check=True)


def test_whatever_is_read_from_outside_is_read_afresh(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "def helper(x): return x\ndef f(event): return helper(event.x) * cuts.scale[0]\n"
    )
    function = runpy.run_path(path)["f"]
    scope, events = function.__globals__, ak.Array({"x": [1.0]})
    compiled, scope["cuts"] = hcol.per_event(function), SimpleNamespace(scale=[2])
    path.write_text("def helper(x): return -x\ndef f(event): return 0\n")
    assert compiled(events)[0] == 2
    scope["cuts"].scale[0] = 3
    assert compiled(events)[0] == 3
    scope["helper"] = lambda x: x + 1
    assert compiled(events)[0] == 6


def test_annotations_and_methods(tmp_path):
    (path := tmp_path / "a.py").write_text(
        "from __future__ import annotations\n"
        "import hcol\n"
        "class Cuts:\n"
        "    @hcol.per_event\n"
        "    def passes(self, event):\n"
        "        def above(x: float) -> bool: return x > self.least\n"
        "        return above(event.x)\n"
    )
    cuts = runpy.run_path(path)["Cuts"]()
    for cuts.least, expected in [(0.5, True), (1.5, False)]:
        assert cuts.passes(ak.Array({"x": [1.0]}))[0] == expected


def real(name, tree, **options):
    if "HCOL_TEST_DATA" not in os.environ:
        pytest.skip("needs HCOL_TEST_DATA")
    path = Path(os.environ["HCOL_TEST_DATA"]) / name
    return NanoEventsFactory.from_root({str(path): tree}, **options).events()


def test_masked_events_are_read_only_where_they_are_used():
    events = real("nanoaod/nano_dy.root", "Events", access_log=(log := []))
    hcol.per_event(lambda e: sum((j.pt, j.eta)[0] for j in e.Jet))(events[np.arange(40) % 3 == 0])
    assert {each.branch for each in log} == {"nJet", "Jet_pt"}


def test_nanoaod_is_read_only_where_it_is_used():
    events = real("nanoaod/nano_dy.root", "Events", access_log=(log := []))
    hcol.per_event(lambda e: sum(j.pt for j in e.Jet if j.isTight) + e.MET.pt)(events[3:])
    assert {each.branch for each in log} == {"nJet", "Jet_pt", "Jet_jetId", "MET_pt"}

    @hcol.per_event
    def references(event):
        for p in event.GenPart:
            parent = None if p.parent is None else p.parent.pdgId
            yield {"id": parent, "prompt": p.hasFlags("isPrompt")}

    found = references(events)
    assert found.id.tolist() == events.GenPart.parent.pdgId.tolist()
    assert found.prompt.tolist() == events.GenPart.hasFlags("isPrompt").tolist()


def test_delphes():
    def pairs(event):
        for muon in event.Muon:
            yield muon.delta_r(event.Jet[0]) + muon.energy + event.MissingET.pt
        yield sum(event.Jet[1:], event.Jet[0]).mass

    events = real("delphes/cepc_mumuH_bb.root", "Delphes", schemaclass=DelphesSchema)
    agrees(pairs, events[:5], tolerance=1e-3)


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the `cuda` extra")
def test_the_kernel_compiles_for_a_gpu():
    events = made_up_events()
    column = LayoutColumns(events, "cpu").of(events.layout, "event")
    kernel = gpu_kernel_of(translate({FUNCTION: top, 0: column}, 0).listing)
    rows = np.arange(5)
    arguments = 5, (0, rows, rows, 5, 0, 0, 0), (np.int32(rows),)
    assert "sqrt.rn.f64" in launch_without_driver(partial(launch, kernel), *arguments)


def test_a_function_cannot_take_the_name_device():
    with pytest.raises(hcol.HcolError, match="another name"):
        hcol.per_event(lambda event, device: 0)
