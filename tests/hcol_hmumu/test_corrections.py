import gzip
import json
import pickle

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

import hcol
from hcol.columns.branches import Origin
from hcol.columns.corrections import lookups
from hcol.columns.corrections.weight_vectors import ListEntry
from hcol.columns.io.sources import FileBranches, open_source
from hcol.columns.nanoevents import branches_of
from hcol.errors import InputError
from hcol_hmumu import HmumuProcessor
from tests.columns.layouts.toy_layouts import JET, PAIR, both_layouts, nanoaod


def process(events, **settings):
    processor = HmumuProcessor(corrections=settings)
    return processor.process_branches(branches_of(events), keep_rows=True)


def data_events(runs, sections, **more):
    numbers = {"run": np.uint32(runs), "luminosityBlock": np.uint32(sections)}
    return nanoaod(*[{}] * len(runs), genWeight=None, **numbers, **more)


@pytest.fixture
def lookup(tmp_path):
    """A correction that is x / 100, and 1 more or less where `kind` is `high` or `low`."""

    def formula(expression):
        return {
            "nodetype": "formula",
            "parser": "TFormula",
            "expression": expression,
            "variables": ["x"],
        }

    kinds = {"central": "x / 100", "high": "x / 100 + 1", "low": "x / 100 - 1"}
    correction = {
        "name": "linear",
        "version": 1,
        "inputs": [{"name": "x", "type": "real"}, {"name": "kind", "type": "string"}],
        "output": {"name": "factor", "type": "real"},
        "data": {
            "nodetype": "category",
            "input": "kind",
            "content": [{"key": key, "value": formula(text)} for key, text in kinds.items()],
        },
    }
    path = tmp_path / "é factors.json.gz"
    text = json.dumps({"schema_version": 2, "corrections": [correction]})
    path.write_bytes(gzip.compress(text.encode("utf-8-sig")))
    return lambda x, **more: (
        {"file": path, "correction": "linear", "inputs": {"x": x, "kind": "central"}} | more
    )


def test_jet_scale_reruns_the_selection_and_leaves_the_nominal_arrays_alone():
    events = nanoaod({"Jet": [JET | {"pt": 24.5}, JET | {"pt": 25.5, "eta": 2.0}]})
    before = events.tolist()
    summary, tables = vars(
        process(events, shifts={"jes": {"objects": "jet", "size": 0.03}})
    ).values()
    counts = {folder: table["n_jets"].tolist() for folder, table in tables.items()}
    assert counts == {"shifts/jes_up": [2], "events": [1], "shifts/jes_down": [0]}
    assert list(summary["mass"].axes["variation"]) == ["nominal", "jes_up", "jes_down"]
    assert events.tolist() == before

    events["Jet", "pt"], events["Jet", "mass"] = events.Jet.pt * 1.03, events.Jet.mass * 1.03
    for name, column in process(events).tables["events"].items():
        np.testing.assert_allclose(tables["shifts/jes_up"][name], column, rtol=1e-6, err_msg=name)


def test_every_shift_has_the_substructure_of_its_own_jets():
    events, _ = both_layouts(300)
    shifts = {"jes": {"objects": "jet", "size": 0.2}, "mu": {"objects": "muon", "size": 0.05}}
    tables = process(events, shifts=shifts).tables
    for shift, kind, scale in [
        ("jes_up", "Jet", 1.2),
        ("jes_down", "Jet", 0.8),
        ("mu_up", "Muon", 1.05),
    ]:
        moved = ak.copy(events)
        for field in {"pt", "mass"} & set(events[kind].fields):
            moved[kind, field] = events[kind, field] * scale
        expected = process(moved).tables["events"]
        assert expected["jet2_girth"].any()
        for name, column in expected.items():
            found = tables[f"shifts/{shift}"][name]
            np.testing.assert_allclose(found, column, rtol=1e-4, atol=1e-5, err_msg=name)


def test_muon_scale_from_a_lookup_moves_the_mass_and_its_scale_factors(lookup):
    tables = process(
        nanoaod({}),
        shifts={"scale": {"objects": "muon", "lookup": lookup("abs_eta")}},
        scale_factors={"id": lookup("pt", per="muon")},
    ).tables
    nominal, down = tables["events"], tables["shifts/scale_down"]
    assert down["mass"] / nominal["mass"] == pytest.approx(np.sqrt(0.999), rel=1e-6)
    assert down["weight"] == pytest.approx(0.63 * 0.999 * 0.6)


