import numpy as np
import pyarrow.parquet as pq
import pytest

import hcol
from hcol.columns.layouts.readers import layout_of
from hcol.columns.nanoevents import branches_of
from hcol.errors import InputError
from hcol_hmumu import HmumuProcessor
from hcol_hmumu.features import FEATURES
from tests.columns.layouts.toy_layouts import coffea_events, nanoaod

WIDE = {"mass_window": (50, 200)}
DRELL_YAN = [94.603, 87.968, 90.375, 89.102]
MASK = "corrections/Cert_294927-306462_13TeV_EOY2017ReReco_Collisions17_JSON.txt"


def run(path, **settings):
    return hcol.run(HmumuProcessor(WIDE, **settings), {"set": [str(path)]}).output["set"]


def skimmed(path, out, **options):
    hcol.skim(HmumuProcessor(WIDE), {"set": [str(path)]}, out, **options)
    return pq.read_table(sorted(out.glob("events/**/*.parquet"))).to_pydict()


@pytest.mark.parametrize(
    ("file", "masses"),
    [
        ("nano_dy.root", DRELL_YAN),
        ("nano_dimuon.root", [90.527, 90.105, 90.594, 89.184]),
        ("nano_dy_empty.root", []),
        ("missing_luminosityBlock.root", []),
    ],
)
def test_masses(data, file, masses):
    rows = HmumuProcessor(WIDE).select(coffea_events(data / "nanoaod" / file, "BaseSchema"))
    assert rows.mass.tolist() == pytest.approx(masses, abs=6e-4)
    assert file != "nano_dimuon.root" or rows.weight.tolist() == [1] * 4


def test_delphes_gives_the_same_j_features_from_the_file_and_from_coffea(data, tmp_path):
    path = data / "delphes/cms_ggH_mumu.root"
    rows = skimmed(path, tmp_path, chunk_size=70)
    expected = HmumuProcessor(WIDE).select(coffea_events(path, "DelphesSchema"))
    order = np.argsort(rows["event"])
    for name in ("event", "mass", "weight", *FEATURES["J"][2]):
        assert np.array(rows[name])[order].tolist() == expected[name].tolist(), name
    assert np.median(rows["mass"]) == pytest.approx(125, abs=1)
    girths = np.array(rows["jet1_girth"])
    assert ((girths > 0) == (np.array(rows["n_jets"]) > 0)).all() and girths.max() < 0.4


def test_a_veto_that_cannot_act_is_refused_until_another_tagger_is_picked(data):
    path = data / "nanoaod/nanoAOD_2015_CMS_Open_Data_ttbar.root"
    with pytest.raises(InputError, match=r"ttbar\.root: Jet_btagDeepFlavB .* branches\.b_tag"):
        run(path)
    with pytest.raises(InputError, match="Jet_btagDeepB holds only placeholders"):
        run(path, branches={"b_tag": "Jet_btagDeepB"})
    assert run(path, branches={"b_tag": "Jet_btagCSVV2"})["cutflow"]["all"]["events"] == 200


def test_narrow_integer_types_of_run_3(data):
    events = coffea_events(data / "nanoaod/nano_tt_v12.root")
    branches = branches_of(events)
    identified = layout_of(branches.names, branches.origin).events(branches).Electron.identified
    assert np.any(identified) and identified.tolist() == (events.Electron.cutBased >= 2).tolist()


def test_a_luminosity_mask_that_cannot_apply_is_refused(data):
    with pytest.raises(InputError, match="no run in common"):
        run(data / "nanoaod/nano_dimuon.root", corrections={"lumi_mask": data / MASK})
    processor = HmumuProcessor(corrections={"lumi_mask": data / MASK})
    with pytest.raises(InputError, match="no branch luminosityBlock"):
        processor.process(nanoaod({}, genWeight=None, run=[297050]))


def test_scale_factors_agree_with_correctionlib(data):
    import correctionlib

    path, name = data / "corrections/testSF2d.corr.json.gz", "scalefactors_Tight_Electron"
    factor = {"file": path, "correction": name, "inputs": {"axis0": "eta", "axis1": "pt"}}
    processor = HmumuProcessor(
        WIDE, corrections={"scale_factors": {"id": factor | {"per": "muon"}}}
    )
    events = coffea_events(data / "nanoaod/nano_dy.root")
    rows = processor.select(events)
    events = events[rows["index"]]
    factors = correctionlib.CorrectionSet.from_file(str(path))[name].evaluate(
        events.Muon.eta, events.Muon.pt
    )
    np.testing.assert_allclose(rows.weight, events.genWeight * np.prod(factors, axis=1), rtol=1e-6)
