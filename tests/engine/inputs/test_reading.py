"""Real files, through `hcol.skim` and the H → μμ selection."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

import hcol
from hcol.engine.normalisation import scale_factor
from hcol.engine.skims import open_skim
from hcol.errors import InputError
from hcol_hmumu import HmumuProcessor
from tests.engine.toys import write_tree

DRELL_YAN_MASSES = [94.603, 87.968, 90.375, 89.102]
MASK = "corrections/Cert_294927-306462_13TeV_EOY2017ReReco_Collisions17_JSON.txt"


def processor(corrections=None, **selection):
    return HmumuProcessor({"mass_window": (50, 200), **selection}, corrections=corrections)


def rows(out):
    return pq.read_table(open_skim(out).fileset()["input"]).to_pydict()


@pytest.mark.parametrize("chunk_size", [1, 13, 40])
@pytest.mark.parametrize("name", ["nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"])
def test_every_format_and_chunk_size_gives_the_same_masses(data, tmp_path, name, chunk_size):
    hcol.skim(processor(), data / "nanoaod" / name, tmp_path, chunk_size=chunk_size)
    np.testing.assert_allclose(rows(tmp_path)["mass"], DRELL_YAN_MASSES, atol=1e-3)
    summary = open_skim(tmp_path).summary
    assert (summary["events_read"], summary["events_selected"]) == (40, 4)
    assert summary["sum_weights"] == pytest.approx(578_762.44, abs=0.05)


def test_data_weigh_one_and_a_new_cut_is_not_served_the_old_result(data, tmp_path):
    path = data / "nanoaod/nano_dimuon.root"
    hcol.skim(processor(muon_pt=20), path, tmp_path)
    np.testing.assert_allclose(rows(tmp_path)["mass"], [90.527, 90.105, 90.594, 89.184], atol=1e-3)
    assert rows(tmp_path)["weight"] == [1, 1, 1, 1]
    hcol.skim(processor(muon_pt=45), path, tmp_path)
    assert open_skim(tmp_path).summary["events_selected"] == 0
    assert pq.read_table(tmp_path / "events").num_rows == 0


def test_an_empty_file_gives_no_events_and_no_error(data, tmp_path):
    result = hcol.skim(processor(), data / "nanoaod/nano_dy_empty.root", tmp_path)
    assert result.account.events_read == result.output["input"]["mass"].sum().value == 0
    assert rows(tmp_path)["mass"] == []


def test_every_fault_is_named_at_once_before_any_work(data, tmp_path):
    nano = data / "nanoaod"
    copy = shutil.copy(nano / "nano_dy.root", tmp_path / "copy.root")
    untagged = nano / "nanoAOD_2015_CMS_Open_Data_ttbar.root"
    files = [nano / "nano_dy.root", nano / "scouting_nano.root", untagged, copy, "absent.root"]
    with pytest.raises(InputError, match="4 problems") as refusal:
        hcol.skim(processor(), files, tmp_path / "out", progress=lambda *_: pytest.fail("work"))
    _, repeated, scouting, tagger, absent = str(refusal.value).splitlines()
    assert "nano_dy.root and" in repeated and "copy.root" in repeated
    assert "scouting_nano.root" in scouting and "Muon_pt" in scouting and "Muon_eta" in scouting
    assert "2015" in tagger and "btagDeepFlavB" in tagger and "branches." in tagger
    assert "absent.root" in absent
    assert not [path for path in (tmp_path / "out").rglob("[!.]*") if path.is_file()]


def test_a_trigger_that_one_file_lacks_is_named_even_when_skipping(data):
    files = [data / "nanoaod/nano_dy.root", data / "nanoaod/nano_tt_v12.root"]
    triggered = processor({"triggers": ["HLT_Mu17"]})
    with pytest.raises(InputError, match=r"nano_tt_v12\.root.*HLT_Mu17") as refusal:
        hcol.run(triggered, files, skip_bad_files=True, progress=lambda *_: pytest.fail("work"))
    assert "nano_dy" not in str(refusal.value)


def test_luminosity_masks_that_cannot_apply_are_refused(data, tmp_path):
    masked = processor({"lumi_mask": data / MASK})
    blockless = data / "nanoaod/missing_luminosityBlock.root"
    assert hcol.run(processor(), blockless).account.events_read == 2
    with uproot.open({blockless: "Events"}) as tree:
        arrays = tree.arrays(
            filter_name=["run", "event", "Muon_*", "Electron_*", "Jet_*", "MET_*"], how="zip"
        )
    branches = {name: arrays[name] for name in arrays.fields}
    with pytest.raises(InputError, match="luminosityBlock"):
        hcol.run(masked, write_tree(tmp_path / "data.root", branches))
    with pytest.raises(InputError, match="no run in common"):
        hcol.run(masked, data / "nanoaod/nano_dimuon.root")


def test_delphes_files_give_substructure(data, tmp_path):
    hcol.skim(HmumuProcessor(features="J"), data / "delphes/cms_ggH_mumu.root", tmp_path / "whole")
    hcol.skim(HmumuProcessor(features="J"), data / "delphes/cms_*.root", tmp_path, chunk_size=170)
    assert len(rows(tmp_path)["mass"]) > 100
    assert rows(tmp_path) == rows(tmp_path / "whole")


def test_a_fragment_is_not_normalised_until_the_user_says_how(data, tmp_path):
    hcol.skim(processor(), {"dy": [data / "nanoaod/nano_dy.root"]}, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())["datasets"]["dy"]
    rate = {"name": "dy", "cross_section_pb": 1.0, "luminosity_fb": 1.0}
    with pytest.raises(InputError, match=r"40 events.*850,098.*samples\.dy\.sum_weights"):
        scale_factor(summary, **rate, source="auto")
    assert 1e3 / scale_factor(summary, **rate, source="events") == pytest.approx(578_762.44)
    assert 1e3 / scale_factor(summary, **rate, source="runs") == pytest.approx(1.5167e10, rel=1e-4)
