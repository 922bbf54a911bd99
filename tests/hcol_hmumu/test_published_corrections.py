"""CMS's own corrections for 2018, on real Drell-Yan events."""

import awkward as ak
import correctionlib
import numpy as np
import pytest

import hcol
from hcol.columns import branches_of
from hcol.columns.layouts import BranchSettings, layout_of
from hcol.errors import InputError
from hcol_hmumu import HmumuProcessor
from hcol_hmumu.selection import good_muons, is_good_jet
from hcol_hmumu.selection_settings import SelectionSettings
from tests.columns.layouts.toy_layouts import coffea_events

WIDE = {"mass_window": (50, 200)}
JEC = "Summer19UL18_V5_MC_L1L2L3Res_AK4PFchs"
TRIGGER = "NUM_IsoMu24_DEN_CutBasedIdTight_and_PFIsoTight"


@pytest.fixture
def cms(data):
    def lookup(file, correction, **inputs):
        path = data / f"corrections/2018_UL_{file}.json.gz"
        return {"file": path, "correction": correction, "inputs": inputs}

    return lookup


@pytest.fixture
def events(data):
    return coffea_events(data / "nanoaod/nano_dy.root")


def evaluate(lookup, *arguments):
    found = correctionlib.CorrectionSet.from_file(str(lookup["file"]))
    return {**found, **found.compound}[lookup["correction"]].evaluate(*arguments)


def yields(data, **corrections):
    processor = HmumuProcessor(WIDE, {"jet_id": None}, corrections)
    mass = hcol.run(processor, data / "nanoaod/nano_dy.root").output["input"]["mass"]
    return {name: mass[name, sum].value for name in mass.axes["variation"]}


def test_b_tag_shapes_cover_central_jets_and_vary_some_flavours(data, cms):
    inputs = {"flavor": "hadronFlavour", "abseta": "abs_eta", "discriminant": "Jet_btagDeepFlavB"}
    factor = cms("btagging", "deepJet_shape", systematic="central", pt="pt", **inputs)
    factor |= {"per": "jet", "up": {"systematic": "up_hf"}, "down": {"systematic": "down_hf"}}
    with pytest.raises(InputError, match=r"does not cover these events.*`where`"):
        yields(data, scale_factors={"hf": factor})
    factor["where"] = {"abs_eta": [0, 2.5]}
    found = yields(data, scale_factors={"hf": factor})
    assert [found["nominal"], found["hf_up"]] == pytest.approx([103_262.35, 103_473.76], abs=0.02)
    with pytest.raises(InputError, match="up_hff"):
        yields(data, scale_factors={"hf": factor | {"up": {"systematic": "up_hff"}}})


def test_tracking_factors_are_held_at_their_lowest_pt(data, cms):
    name, inputs = "NUM_TrackerMuons_DEN_genTracks", {"eta": "abs_eta", "scale_factors": "nominal"}
    factor = cms("muon_Z", name, pt="pt", **inputs) | {"per": "muon", "clip": {"pt": [40, None]}}
    found = yields(data, scale_factors={"tracking": factor})
    assert found["nominal"] == pytest.approx(105_229.08, abs=0.02)