def test_scale_factors_multiply_over_the_selected_objects(lookup):
    jets = [JET, JET | {"pt": 20}, JET | {"pt": 50, "eta": 2}, JET | {"pt": 30, "eta": 0}]
    events = nanoaod(
        {"Muon": [], "Jet": jets},
        {},
        {"Muon": [{"pt": 5}, *PAIR], "Jet": jets},
        genWeight=np.float32([9, 2, -1]),
        Pileup=np.float32([1, 0, 200]),
    )
    varied = {"up": {"kind": "high"}, "down": {"kind": "low"}}
    processed = process(
        events,
        scale_factors={
            "muons": lookup("pt", per="muon"),
            "jets": lookup("Jet_pt", per="jet", **varied),
            "pileup": lookup("Pileup", **varied),
        },
    )
    rows, others = processed.tables["events"], np.array([2, -1]) * 0.63 * 0.6
    assert rows["weight"] == pytest.approx(others * [0, 2 * 0.4 * 0.5 * 0.3])
    assert rows["weight_jets_up"] == pytest.approx(others * [0, 2 * 1.4 * 1.5 * 1.3])
    # Its nominal factor is 0 in the first event.
    assert rows["weight_pileup_down"] == pytest.approx(others * [-1, 0.4 * 0.5 * 0.3])
    summary = processed.summary
    assert summary["sum_weights"] == 10
    assert summary["cutflow"]["scale_factors"] == {"events": 2, "weight": rows["weight"].sum()}
    assert summary["mass"]["jets_up", sum].value == pytest.approx(rows["weight_jets_up"].sum())


def test_a_factor_can_be_for_any_collection_of_the_file(lookup):
    events = nanoaod({"Electron": [{"pt": 10}, {"pt": 5}]}, {"Muon": []}, {}, rho=[50.0, 1, 1])
    events["Tau"] = [[{"pt": 30.0, "mode": 1}, {"pt": 40.0, "mode": 0}], [], []]
    factors = {
        "electrons": lookup("pt", per="Electron", where={"pt": [7, None]}),
        "taus": lookup("rho", per="Tau", where={"mode": 1}),
    }
    weights = process(events, scale_factors=factors).tables["events"]["weight"]
    assert weights.tolist() == pytest.approx([0.1 * 0.5, 1])


def test_weight_variations_from_branches_entries_and_numbers():
    events = nanoaod({}, {}, fire=np.float32([0.5, 1]), PS=ak.Array([[9.0, 2.0], [9.0, 3.0, 9.0]]))
    variation = {"nominal": "fire", "up": "PS[1]", "down": 0.25}
    rows = process(events, weight_variations={"shower": variation}).tables["events"]
    found = [rows[f"weight{name}"].tolist() for name in ("", "_shower_up", "_shower_down")]
    assert found == [[0.5, 1], [2, 3], [0.25, 0.25]]
    with pytest.raises(InputError, match=r"PS\[2\] is past the end"):
        process(events, weight_variations={"shower": variation | {"up": "PS[2]"}})


@pytest.mark.parametrize("percent", [100, 139, -100])
def test_a_looked_up_shift_must_leave_some_momentum(lookup, percent):
    with pytest.raises(InputError, match=f"'jes' looks up a size of {percent / 100:g}"):
        process(
            nanoaod({"Jet": [JET]}), shifts={"jes": {"objects": "jet", "lookup": lookup(percent)}}
        )


@pytest.mark.parametrize("percent", [0, -2])
def test_a_looked_up_shift_may_have_a_sign_or_vanish(lookup, percent):
    shifts = {"scale": {"objects": "muon", "lookup": lookup(percent)}}
    tables = process(nanoaod({}), shifts=shifts).tables
    ratio = tables["shifts/scale_up"]["mass"] / tables["events"]["mass"]
    assert ratio == pytest.approx(1 + percent / 100, rel=1e-5)


def varied_by(entry):
    return {"weight_variations": {"v": {"up": entry, "down": 1}}}


def counting(branch, *lengths, title=""):
    """Events whose `branch` holds 1, 2, 3, and so on."""
    values = np.concatenate([np.arange(1.0, length + 1) for length in lengths])
    lists = ak.unflatten(ak.with_parameter(values, "__doc__", title), list(lengths))
    return nanoaod(*[{}] * len(lengths), **{branch: lists})


def read_entry(events, entry):
    return process(events, **varied_by(entry)).tables["events"]["weight_v_up"].tolist()


