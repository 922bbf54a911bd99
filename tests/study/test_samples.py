"""A third study, on `hcol.study` alone: given files, the plain `Sample`, and no generator."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from hcol.errors import InputError
from hcol.study import Execution, SampleSettings, Stage, Study
from hcol.study.running import run_study
from tests.engine.toys import toy_branches, toy_file

SOURCE = """
import numpy as np
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.study import SkimmedSamples, common_results

class TwoMuons(ColumnProcessor):
    def columns(self, available, origin):
        return ["Muon_pt"]

    def process_branches(self, branches, *, keep_rows=False):
        kept = np.diff(branches.jagged("Muon_pt").offsets) >= 2
        weight = branches.flat("genWeight") if "genWeight" in branches.names else kept * 1.0
        cutflow = {"two": {"events": kept.sum(), "weight": weight[kept].sum()}}
        summary = {"sum_weights": weight.sum(), "cutflow": cutflow}
        return Processed(summary, {"events": {"weight": weight[kept]}})

def processor(settings, device):
    return TwoMuons()

def report(context):
    per_fb = SkimmedSamples(context.out).read("signal", [])["weight"].sum()
    context.save("results.json", {"per_fb": per_fb, **common_results(context)})
"""


class Blinded(SampleSettings):
    blinded: bool = True


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(**samples):
        stages = (
            Stage("skim", "hcol.study:skim_samples", ("samples",)),
            Stage("report", "third:report", ("samples", "luminosity_fb", "blinded"), ("skim",)),
        )
        study = Study(Blinded, run.source, stages, processor="third:processor")
        settings = Blinded(study="third", samples=samples, luminosity_fb=10)
        quiet = SimpleNamespace(start=lambda stage: lambda *_: None, finish=lambda *_, **__: None)
        run_study(study, settings, tmp_path / "out", Execution(), quiet)
        return json.loads((tmp_path / "out/results.json").read_text())

    run.source = tmp_path / "third.py"
    run.source.write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield run
    sys.modules.pop("third", None)


def test_given_samples_become_yields_and_data_stay_blinded(run, tmp_path):
    samples = {
        "H": {"role": "signal", "files": toy_file(tmp_path, 1), "cross_section_pb": 2.0},
        "run": {"role": "data", "files": toy_file(tmp_path, 2, data=True)},
    }
    branches = toy_branches(200, 1)
    weights, muons = branches["genWeight"], np.array(list(map(len, branches["Muon"].tolist())))
    for least in (2, 3):
        run.source.write_text(SOURCE.replace(">= 2", f">= {least}{' ' * least}"))
        sys.modules.pop("third", None)
        results, per_fb = run(**samples), 2000 * weights[muons >= least].sum() / weights.sum()
        assert results["per_fb"] == pytest.approx(per_fb)
        assert results["samples"]["H"]["cutflow"]["two"]["yield"] == pytest.approx(10 * per_fb)
    assert results["samples"]["run"]["events_selected"] is None
    assert results["inputs"]["run"]["events_read"] is None


def test_a_sample_that_no_stage_generates_is_named(run):
    with pytest.raises(InputError, match=r"samples\.H has no `files`, and no earlier stage"):
        run(H={"generator": {"pythia": ["HiggsSM:gg2H = on"]}})
