import awkward as ak
import numpy as np
import pytest

import hcol
from bench.peers import awkward_selection, vector_selection
from bench.peers.toy_events import toy_events
from hcol.columns import branches_of
from hcol.errors import InputError, UnavailableError
from hcol.kernels.device import require_device
from hcol_hmumu import HmumuProcessor
from hcol_hmumu.features import FEATURES, SUBSTRUCTURE
from tests.columns.layouts.toy_layouts import (
    JET,
    MUON,
    PAIR,
    both_layouts,
    linked_constituents,
    nanoaod,
)


def last_cut_passed(event, **selection):
    cutflow = HmumuProcessor(selection).process(nanoaod(event))["events"]["cutflow"]
    return [cut for cut, step in cutflow.items() if step["events"]][-1]


@pytest.fixture(scope="module")
def toys():
    events = toy_events(3000)
    # Stored order must not matter.
    for name in ("Muon", "Jet"):
        events[name] = events[name][ak.argsort(events[name].phi)]
    return events


@pytest.mark.parametrize("peer", [vector_selection, awkward_selection])
def test_cutflow_and_features_agree_with_awkward_and_vector(toys, peer):
    expected, cutflow = peer.select(toys)
    rows, summary = HmumuProcessor().select(toys), HmumuProcessor().process(toys)["events"]
    assert set(FEATURES["S"][2]) < set(expected) and (rows.n_jets > 2).layout.data.any()
    for name, column in expected.items():
        np.testing.assert_allclose(rows[name], column, rtol=1e-5, atol=2e-6, err_msg=name)
    assert list(summary["cutflow"]) == [*cutflow, "finite_features"]
    for cut, step in cutflow.items():
        assert summary["cutflow"][cut] == pytest.approx(step)
    assert summary["sum_weights"] == pytest.approx(cutflow["all"]["weight"])
    binned = summary["mass"]["nominal", :]
    for found, weights in [(binned.values(), 1), (binned.variances(), 2)]:
        sums, _ = np.histogram(rows.mass, 800, (110, 150), weights=expected["weight"] ** weights)
        np.testing.assert_allclose(found, sums, atol=1e-9)


def test_rows_have_the_same_bits_in_any_chunk(toys):
    processor = HmumuProcessor()
    pieces = [processor.select(toys[start : start + 3]) for start in range(0, 300, 3)]
    whole = processor.select(toys[:300])
    for name in whole.fields[1:]:
        assert [value for piece in pieces for value in piece[name]] == whole[name].tolist(), name


FAR = (JET | {"pt": 100.0, "eta": 2.0}, JET | {"pt": 100.0, "eta": -2.0})


@pytest.mark.parametrize(
    ("event", "last"),
    [
        ({}, "finite_features"),
        ({"Muon": []}, "all"),
        ({"Muon": [*PAIR, MUON]}, "all"),
        ({"Muon": [*PAIR, {"pt": 20}, {"eta": -2.5}, {"mediumId": False}]}, "finite_features"),
        ({"Muon": [PAIR[0], PAIR[1] | {"charge": -1}]}, "two_muons"),
        ({"Electron": [{}]}, "opposite_charge"),
        ({"Electron": [{"pt": 20}, {"eta": 2.5}, {"cutBased": 1}]}, "finite_features"),
        ({"Jet": [{"btagDeepFlavB": 0.28}]}, "electron_veto"),
        ({"Jet": [{"btagDeepFlavB": 1, "eta": 2.5}]}, "finite_features"),
        ({"Jet": [{"btagDeepFlavB": 1, "pt": 25}]}, "finite_features"),
        ({"Jet": [{"btagDeepFlavB": 1, "eta": 0, "phi": -3.1}]}, "finite_features"),
        ({"Jet": FAR}, "b_veto"),
        ({"Jet": [*FAR, {"pt": 101, "eta": 1.9}]}, "finite_features"),
        ({"Jet": [jet | {"pt": 50} for jet in FAR]}, "finite_features"),
        ({"Muon": [PAIR[0], PAIR[1] | {"pt": 30}]}, "vbf_veto"),
        ({"Muon": [PAIR[0], PAIR[1] | {"phi": np.nan}]}, "mass_window"),
        ({"Jet": [{"phi": np.nan}]}, "mass_window"),
        ({"Jet": [{"pt": np.inf}]}, "mass_window"),
        # Equal rapidities leave the Zeppenfeld variable undefined.
        ({"Jet": [{}, {"phi": -1.5}]}, "mass_window"),
    ],
)
def test_each_cut(event, last):
    assert last_cut_passed(event) == last


def test_what_is_not_finite_is_counted_and_never_binned_or_kept():
    events = nanoaod({"Muon": [PAIR[0], PAIR[1] | {"phi": np.nan}]}, {"Jet": [{"phi": np.nan}]}, {})
    summary = HmumuProcessor().process(events)["events"]
    assert [summary["cutflow"][cut]["events"] for cut in ("mass_window", "finite_features")] == [
        3,
        1,
    ]
    assert summary["mass"].sum(flow=True).value == 1
    (row,) = HmumuProcessor().select(events).tolist()
    assert row["index"] == 2 and np.isfinite(list(row.values())).all()