@pytest.mark.parametrize(
    ("entry", "lengths"),
    [
        ("LHEScaleWeight[5]", [8]),
        ("LHEScaleWeight[8]", [34]),
        ("LHEScaleWeight[5]", [9, 8]),
        ("LHEScaleWeight[5 of 8]", [8, 9]),
        ("PSWeight[0]", [1]),
        ("PSWeight[2]", [46]),
        ("LHEPdfWeight[3]", [33, 103]),
    ],
)
def test_an_entry_is_refused_where_the_length_makes_it_uncertain(entry, lengths):
    with pytest.raises(InputError, match=f"has {lengths[-1]}, so its meaning is uncertain"):
        read_entry(counting(entry.partition("[")[0], *lengths), entry)


def test_an_entry_is_read_where_its_meaning_is_certain():
    assert read_entry(counting("LHEScaleWeight", 9, 9), "LHEScaleWeight[8]") == [9, 9]
    assert read_entry(counting("LHEScaleWeight", 8), "LHEScaleWeight[7 of 8]") == [8]
    assert read_entry(counting("LHEPdfWeight", 33, 33), "LHEPdfWeight[30]") == [31, 31]
    events = nanoaod({"Jet": [JET]}, {"Jet": [JET, JET | {"eta": 2.0}]})
    events["Jet", "weight"] = events.Jet.pt * 0 + 0.5
    assert read_entry(events, "Jet_weight[0]") == [0.5, 0.5]


SHOWER_TITLES = [
    "[0] is ISR=0.5 FSR=1; [1] is ISR=1 FSR=0.5; [2] is ISR=2 FSR=1; [3] is ISR=1 FSR=2 ",
    "[0] is ISR=2 FSR=1; [1] is ISR=1 FSR=2[2] is ISR=0.5 FSR=1; [3] is ISR=1 FSR=0.5;",
]


def test_an_entry_named_by_its_factors_follows_the_title():
    older, newer = (counting("PSWeight", 4, title=title) for title in SHOWER_TITLES)
    assert read_entry(older, "PSWeight[FSR=2]") + read_entry(newer, "PSWeight[FSR=2]") == [4, 2]
    for events, entry, complaint in [
        (counting("PSWeight", 14, title=SHOWER_TITLES[0]), "PSWeight[FSR=2]", "uncertain"),
        (counting("PSWeight", 4, title="PSWeight/F"), "PSWeight[FSR=2]", "give a position"),
        (older, "PSWeight[FSR=4]", "does not say which entry"),
        (older, "PSWeight[FSR=up]", "should give factors"),
    ]:
        with pytest.raises(InputError, match=complaint):
            read_entry(events, entry)


@pytest.mark.parametrize(
    ("name", "entry", "position"),
    [
        ("nano_dy", "PSWeight[FSR=2]", 3),
        ("nano_dy", "LHEScaleWeight[muR=2 muF=0.5]", 6),
        ("missing_luminosityBlock", "PSWeight[FSR=2]", 1),
        ("missing_luminosityBlock", "LHEScaleWeight[muF=2]", 5),
    ],
)
def test_real_titles_give_the_position(data, name, entry, position):
    path, entry = str(data / f"nanoaod/{name}.root"), ListEntry.parse(entry)
    with open_source(path) as source, uproot.open({path: "Events"}) as tree:
        found = entry.values(FileBranches(source, Origin("", path, ""), 0, 2))
        assert found.tolist() == tree[entry.branch].array()[:2, position].tolist()


def test_files_must_agree_on_what_a_position_means(tmp_path):
    def written(name, branch, length, title=""):
        branches = branches_of(counting(branch, length))
        names = [name for name in branches.names if not branches.array(name).fields]
        columns = ak.Array({name: branches.array(name) for name in names})
        table = ak.to_arrow_table(columns, extensionarray=False)
        at = table.schema.get_field_index(branch)
        field = table.field(at).with_metadata({"title": title})
        pq.write_table(table.set_column(at, field, table[at]), tmp_path / name)
        return tmp_path / name

    def up(entry, files):
        output = hcol.run(HmumuProcessor(corrections=varied_by(entry)), files).output
        return output["input"]["mass"]["v_up", sum].value

    showers = [written(f"s{n}", "PSWeight", 4, title) for n, title in enumerate(SHOWER_TITLES)]
    assert up("PSWeight[FSR=2]", showers) == 4 + 2
    with pytest.raises(InputError, match=r"disagree on what PSWeight\[1\].*fsr=0.5 in .*fsr=2 in"):
        up("PSWeight[1]", showers)
    sets = [written(f"p{length}", "pdf", length) for length in (33, 103)]
    assert up("pdf[5]", sets[:1]) == 6
    with pytest.raises(InputError, match=r"33 entries in .*103 entries in"):
        up("pdf[5]", sets)


