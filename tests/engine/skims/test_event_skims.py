"""Skims by plain functions of events. coffea, reading the input and the parts, is the judge."""

import json
import warnings

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory

import hcol
from hcol.engine.normalisation import scale_factor
from hcol.engine.skims import open_skim
from hcol.errors import InputError
from tests.engine.toys import Leading, write_tree

both_formats = pytest.mark.parametrize("format", ["parquet", "root"])
pytestmark = pytest.mark.filterwarnings("ignore:Missing cross-reference")


def nano_branches(events, seed):
    rng = np.random.default_rng(seed)
    muons, jets = rng.poisson(1.5, events), rng.poisson(3, events)

    def objects(counts, **more):
        size = counts.sum()
        fields = {"pt": rng.exponential(30, size), "mass": rng.random(size)}
        fields |= {name: rng.uniform(-3, 3, size) for name in ("eta", "phi")}
        return ak.unflatten(ak.zip({n: v.astype("f4") for n, v in fields.items()} | more), counts)

    return {
        "run": np.full(events, 1, np.uint32),
        "luminosityBlock": np.full(events, seed, np.uint32),
        "event": 1000 * seed + np.arange(events, dtype=np.uint64),
        "genWeight": rng.normal(1, 1, events).astype("f4"),
        "HLT_IsoMu24": rng.random(events) < 0.5,
        "HLT_Ele32": rng.random(events) < 0.5,
        "Muon": objects(
            muons,
            charge=rng.choice([-1, 1], muons.sum()).astype("i4"),
            jetIdx=rng.integers(-1, np.repeat(jets, muons)).astype("i2"),
        ),
        "Jet": objects(jets, btag=rng.random(jets.sum()).astype("f4")),
    }


@pytest.fixture
def files(tmp_path):
    """Their `Runs` trees count more events than they hold."""
    sizes = {1: 120, 2: 0, 3: 70}
    return [
        write_tree(tmp_path / f"{seed}.root", nano_branches(size, seed), runs=(500.5 * seed, 400))
        for seed, size in sizes.items()
    ]


def by_coffea(path, schema=NanoAODSchema, tree="Events"):
    with warnings.catch_warnings(action="ignore"):
        if str(path).endswith(".parquet"):
            return NanoEventsFactory.from_parquet(str(path), schemaclass=schema).events()
        return NanoEventsFactory.from_root({str(path): tree}, schemaclass=schema).events()


def listed(paths, pick):
    return [row for path in paths for row in ak.to_list(pick(by_coffea(path)))]


def parts_of(out):
    return [out / path for path in open_skim(out).summary["tables"]["events"]["input"]]


def with_muons(events):
    return events[ak.any(events.Muon.pt > 25, axis=1)]


@both_formats
def test_coffea_and_hcol_reopen_the_selected_events(files, tmp_path, format):
    def picked(events):
        muons = events.Muon
        return ak.zip(
            [events.event, events.HLT.IsoMu24, muons.px, muons.matched_jet.btag], depth_limit=1
        )

    out = tmp_path / "out"
    result = hcol.skim(with_muons, files, out, format=format, chunk_size=50)
    wanted = listed(files, lambda events: picked(with_muons(events)))
    assert listed(parts_of(out), picked) == wanted
    again = hcol.run(lambda events: ak.to_list(picked(events)), open_skim(out).fileset())
    assert again.output == wanted
    assert result.output["input"]["cutflow"]["selected"] == {
        "events": len(wanted),
        "weight": pytest.approx(sum(listed(files, lambda e: with_muons(e).genWeight))),
    }


@both_formats
def test_links_follow_objects_that_are_dropped_and_sorted(files, tmp_path, format):
    def pruned(events):
        jets = events.Jet[events.Jet.pt > 15]
        events["Jet"] = jets[ak.argsort(jets.btag)]
        events["GoodMuon"] = events.Muon[events.Muon.pt > 10]
        events["Pair"] = ak.combinations(events.Muon, 2, fields=["a", "b"])
        return events

    def surviving(events):
        pt = events.Muon.matched_jet.pt
        return ak.fill_none(pt.mask[pt > 15], -1)

    hcol.skim(pruned, files, out := tmp_path / "out", format=format)
    after = listed(parts_of(out), lambda e: ak.fill_none(e.Muon.matched_jet.pt, -1))
    assert after == listed(files, surviving)
    assert listed(parts_of(out), lambda e: e.Pair.b_jetIdx) == listed(
        parts_of(out), lambda e: ak.combinations(e.Muon.jetIdx, 2)["1"]
    )
    assert listed(parts_of(out), lambda e: e.GoodMuon.jetIdx) == listed(
        parts_of(out), lambda e: e.Muon.jetIdx[e.Muon.pt > 10]
    )


