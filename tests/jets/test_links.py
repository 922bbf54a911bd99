import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
import uproot

import hcol
from hcol.errors import InputError
from hcol.jets import constituents
from tests.columns.layouts.toy_layouts import both_layouts, coffea_events, linked_constituents

MOMENTUM = ["pt", "eta", "phi"]


@pytest.fixture(scope="module")
def toys():
    return both_layouts(30)


def test_both_layouts_give_what_plain_awkward_finds(toys, device):
    expected = linked_constituents(toys[0])[[*MOMENTUM, "charge"]].tolist()
    for events in toys:
        found = constituents(events, "Jet", device=device)
        assert ak.backend(found) == "cpu"
        assert found[[*MOMENTUM, "charge"]].tolist() == expected


@pytest.mark.gpu
def test_events_on_a_gpu_stay_there(toys):
    for events in toys:
        found = constituents(ak.to_backend(events, "cuda"), "Jet")
        assert ak.backend(found) == "cuda"
        assert ak.to_backend(found, "cpu").tolist() == constituents(events, "Jet").tolist()


def test_events_may_be_sliced_masked_and_reordered(toys):
    for events in toys:
        whole, some = constituents(events, "Jet"), np.arange(30) % 3 == 1
        for choice in (np.s_[4:9], np.s_[::-1], some, np.s_[:0], [3, 3, 1]):
            assert constituents(events[choice], "Jet").tolist() == whole[choice].tolist()
        assert constituents(events.mask[some], "Jet").tolist() == whole.mask[some].tolist()


def test_weights_scale_the_momenta_and_drop_what_has_none(toys, device):
    events = ak.copy(toys[0])
    events["PFCands", "weight"] = ak.values_astype(events.PFCands.id % 3 / 2, np.float32)
    plain = linked_constituents(events)
    found = constituents(events, "Jet", weights="weight", device=device)
    assert found.pt.tolist() == (plain.pt * plain.weight)[plain.weight > 0].tolist()
    assert found.id.tolist() == plain.id[plain.weight > 0].tolist()
    expected = hcol.jet_substructure(events.Jet, found)
    for weights in ("weight", plain.weight):
        shapes = hcol.jet_substructure(events.Jet, plain, weights=weights, device=device)
        assert ak.backend(shapes) == "cpu"
        assert ak.almost_equal(shapes, expected, rtol=1e-5)
    with pytest.raises(InputError, match="cannot be negative"):
        hcol.jet_substructure(events.Jet, plain, weights=-plain.weight, device=device)
    with pytest.raises(InputError, match="differ in length"):
        hcol.jet_substructure(events.Jet, plain, weights=plain.weight[:, :, 1:])
    with pytest.raises(InputError, match="one number for each constituent"):
        hcol.jet_substructure(events.Jet, plain, weights=events.PFCands.weight)


def test_delphes_says_where_each_constituent_is(toys):
    events, names = toys[1], ["EFlowPhoton", "EFlowNeutralHadron", "EFlowTrack"]
    found = ak.flatten(constituents(events, "Jet", candidates=names), axis=2)
    tracks = found[found.source == 2]
    assert events.EFlowTrack.PT[tracks.index].tolist() == tracks.pt.tolist()
    assert ak.count(tracks.pt) > 20


def test_bad_input_is_refused(toys):
    nano, delphes = toys
    for events, arguments, message in [
        (nano, {"jets": "FatJet"}, "no collection 'FatJet'"),
        (nano, {"jets": "Muon"}, "do not say what each Muon is made of"),
        (nano, {"jets": nano.Jet}, "are names"),
        (nano, {"weights": "puppi"}, "PFCands has no field 'puppi'"),
        (nano, {"device": "tpu"}, "unknown device"),
        (nano.Jet, {}, "one record for each event"),
        (ak.with_field(nano, nano.Jet[:, ::-1], "Jet"), {}, "filtered or reordered"),
        (ak.with_field(nano, nano.PFCands[:, 1:], "PFCands"), {}, "filtered or reordered"),
        (delphes, {"candidates": "EFlowTrack"}, "not in EFlowTrack"),
    ]:
        with pytest.raises(InputError, match=message):
            constituents(events, **{"jets": "Jet"} | arguments)


def test_branches_serve_as_collections(toys):
    nano = toys[0]
    names = ("Jet", "JetPFCands", "PFCands")
    branches = {
        f"{name}_{field}": nano[name][field] for name in names for field in nano[name].fields
    }
    assert constituents(ak.Array(branches), "Jet").tolist() == constituents(nano, "Jet").tolist()
    with pytest.raises(InputError, match="PFCands_pt and the rest of PFCands differ"):
        constituents(ak.Array(branches | {"PFCands_pt": nano.PFCands.pt[:, 1:]}), "Jet")


def total_pt(parts):
    return np.hypot(*(ak.sum(parts.pt * of(parts.phi), axis=-1) for of in (np.cos, np.sin)))


def test_cms_jets_are_the_sums_of_their_constituents(data):
    path, read = data / "nanoaod/pfnano.root", []
    events = coffea_events(path, "PFNanoAODSchema", access_log=read)
    found = constituents(events, "FatJet", weights="puppiWeight")
    raw = events.FatJet.pt * (1 - events.FatJet.rawFactor)
    np.testing.assert_allclose(ak.ravel(found.sum().pt), ak.ravel(raw), rtol=0.01)
    assert "PFCands_puppiWeight" in str(read)
    assert "PFCands_d0" not in str(read)
    assert constituents(events, "Jet").pdgId.tolist() == events.Jet.constituents.pf.pdgId.tolist()
    for name in ("GenJet", "GenJetAK8"):
        ratios = ak.ravel(total_pt(constituents(events, name)) / events[name].pt)
        assert np.median(ratios) == pytest.approx(1, abs=0.002)
    with uproot.open(path) as file:
        arrays = file["Events"].arrays(filter_name=["FatJet*", "PFCands_*"])
    assert constituents(arrays, weights="puppiWeight").pt.tolist() == found.pt.tolist()


def test_delphes_jets_are_the_sums_of_their_constituents(data):
    events = coffea_events(data / "delphes/cms_ggH_mumu.root", "DelphesSchema")
    found = constituents(events, "FatJet").sum()
    np.testing.assert_allclose(ak.ravel(found.pt), ak.ravel(events.FatJet.PT), rtol=1e-4)
    branches = coffea_events(data / "delphes/cms_ggH_mumu.root", "BaseSchema")
    assert constituents(branches).pt.tolist() == constituents(events).pt.tolist()
    with uproot.open(data / "delphes/pp_eflow.root") as file:
        members = ["*.fUniqueID", "*.PT", "*.ET", "*.Eta", "*.Phi", "*Jet.Constituents"]
        arrays = file["Delphes"].arrays(filter_name=members)
    found = total_pt(constituents(arrays, "GenJet"))
    np.testing.assert_allclose(ak.ravel(found), ak.ravel(arrays["GenJet.PT"]), rtol=1e-4)


def test_importing_hcol_is_enough():
    subprocess.run([sys.executable, "-c", "import hcol; hcol.jets.constituents"], check=True)
    assert not hasattr(hcol, "jetz")
