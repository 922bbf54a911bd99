"""Events whose fields are made on demand, against coffea's own."""

import copy
import gc
import pickle
import weakref

import awkward as ak
import cloudpickle
import numba
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory

from hcol.columns import Origin
from hcol.columns.io.sources import FileBranches, open_source
from hcol.engine.awkward_internals import Blueprint
from hcol.engine.coffea_events import CoffeaEvents, _base_form
from tests.engine.toys import toy_branches, write_tree

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore:Found duplicate", "ignore:Skipping"
)


def ours(source, schema=NanoAODSchema):
    origin = Origin("a", source.path, source.file_id)
    return CoffeaEvents(schema)(FileBranches(source, origin, 0, source.num_entries))


def theirs(source, schema=NanoAODSchema):
    return NanoEventsFactory.from_root({source.path: source.tree}, schemaclass=schema).events()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    branches = toy_branches(40)
    for seed, name in enumerate(["Muon", "Jet"]):
        pt = toy_branches(40, seed)["Muon"].pt
        fields = {"pt": pt, "eta": np.sin(pt), "phi": np.cos(pt), "mass": pt / 9}
        fields |= {f"unused{n}": pt + n for n in range(5)}
        if name == "Muon":
            fields |= dict.fromkeys(["charge", "jetIdx"], ak.values_astype(pt % 3 - 1, np.int32))
        branches[name] = ak.zip(fields)
    branches |= {f"HLT_Path{n}": np.arange(40) % (n + 2) == 0 for n in range(20)}
    with open_source(write_tree(tmp_path_factory.mktemp("wide") / "a.root", branches)) as source:
        yield source


def replaced(events):
    events["Jet", "pt"] = events.Jet.pt * 2
    return events[::2].Muon.matched_jet


@numba.njit
def pt_sum(muons):
    total = 0.0
    for event in muons:
        for muon in event:
            total += muon.pt
    return total


USES = [
    lambda e: e.Muon[e.Muon.pt > 20][ak.num(e.Jet) > 1],
    lambda e: e[e.HLT.Path0][3:9].Jet[:, ::-1],
    lambda e: e[[5, -1, 5]].HLT,
    lambda e: e[30:10],
    lambda e: e[-7:][2].Jet,
    lambda e: e.mask[e.HLT.Path1].Muon,
    lambda e: e[["Muon", "run"]][1:],
    lambda e: e[e.HLT.Path0].Muon.matched_jet,
    lambda e: ak.combinations(e[5:].Muon, 2),
    lambda e: ak.concatenate([e.Muon, e.Jet], axis=1),
    lambda e: ak.concatenate([e[:3], e[e.HLT.Path3]]),
    lambda e: ak.firsts(e.Jet[ak.argsort(e.Jet.eta)]),
    lambda e: ak.pad_none(e.Jet, 2, clip=True)[:, 1],
    lambda e: ak.to_packed(e[e.HLT.Path2]),
    lambda e: ak.flatten(e.Muon[:, 1:]),
    lambda e: ak.with_name(ak.without_field(e.Jet, "unused0"), "PtEtaPhiMLorentzVector").px,
    lambda e: e.Muon.nearest(e.Jet),
    lambda e: e.Jet.sum(),
    lambda e: pickle.loads(cloudpickle.dumps(e[4:8].Jet)),
    lambda e: ak.Array(pickle.loads(pickle.dumps(ak.materialize(e.HLT).layout))),
    lambda e: copy.deepcopy(e)[2:].Muon.matched_jet,
    lambda e: ak.from_arrow(ak.to_arrow(e.Muon[2:])),
    lambda e: ak.Array([pt_sum(ak.materialize(e.Muon[3:])), e.ndim, *e.layout.minmax_depth]),
    lambda e: ak.Array([[*e.layout.branch_depth], [*e.Jet.layout.branch_depth]]),
    replaced,
]


@pytest.mark.parametrize("use", USES)
def test_events_do_all_that_coffeas_do(source, use):
    found, wanted = use(ours(source)), use(theirs(source))
    assert (type(found), found.fields) == (type(wanted), wanted.fields)
    assert found.tolist() == wanted.tolist()
    assert ak.array_equal(found, wanted, check_parameters=False)


def test_only_the_touched_fields_are_made_and_read(source, monkeypatch):
    made, child = [], Blueprint.child
    monkeypatch.setattr(Blueprint, "child", lambda *given: made.append(1) or child(*given))
    events = ours(source)
    chosen = events[events.HLT.Path0][1:]
    jets = chosen.Jet[chosen.Jet.pt > 20][:, :2]
    assert ak.sum(ak.flatten(jets).eta) != 0
    read = {entry.branch for entry in events.attrs["@events_factory"].access_log}
    assert (read, len(made)) == ({"HLT_Path0", "nJet", "Jet_pt", "Jet_eta"}, 5)


def test_a_chunks_columns_go_with_its_events_and_need_no_collector(source):
    gc.disable()
    try:
        events = ours(source)
        ak.sum(events[2:].Muon.matched_jet.pt)
        branches = weakref.ref(events.attrs["@events_factory"]._branches)
        del events
        assert branches() is None
    finally:
        gc.enable()


def assert_same_branches(source):
    given = []

    def schema(base):
        given.append(copy.deepcopy(base))
        return BaseSchema(base)

    theirs(source, schema)
    assert _base_form(source, is_podio=False) == given[0]


def test_branches_that_look_alike_get_the_forms_that_coffea_gives_them(tmp_path):
    lists = ak.Array([[1, 2], [], [3]])
    branches = {"event": np.arange(3), "text": ak.Array(["a", "b", "c"]), "μ " * 200: np.ones(3)}
    for copy_of in "ab":
        for dtype in ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]:
            branches[f"{copy_of}_{dtype}"] = np.ones(3, dtype)
            branches[f"{copy_of}s{dtype}"] = ak.values_astype(lists, dtype)
        for number, shape in enumerate([(3, 1), (3, 6), (3, 2, 3), (3, 3, 2)]):
            branches[f"{copy_of}{number}"] = np.ones(shape)
    with open_source(write_tree(tmp_path / "a.root", branches)) as source:
        assert source.specimens()
        assert_same_branches(source)


def test_an_rntuples_nested_fields_are_those_that_coffea_finds(tmp_path):
    nested = {"x": 1.5, "a": {"b": [{"c": 1, "d": [[2.0]]}], "e": (1, 2.0)}, "s": "text"}
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mkrntuple("Events", ak.Array([nested]))
    with open_source(str(tmp_path / "a.root")) as source:
        assert_same_branches(source)
        with uproot.open({source.path: "Events"}) as plain:
            assert source.directory["Events"].keys() == plain.keys()


@pytest.mark.parametrize(
    ("name", "schema"),
    [("nanoaod/nano_dy.root", NanoAODSchema), ("delphes/cepc_mumuH_bb.root", DelphesSchema)],
)
def test_real_files_have_coffeas_layout(data, name, schema):
    with open_source(str(data / name)) as source:
        assert_same_branches(source)
        found, wanted = ours(source, schema), theirs(source, schema)
        assert found.layout.form.contents == wanted.layout.form.contents
        assert not found.attrs["@events_factory"].access_log
        assert isinstance(found.attrs["@events_factory"].file_handle, uproot.ReadOnlyDirectory)