def test_links_into_a_collection_built_anew_are_refused(files, tmp_path):
    def rebuilt(events):
        events["Jet"] = ak.zip({name: events.Jet[name] for name in ("pt", "eta", "phi", "mass")})
        return events

    with pytest.raises(Exception, match="Muon_jetIdx points into a collection that was built"):
        hcol.skim(rebuilt, files, tmp_path / "out")


@both_formats
def test_chosen_and_added_branches_are_written(files, tmp_path, format):
    def added(events):
        events["ht"] = ak.sum(events.Jet.pt, axis=1)
        events["leading"] = ak.firsts(events.Muon.pt)
        events["Jet", "twice"] = 2 * events.Jet.pt
        return events

    out = tmp_path / "out"
    hcol.skim(added, files, out, format=format, branches=["HLT_Iso*", "Jet_pt"])
    assert set(by_coffea(parts_of(out)[0], BaseSchema).fields) == {
        *("run", "luminosityBlock", "event", "genWeight", "HLT_IsoMu24", "ht", "leading"),
        *("nJet", "Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass", "Jet_twice"),
    }
    assert listed(parts_of(out), lambda e: e.Jet.twice) == listed(files, lambda e: 2 * e.Jet.pt)
    np.testing.assert_array_equal(
        listed(parts_of(out), lambda e: e.leading),
        listed(files, lambda e: ak.fill_none(ak.firsts(e.Muon.pt), np.nan)),
    )


@both_formats
@pytest.mark.parametrize(
    "function",
    [
        lambda e: e.mask[e.HLT_IsoMu24],
        lambda e: {"event": e.event[e.HLT_IsoMu24], "Jet_pt": e.Jet_pt[e.HLT_IsoMu24]},
    ],
)
def test_masks_and_dicts_of_plain_branches(files, tmp_path, format, function):
    hcol.skim(function, files, out := tmp_path / "out", format=format, schema=BaseSchema)
    after = ak.concatenate([by_coffea(p, BaseSchema)[["nJet", "Jet_pt"]] for p in parts_of(out)])
    assert after.Jet_pt.tolist() == listed(files, lambda e: e.Jet.pt[e.HLT.IsoMu24])
    assert ak.all(after.nJet == ak.num(after.Jet_pt))


@both_formats
def test_a_skim_of_a_skim_normalises_as_the_first(files, tmp_path, format):
    first, second, third = (tmp_path / name for name in "abc")
    hcol.skim(with_muons, files, first, format=format, chunk_size=50)
    hcol.skim(lambda e: e[:0], open_skim(first).fileset(), second, format=format, chunk_size=7)
    hcol.skim(Leading(), open_skim(second).fileset(), third)
    total = sum(listed(files, lambda events: events.genWeight))
    for out in (first, second, third):
        summary = open_skim(out).summary["datasets"]["input"]
        assert (summary["events_before_cuts"], summary["runs_event_count"]) == (190, 1200)
        for source, wanted in [("events", total), ("runs", 3003)]:
            factor = scale_factor(
                summary, name="s", cross_section_pb=1e-3, luminosity_fb=1, source=source
            )
            assert 1 / factor == pytest.approx(wanted, rel=1e-12)
    if format == "root":
        runs = uproot.concatenate(dict.fromkeys(map(str, parts_of(first)), "Runs"))
        assert (ak.sum(runs.genEventSumw), ak.sum(runs.genEventCount)) == (3003, 1200)


