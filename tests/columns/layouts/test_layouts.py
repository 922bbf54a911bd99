import awkward as ak
import numpy as np
import pytest

from hcol.columns.branches import Origin
from hcol.columns.io.sources import FileBranches, open_source
from hcol.columns.layouts.readers import layout_of
from hcol.columns.layouts.settings import BranchSettings, WorkingPoints
from hcol.columns.nanoevents import branches_of
from hcol.errors import InputError
from tests.columns.layouts.toy_layouts import JET, both_layouts, linked_constituents, nanoaod


def read(events, method, *arguments, names=None, working_points=None):
    branches = branches_of(events)
    layout = layout_of(
        branches.names,
        branches.origin,
        BranchSettings(**names or {}),
        WorkingPoints(**working_points or {}),
    )
    if method in ("Muon", "Jet"):
        return ak.flatten(layout.events(branches)[method])
    return getattr(layout, method)(branches, *arguments)


@pytest.fixture(scope="module")
def layouts():
    return both_layouts(30)


@pytest.mark.parametrize("layout", [0, 1], ids=["pfnano", "delphes"])
def test_constituents_of_any_choice_of_jets(layouts, layout):
    everything = ak.flatten(linked_constituents(layouts[0]))
    chosen = np.array([len(everything) - 1, 0, 17, 17, 40])
    (found, _), expected = read(layouts[layout], "constituents", chosen), everything[chosen]
    assert np.diff(found.offsets).tolist() == ak.num(expected).tolist()
    for name in ("pt", "eta", "phi"):
        assert getattr(found, name).tolist() == ak.flatten(expected[name]).tolist()
    assert found.charged.tolist() == ak.flatten(expected.charge != 0).tolist()


@pytest.mark.parametrize(
    ("file", "jets", "constituents"),
    [("delphes/pp_eflow.root", 60, 636), ("nanoaod/pfnano.root", 64, 1801)],
)
def test_real_files_have_all_their_constituents(data, file, jets, constituents):
    with open_source(str(data / file)) as source:
        branches = FileBranches(source, Origin("", file, source.file_id), 0, source.num_entries)
        layout = layout_of(branches.names, branches.origin)
        eta = branches.jagged(layout.branch_of("Jet", "eta")).values
        found, _ = layout.constituents(branches, np.arange(jets))
    assert layout.has_constituents and (len(eta), len(found.pt)) == (jets, constituents)
    centres = np.add.reduceat(found.pt * found.eta, found.offsets[:-1])
    centres /= np.add.reduceat(found.pt, found.offsets[:-1])
    np.testing.assert_allclose(centres, eta, atol=0.1)


@pytest.mark.parametrize("collection", ["Jet", "PFCands"])
@pytest.mark.parametrize("change", [np.s_[:, ::-1], np.s_[:, 1:]], ids=["reordered", "filtered"])
def test_pfnano_links_that_no_longer_fit_are_refused(layouts, collection, change):
    events = ak.with_field(layouts[0], layouts[0][collection][change], collection)
    with pytest.raises(InputError, match="do not link these jets"):
        read(events, "constituents", np.arange(ak.count(events.Jet.pt)))


def test_delphes_references_to_another_collection_are_refused(layouts):
    names = {"delphes": {"constituents": ["EFlowTrack"]}}
    with pytest.raises(InputError, match=r"branches\.delphes\.constituents"):
        read(layouts[1], "constituents", np.arange(20), names=names)


def test_delphes_b_tag_is_one_bit(layouts):
    tagged = read(layouts[0], "Jet").b_tagged
    assert any(tagged) and read(layouts[1], "Jet").b_tagged.tolist() == tagged.tolist()
    assert all(read(layouts[1], "Jet", names={"delphes": {"b_tag_bit": 1}}).b_tagged)


def test_working_points_and_placeholders():
    changes = [{}, {"pfRelIso04_all": -999}, {"pfRelIso04_all": 0.25}, {"mediumId": False}]
    events = nanoaod({"Muon": changes})
    assert read(events, "Muon").identified.tolist() == [True, False, False, False]
    looser = read(events, "Muon", names={"muon_id": None}, working_points={"muon_isolation": 0.3})
    assert looser.identified.tolist() == [True, False, True, True]
    assert sum(read(events, "Muon", names={"muon_isolation": None}).identified) == 3
    with pytest.raises(InputError, match="Muon_mediumId is true or false"):
        read(events, "Muon", working_points={"muon_id": 2})


def test_a_branch_of_placeholders_is_refused_but_a_few_are_not():
    def jets(count, score, **more):
        return nanoaod({"Jet": [JET | {"btagDeepFlavB": score} | more] * count})

    for events in (jets(1, -3000), jets(50, -1)):
        with pytest.raises(InputError, match=r"Jet_btagDeepFlavB holds only .* branches\.b_tag"):
            read(events, "Jet")
    for events in (jets(3, -10), jets(50, -1, eta=4.0)):
        assert not any(read(events, "Jet").b_tagged)
    with pytest.raises(InputError, match=r"branches\.muon_isolation"):
        read(nanoaod({"Muon": [{"pfRelIso04_all": -999}] * 50}), "Muon")


def test_a_branch_of_other_objects_is_refused():
    with pytest.raises(InputError, match="Muon_pt and Jet_pt differ in length"):
        read(nanoaod({}), "Jet", names={"b_tag": "Muon_pt"})


def test_data_is_what_has_no_generator_weight():
    def layout(names, weight="genWeight", **metadata):
        return layout_of(
            names, Origin("set", "a.root", "", metadata), BranchSettings(weight=weight)
        )

    assert layout([]).is_data and layout([], is_data=True).is_data
    assert not layout(["genWeight"]).is_data and not layout(["w"], "w").is_data
    assert "misspelt" in layout(["genWeight"], "misspelt").columns()
    for names, claim in [([], False), (["genWeight"], True)]:
        with pytest.raises(InputError, match=r"a\.root: dataset 'set' has is_data"):
            layout(names, is_data=claim)
    with pytest.raises(InputError, match="not finite"):
        read(nanoaod({}, genWeight=np.array([np.nan])), "weights")


def test_delphes_events_of_two_files_have_different_identities(layouts):
    rows = np.arange(30)
    one, other = (
        read(ak.with_parameter(layouts[1], "metadata", {"fileuuid": name}), "identity", rows)
        for name in "ab"
    )
    assert one["event"].tolist() == other["event"].tolist() == rows.tolist()
    assert len({*one["event_hash"], *other["event_hash"]}) == 60