def test_mass_of_two_hard_close_muons():
    muons = [{"pt": 500, "eta": 2.3}, {"pt": 400, "eta": 2.3, "phi": 0.001, "charge": 1}]
    rows = HmumuProcessor({"mass_window": (0, 1)}).select(nanoaod({"Muon": muons}))
    assert rows.mass.tolist() == pytest.approx([0.4952], abs=5e-5)


def test_collins_soper_angle_is_the_negative_muons_along_the_pairs_direction():
    def cos_theta(negative_eta, positive_eta):
        muons = [PAIR[0] | {"eta": negative_eta}, PAIR[1] | {"eta": positive_eta}]
        return HmumuProcessor().select(nanoaod({"Muon": muons})).cos_theta_cs[0]

    assert cos_theta(1.5, 0.5) == cos_theta(-1.5, -0.5) == pytest.approx(np.tanh(0.5), abs=0.01)
    assert cos_theta(0.5, 1.5) == pytest.approx(-np.tanh(0.5), abs=0.01)


def test_j_features_are_those_of_the_two_leading_jets_in_either_layout():
    events, delphes = both_layouts(200)
    rows, same = HmumuProcessor().select(events), HmumuProcessor().select(delphes)
    assert set(FEATURES["J"][2]) < set(rows.fields)
    for name in FEATURES["J"][2]:
        assert rows[name].tolist() == same[name].tolist(), name
    shapes = hcol.jet_substructure(events.Jet, linked_constituents(events))[rows["index"]]
    for jet in ("jet1", "jet2"):
        expected = ak.firsts(shapes[events.Jet.pt[rows["index"]] == rows[f"{jet}_pt"]])
        for name in SUBSTRUCTURE:
            column = ak.to_numpy(ak.fill_none(expected[name], 0)).astype(np.float32)
            assert column.any() and rows[f"{jet}_{name}"].tolist() == column.tolist()
    assert "jet1_girth" not in HmumuProcessor(features="S").select(events).fields


def test_constituents_can_be_weighted():
    events, _ = both_layouts(200)
    events["PFCands", "puppiWeight"] = ak.values_astype(events.PFCands.id % 3 / 2, np.float32)
    weighted = HmumuProcessor(branches={"candidate_weight": "PFCands_puppiWeight"}).select(events)
    candidates = events.PFCands
    events["PFCands", "pt"] = candidates.pt * candidates.puppiWeight
    events["PFCands", "charge"] = candidates.charge * (candidates.puppiWeight > 0)
    assert weighted.tolist() == HmumuProcessor().select(events).tolist()
    with pytest.raises(InputError, match="no branch PFCands_misspelt"):
        HmumuProcessor(branches={"candidate_weight": "PFCands_misspelt"}).select(events)


def test_jet_identification_applies_where_the_file_has_it_and_is_noted_where_not():
    events = nanoaod({"Jet": [JET, JET | {"eta": 2.0}, JET | {"eta": 3.0, "pt": 50.0}]})

    def jets(**branches):
        processor = HmumuProcessor(branches=branches)
        return processor.select(events).n_jets[0], "notes" in processor.process(events)["events"]

    assert jets() == (3, True) and jets(jet_id=None) == (3, False)
    with pytest.raises(InputError, match="no branch Jet_tight"):
        jets(jet_id="Jet_tight")
    events["Jet", "jetId"], events["Jet", "puId"] = [[0, 2, 6]], [[7, 0, 0]]
    assert jets() == (2, False) and jets(jet_id=None) == (3, False)
    assert jets(jet_pileup_id="Jet_puId") == (1, False)


def test_a_histogram_alone_has_the_events_that_a_skim_has(toys):
    toys = ak.with_field(toys, ak.where(toys.Jet.pt % 7 < 1, np.nan, toys.Jet.phi), ("Jet", "phi"))
    alone, kept = (
        HmumuProcessor().process_branches(branches_of(toys), keep_rows=keep).summary
        for keep in (False, True)
    )
    assert alone == kept
    assert alone["cutflow"]["finite_features"] != alone["cutflow"]["mass_window"]


def test_bad_requests_are_named():
    with pytest.raises(InputError, match=r"J features need jet constituents.*PFCands_pt"):
        HmumuProcessor(features="J").process(nanoaod({}))
    with pytest.raises(InputError, match="no branch Jet_btagPNetB"):
        HmumuProcessor(branches={"b_tag": "Jet_btagPNetB"}).process(nanoaod({}))
    for settings, message in [
        ({"features": "K"}, "unknown features"),
        ({"device": "gpu"}, "unknown device"),
        ({"selection": {"muon_pT": 3}}, "nearest valid key is 'muon_pt'"),
        ({"selection": {"mass_window": (150, 110)}}, "from low to high"),
        ({"selection": {"mass_bin_width": 1e-9}}, "over 1,000,000 bins"),
    ]:
        with pytest.raises(InputError, match=message):
            HmumuProcessor(**settings)


def test_cuda_never_falls_back_to_the_cpu():
    try:
        require_device("cuda")
    except UnavailableError:
        with pytest.raises(UnavailableError, match=r"(?i)cuda"):
            HmumuProcessor(device="cuda").process(nanoaod({}))
    else:
        pytest.skip("this machine has a GPU")