def test_data_take_the_mask_and_triggers_and_nothing_else(tmp_path, lookup):
    (tmp_path / "golden.json").write_text('{"5": [[1, 3]]}')
    triggers = {"a": np.array([1, 0, 0, 1, 1], bool), "b": np.array([0, 1, 0, 1, 1], bool)}
    corrections = {
        "lumi_mask": tmp_path / "golden.json",
        "triggers": ["a", "b"],
        "scale_factors": {"pileup": lookup("Pileup_nTrueInt")},
        "shifts": {"jes": {"objects": "jet", "size": 0.03}},
    }
    events = data_events([5, 5, 5, 5, 6], [1, 2, 3, 4, 1], **triggers)
    summary, tables = vars(process(events, **corrections)).values()
    counts = [(cut, step["events"]) for cut, step in summary["cutflow"].items()]
    assert counts[:4] == [("all", 5), ("lumi_mask", 3), ("trigger", 2), ("two_muons", 2)]
    assert list(tables) == ["events"] and tables["events"]["weight"].tolist() == [1, 1]

    events["genWeight"], events["Pileup_nTrueInt"] = np.ones((2, 5), np.float32)
    assert process(events, **corrections).summary["cutflow"]["trigger"]["events"] == 4
    cutflow = process(events, event_filters=["a", "b"], triggers="a").summary["cutflow"]
    assert [cutflow[cut]["events"] for cut in ("event_filters", "trigger")] == [2, 2]


def test_a_mask_must_share_a_run_with_the_dataset_but_not_with_each_file(tmp_path):
    (tmp_path / "golden.json").write_text('{"5": [[1, 3]]}')
    processor = HmumuProcessor(corrections={"lumi_mask": tmp_path / "golden.json"})
    uncertified = processor.process(data_events([4], [1]))
    with pytest.raises(InputError, match="'events' has no run in common"):
        processor.postprocess(uncertified)
    assert processor.postprocess(processor.process(data_events([4, 5], [1, 9])))


def test_files_are_read_once_and_their_contents_fingerprinted(tmp_path, lookup):
    mask = tmp_path / "golden.json"
    settings = {"lumi_mask": mask, "scale_factors": {"id": lookup(50)}}
    processors = []
    for last in (3, 4):
        mask.write_text(json.dumps({5: [[1, last]]}))
        processors.append(HmumuProcessor(corrections=settings))
    assert processors[0].fingerprint() != processors[1].fingerprint()
    for path in tmp_path.iterdir():
        path.unlink()
    events = nanoaod({}, run=[5], luminosityBlock=[1])
    assert pickle.loads(pickle.dumps(processors[0])).select(events).weight.tolist() == [0.5]


def test_bad_corrections_are_named(tmp_path, lookup):
    (tmp_path / "other.json").write_text("{}")
    for factor, message in [
        (lookup(1, file=tmp_path / "absent.json"), r"absent\.json, named under corrections"),
        (lookup(1, file=tmp_path / "other.json"), r"other\.json is not a correctionlib file"),
        (lookup(1, correction="quadratic"), "no correction 'quadratic', only linear"),
        (lookup(1, inputs={"x": 1}), "takes the inputs x, kind"),
        (lookup(1, inputs={"x": 1, "kind": "odd"}), "does not cover these events"),
        (lookup(1, up={"kind": "high"}), "both `up` and `down`"),
        (lookup("nPV"), "no branch nPV"),
        (lookup("Jet_pt", per="muon"), "Jet_pt is not a branch of the collection Muon"),
    ]:
        with pytest.raises(InputError, match=message):
            process(nanoaod({}), scale_factors={"id": factor})
    shift = {"objects": "jet", "size": 0.1}
    for shifts, message in [({"../up": shift}, "pattern"), ({"a": shift, "A": shift}, "own name")]:
        with pytest.raises(InputError, match=message):
            HmumuProcessor(corrections={"shifts": shifts})


def test_files_past_the_size_limit_are_refused(tmp_path, lookup, monkeypatch):
    monkeypatch.setattr(lookups, "MAX_JSON_BYTES", 2000)
    (tmp_path / "large.json").write_bytes(b" " * 2001)
    (tmp_path / "large.json.gz").write_bytes(gzip.compress(b" " * 2001))
    for name in ("large.json", "large.json.gz"):
        with pytest.raises(InputError, match=f"{name} .* than the limit"):
            process(nanoaod({}), scale_factors={"id": lookup(1, file=tmp_path / name)})
