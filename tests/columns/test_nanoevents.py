import awkward as ak
import numpy as np
import pytest

from hcol.columns.nanoevents import branches_of
from hcol.errors import InputError
from tests.columns.layouts.toy_layouts import coffea_events, nanoaod

SELECTIONS = [np.s_[:], np.s_[5:30], np.s_[::-2], np.arange(40) % 3 == 0, np.array([7, 2, 7])]


def as_lists(branches, name):
    offsets, values = branches.jagged(name)
    assert offsets[0] == 0 and offsets[-1] == len(values) and offsets.dtype == np.int64
    return ak.unflatten(values, np.diff(offsets)).tolist()


@pytest.mark.parametrize(
    ("file", "schema", "lists"),
    [
        ("nanoaod/nano_dy.root", "NanoAODSchema", ["Muon_pfRelIso04_all", "Jet_pt", "PSWeight"]),
        ("nanoaod/nano_dy.root", "BaseSchema", ["Muon_pfRelIso04_all"]),
        ("delphes/cms_ggH_mumu.root", "DelphesSchema", ["EFlowPhoton.ET", "Event.Number"]),
        ("delphes/cms_ggH_mumu.root", "BaseSchema", ["EFlowPhoton.ET", "Event.Number"]),
    ],
)
def test_any_selection_of_events_gives_the_files_own_branches(data, file, schema, lists):
    import uproot

    events = coffea_events(data / file, schema, entry_stop=40)
    with uproot.open(data / file) as stored:
        tree = stored["Delphes" if "delphes" in file else "Events"]
        expected = {name: tree[name].array(entry_stop=40) for name in lists}
    for selection in SELECTIONS:
        branches = branches_of(events[selection])
        assert set(lists) <= set(branches.names)
        for name in lists:
            assert as_lists(branches, name) == expected[name][selection].tolist()


def test_replaced_fields_are_read_and_unused_branches_are_not(data):
    log = []
    events = coffea_events(data / "nanoaod/nano_dy.root", access_log=log)
    branches = branches_of(events[events.HLT.IsoMu24])
    assert branches.flat("HLT_IsoMu24").all()
    assert (branches.origin.dataset, branches.origin.path) == ("nano_dy", "nano_dy.root")
    assert {entry.branch for entry in log} == {"HLT_IsoMu24"}
    events["Muon", "pt"] = doubled = 2 * events.Muon.pt
    assert as_lists(branches_of(events), "Muon_pt") == doubled.tolist()


@pytest.mark.parametrize("field", ["pt", "PT"])
@pytest.mark.parametrize("mode", ["virtual", "eager"])
def test_either_name_of_a_delphes_member_can_be_replaced(data, field, mode):
    events = coffea_events(data / "delphes/cms_ggH_mumu.root", "DelphesSchema", entry_stop=5)
    if mode == "eager":
        events["Muon"] = ak.materialize(events.Muon[["PT", "pt"]])
    events["Muon", field] = doubled = 2 * events.Muon[field]
    if mode == "eager":
        with pytest.raises(InputError, match=r"Muon\.PT and Muon\.pt differ"):
            branches_of(events).jagged("Muon.PT")
    else:
        assert as_lists(branches_of(events), "Muon.PT") == doubled.tolist()


def test_entries_follow_a_mask_and_are_never_guessed():
    events = ak.with_parameter(nanoaod(*[{}] * 4), "metadata", {"entrystart": 10, "entrystop": 14})
    keep = np.array([False, True, False, True])
    for selected in (events[keep], events.mask[keep]):
        assert branches_of(selected).entries().tolist() == [11, 13]
        assert branches_of(selected).flat("event").tolist() == [1, 3]
    with pytest.raises(InputError, match="lost their entry numbers"):
        branches_of(events[1:]).entries()


def test_bad_input_is_named():
    branches = branches_of(ak.Array([{"x": 1.0, "y": [1.0]}, {"x": None, "y": [None]}]))
    for read, name, message in [
        (branches.flat, "x", "x has missing values"),
        (branches.jagged, "y", "y has missing values"),
        (branches.flat, "y", "y should hold plain numbers"),
        (branches.flat, "z", "no branch z"),
    ]:
        with pytest.raises(InputError, match=message):
            read(name)
    with pytest.raises(InputError, match="one record for each event"):
        branches_of({"x": [1.0]})
