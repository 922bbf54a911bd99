"""`fill_samples`, and the example that is built on it."""

import json

import hist
import numpy as np
import pytest
import uproot

from bench import adl_files
from bench.peers import ttbar_coffea
from bench.rows import ttbar
from hcol.engine.stored_outputs import load_output
from hcol.errors import InputError
from hcol.study import Execution, SampleSettings, Stage, Study, fill_samples
from hcol.study.running import run_study

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def met(events):
    histogram = hist.Hist.new.StrCat([], name="variation", growth=True).Reg(2, 0, 2).Weight()
    if events.metadata["is_data"]:
        return histogram.fill("nominal", events.MET.pt)
    histogram.fill("up", events.MET.pt, weight=2 * events.genWeight)
    return histogram.fill("nominal", events.MET.pt, weight=events.genWeight)


def fill(context):
    context.save("met.hcol", fill_samples(context, met))


def filled(folder, **samples):
    for name, sample in samples.items():
        branches = {"MET_pt": np.float32([0.5, 1.5, 1.5, 9]), "MET_phi": np.zeros(4)}
        branches |= dict.fromkeys(("run", "luminosityBlock", "event"), np.arange(4))
        branches |= {"genWeight": np.float32(sample.pop("weights"))} if "weights" in sample else {}
        sample["files"] = str(folder / f"{name}.root")
        with uproot.recreate(sample["files"]) as file:
            file.mktree("Events", {k: v.dtype for k, v in branches.items()}).extend(branches)
    stage = Stage("fill", f"{__name__}:fill", ("samples", "luminosity_fb"))
    settings = SampleSettings(study="mine", samples=samples, luminosity_fb=10)
    study = Study(SampleSettings, folder / "study.yaml", (stage,))
    run_study(study, settings, folder / "out", Execution(chunk_size=3), ttbar.QUIET)
    return load_output(folder / "out/met.hcol")


def test_samples_are_scaled_by_their_weights_before_any_cut(tmp_path):
    found = filled(
        tmp_path,
        data={"role": "data"},
        signal={"cross_section_pb": 0.002, "weights": [1, 3, -1, 2], "luminosity_fraction": 0.5},
    )
    assert found["data", "nominal", :].values().tolist() == [1, 2]
    assert found["signal", "nominal", :].values(flow=True) == pytest.approx([0, 2, 4, 4])
    assert found["signal", "up", :].variances() == pytest.approx([16, 160])
    assert not found["data", "up", :].values().any()


@pytest.mark.parametrize("sample", [{"cross_section_pb": 1}, {"role": "data", "weights": [1] * 4}])
def test_a_sample_in_the_wrong_role_is_refused(tmp_path, sample):
    with pytest.raises(InputError, match=r"generator weight|is_data"):
        filled(tmp_path, mine=dict(sample))


def test_the_example_gives_the_workspace_of_coffea_and_cabinetry(tmp_path):
    pytest.importorskip("cabinetry")
    samples = {}
    for seed, name in enumerate(["ttbar", "single_top"]):
        branches = adl_files.ttbar_branches(3000, seed)
        samples[name] = tmp_path / f"{name}.root", 800 / (1 + 3 * seed)
        with uproot.recreate(samples[name][0]) as file:
            types = {
                key: getattr(each, "dtype", None) or each.type.content
                for key, each in branches.items()
            }
            file.mktree("Events", types).extend(branches)
    expected = ttbar_coffea.workspace(samples, 3.4, 3000)
    ttbar.same_rates(ttbar.ours(samples, 3.4), expected, tolerance=1e-6)


def test_the_example_runs_on_open_data(data, tmp_path):
    path = data / "nanoaod/nanoAOD_2015_CMS_Open_Data_ttbar.root"
    study, settings = ttbar.the_study(
        samples={"ttbar": {"role": "signal", "files": str(path), "cross_section_pb": 832}},
        # Of its 200 events, none has four jets above the usual 30 GeV and passes the rest.
        cuts={"lepton_pt": 30, "jet_pt": 20, "tagger": "btagCSVV2", "b_tag": 0.8},
        bins=1,
    )
    run_study(study, settings, tmp_path, Execution(), ttbar.QUIET)
    assert json.loads((tmp_path / "results.json").read_text())["mu"] == pytest.approx(1, abs=0.01)
    with uproot.open({path: "Events"}) as tree:
        weights = tree["genWeight"].array(library="np").astype(float)
    selected = load_output(tmp_path / "masses.hcol")["one_b_tag"]["ttbar", "nominal", :]
    # Two events pass, and the one of negative weight is below the first bin.
    one = 832e3 * 3.4 * abs(weights[0]) / weights.sum()
    assert selected.values(flow=True) == pytest.approx([-one, one, 0])