@both_formats
def test_a_quick_try_passes_on_no_sum_that_it_did_not_read(files, tmp_path, format):
    first, second = tmp_path / "a", tmp_path / "b"
    hcol.skim(with_muons, files, first, format=format, chunk_size=50, max_chunks=1)
    hcol.skim(with_muons, open_skim(first).fileset(), second)
    total = float(ak.sum(by_coffea(files[0]).genWeight[:50] * np.float64(1)))
    for out in (first, second):
        summary = open_skim(out).summary["datasets"]["input"]
        assert summary["sum_weights"] == pytest.approx(total)
        with pytest.raises(InputError, match="Runs tree"):
            scale_factor(summary, name="s", cross_section_pb=1, luminosity_fb=1, source="runs")


@both_formats
def test_half_of_a_part_has_no_sum_before_cuts(files, tmp_path, format):
    first, second = tmp_path / "a", tmp_path / "b"
    hcol.skim(with_muons, files, first, format=format)
    halves = {"input": {"files": {str(parts_of(first)[0]): {"steps": [[0, 5]]}}}}
    hcol.skim(with_muons, halves, second)
    summary = json.loads((second / "summary.json").read_text())
    assert summary["sum_weights"] is summary["datasets"]["input"]["sum_weights"] is None


def test_another_format_replaces_the_parts(files, tmp_path):
    for format in ("root", "parquet", "root"):
        hcol.skim(with_muons, files, out := tmp_path / "out", format=format, resume=True)
        assert {path.suffix for path in out.rglob("part-*.*")} - {".hcol"} == {f".{format}"}


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda e: len(e), {}, "must return events"),
        (lambda e: e.Muon, {}, "must return events"),
        (with_muons, {"branches": ["Muon_tp"]}, "`branches` names Muon_tp"),
        (with_muons, {"format": "hdf5"}, "'parquet' or 'root'"),
        (lambda e: {"q": ak.firsts(e.Muon.charge)}, {}, "q has missing values"),
        (lambda e: {"x_a": e.Muon.pt, "x_b": e.Jet.pt}, {}, "not as long as"),
        (lambda e: {"dr": e.Muon.metric_table(e.Jet)}, {"format": "root"}, "only numbers and"),
    ],
)
def test_what_cannot_be_written_is_named(files, tmp_path, function, options, message):
    with pytest.raises(InputError, match=message):
        hcol.skim(function, files, tmp_path / "out", **options)
    assert not (tmp_path / "out" / "summary.json").exists()


@pytest.mark.parametrize(
    ("name", "format"), [("nano_dy", "root"), ("nano_tt_v12", "parquet"), ("pfnano", "parquet")]
)
def test_every_branch_of_a_real_file_comes_back(data, tmp_path, format, name):
    file, out = data / "nanoaod" / f"{name}.root", tmp_path / "out"
    hcol.skim(lambda events: events[::2], file, out, format=format)
    before, after = by_coffea(file, BaseSchema), by_coffea(parts_of(out)[0], BaseSchema)
    halved = before[::2]
    # One of the files has a counter for each branch, where NanoAOD has one for each collection.
    counters = {f"n{name}" for branch in before.fields for name in (branch, branch.split("_")[0])}
    assert set(after.fields) - counters == set(before.fields) - counters
    # coffea's schema puts zeros in the place of a few, such as Photon_mass.
    for branch in set(before.fields) - counters - set(NanoAODSchema.full_like_items):
        same = ak.array_equal(after[branch], halved[branch], equal_nan=True, check_parameters=False)
        assert same, branch
    before, after = by_coffea(file)[::2], by_coffea(parts_of(out)[0])
    assert after.Jet.matched_gen.pt.tolist() == before.Jet.matched_gen.pt.tolist()


@both_formats
def test_delphes_events_are_skimmed(data, tmp_path, format):
    file, out = data / "delphes" / "cms_ggH_mumu.root", tmp_path / "out"
    options = {"schema": DelphesSchema, "format": format, "branches": ["Muon_PT", "Event_Weight"]}
    hcol.skim(lambda events: events[ak.num(events.Muon) > 1], file, out, **options)
    before = by_coffea(file, DelphesSchema, "Delphes")
    after = by_coffea(parts_of(out)[0], BaseSchema)
    assert after.Muon_PT.tolist() == before.Muon.PT[ak.num(before.Muon) > 1].tolist()
    total = open_skim(out).summary["sum_weights"]
    assert total == pytest.approx(ak.sum(before.Event.Weight), rel=1e-5)