def test_a_compound_jet_correction_takes_the_events_rho(data, cms, events):
    inputs = {"JetA": "area", "JetEta": "eta", "JetPt": "pt", "Rho": "fixedGridRhoFastjetAll"}
    jec = {"objects": "Jet", "lookup": cms("jet_jerc", JEC, **inputs)}
    with pytest.raises(InputError, match="from_raw"):
        next(hcol.Corrections({"momenta": {"jec": jec}}).variations(events))
    settings = {"momenta": {"jec": jec | {"from_raw": True}}}
    ((_, corrected),) = hcol.Corrections(settings).variations(events)

    jets, rho = events.Jet, events.fixedGridRhoFastjetAll * ak.ones_like(events.Jet.pt)
    raw = 1 - jets.rawFactor
    flat = [ak.flatten(each).to_numpy() for each in (jets.area, jets.eta, jets.pt * raw, rho)]
    scale = evaluate(jec["lookup"], *flat) * ak.flatten(raw)
    for field in ("pt", "mass"):
        expected = ak.flatten(jets[field]) * scale
        np.testing.assert_allclose(ak.flatten(corrected.Jet[field]), expected, rtol=1e-5)
    undone = corrected.Jet.pt * (1 - corrected.Jet.rawFactor)
    np.testing.assert_allclose(ak.flatten(undone), flat[2], rtol=1e-5)
    assert corrected.Jet.matched_gen.pt.tolist() == jets.matched_gen.pt.tolist()

    rows = HmumuProcessor(WIDE, corrections=settings).select(events)
    assert rows.jet1_pt.tolist() == HmumuProcessor(WIDE).select(corrected).jet1_pt.tolist()
    assert rows.jet1_pt.tolist() != HmumuProcessor(WIDE).select(events).jet1_pt.tolist()
    assert yields(data, **settings)["nominal"] == pytest.approx(ak.sum(rows.weight))


def test_a_single_muon_triggers_factor_counts_once(cms, events):
    factor = cms("muon_Z", TRIGGER, eta="abs_eta", pt="pt", scale_factors="nominal")
    factor |= {"per": "muon", "where": {"pt": [26, None]}}
    with pytest.raises(InputError, match="triggered once"):
        HmumuProcessor(corrections={"scale_factors": {"fired": factor}})
    settings = {"scale_factors": {"fired": factor | {"combine": "leading"}}}
    rows = HmumuProcessor(WIDE, corrections=settings).select(events)
    pt = (rows.muon1_pt_over_mass * rows.mass).to_numpy()
    expected = evaluate(factor, abs(rows.muon1_eta).to_numpy(), pt, "nominal")
    np.testing.assert_allclose(rows.weight / events.genWeight[rows["index"]], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("names", "count"),
    [({"jet_id": None}, 69), ({}, 69 - 3), ({"jet_id": None, "jet_pileup_id": "Jet_puId"}, 69 - 9)],
)
def test_jet_identification(events, names, count):
    branches, cuts = branches_of(events), SelectionSettings()
    read = layout_of(branches.names, branches.origin, BranchSettings(**names)).events(branches)

    def counted(event, cuts):
        muons = [event.Muon[index] for index in good_muons(event, cuts)]
        return sum(
            all(is_good_jet(jet, muon, muon, cuts) for muon in muons)
            and is_good_jet(jet, jet * -1, jet * -1, cuts)
            for jet in event.Jet
        )

    assert ak.sum(hcol.per_event(counted)(read, cuts)) == count


def test_scale_and_pdf_vectors(events):
    vectors = {
        "scale": {"branch": "LHEScaleWeight", "kind": "scale"},
        "pdf": {"branch": "LHEPdfWeight", "kind": "hessian", "members": 30},
    }
    rows = HmumuProcessor(WIDE, corrections={"weight_vectors": vectors}).select(events)
    kept = events[rows["index"]]
    for name, position in {"muR_up": 7, "muR_down": 1, "muF_up": 5, "muF_down": 3}.items():
        expected = kept.genWeight * kept.LHEScaleWeight[:, position]
        np.testing.assert_allclose(rows[f"weight_scale_{name}"], expected, rtol=1e-6)
    totals = np.sum(kept.genWeight.to_numpy()[:, None] * ak.to_numpy(kept.LHEPdfWeight), axis=0)
    found = [ak.sum(rows[f"weight_pdf_{n}_up"] - rows.weight) for n in range(1, 31)]
    expected = np.linalg.norm(totals[1:31] - totals[0])
    assert np.linalg.norm(found) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(InputError, match=r"33 entries.*LHA IDs 91400"):
        wrong = {"pdf": vectors["pdf"] | {"members": 100}}
        HmumuProcessor(WIDE, corrections={"weight_vectors": wrong}).select(events)
