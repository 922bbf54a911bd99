"""`hcol.Corrections` in a processor of one's own, against plain awkward and NumPy."""

import json

import awkward as ak
import numpy as np
import pytest

import hcol
from hcol.errors import InputError
from tests.columns.layouts.toy_layouts import coffea_events


@pytest.fixture
def lookup(tmp_path):
    """1 + x / 100 for x in [0, 100). `high` doubles it, but only for the flavours 0 and 5."""

    def node(kind, name, **more):
        return {"nodetype": kind, "input": name, **more}

    def flavours(keys, expression):
        formula = {"nodetype": "formula", "parser": "TFormula", "variables": ["x"]}
        content = [formula | {"expression": expression}]
        binned = node("binning", "x", edges=[0.0, 100.0], content=content, flow="error")
        return node("category", "flavour", content=[{"key": k, "value": binned} for k in keys])

    kinds = [
        {"key": "central", "value": flavours([0, 4, 5], "1 + x / 100")},
        {"key": "high", "value": flavours([0, 5], "2 + x / 50")},
    ]
    types = {"kind": "string", "flavour": "int", "x": "real"}
    correction = {
        "name": "linear",
        "version": 1,
        "inputs": [{"name": name, "type": kind} for name, kind in types.items()],
        "output": {"name": "factor", "type": "real"},
        "data": node("category", "kind", content=kinds),
    }
    path = tmp_path / "factors.json"
    path.write_text(json.dumps({"schema_version": 2, "corrections": [correction]}))
    inputs = {"kind": "central", "flavour": "flavour", "x": "pt"}
    return lambda **changes: {"file": path, "correction": "linear", "inputs": inputs | changes}


def made_up(seed=0, count=200):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(2, count)
    size = counts.sum()
    fields = {
        "pt": rng.uniform(1, 150, size).astype(np.float32),
        "eta": rng.uniform(-4, 4, size).astype(np.float32),
        "mass": rng.uniform(1, 9, size).astype(np.float32),
        "flavour": rng.choice(np.uint8([0, 4, 5]), size),
    }
    flat = {"genWeight": rng.normal(1, 1, count), "rho": rng.uniform(0, 50, count)}
    return ak.zip({"FatJet": ak.unflatten(ak.zip(fields), counts), **flat}, depth_limit=1)


@pytest.mark.parametrize("seed", range(3))
def test_factors_of_selected_objects_with_where_clip_and_partial_variations(lookup, seed):
    sides = {"up": {"kind": "high"}, "down": {"x": "rho"}}
    factor = lookup() | {"per": "FatJet", "where": {"abs_eta": [None, 2.5]}, **sides}
    factor |= {"clip": {"x": [20, 100]}, "variations": {"b": sides | {"where": {"flavour": 5}}}}
    events = made_up(seed)
    events = events[events.rho > 10][::-1]
    jets = events.FatJet[events.FatJet.mass > 2]
    found = hcol.Corrections({"scale_factors": {"tag": factor}}).weights(events, FatJet=jets)

    jets = jets[abs(jets.eta) < 2.5]
    central = 1 + np.minimum(np.maximum(jets.pt, 20), 100) / 100
    by_rho = 1 + np.maximum(events.rho, 20) / 100 * ak.ones_like(central)
    expected = {
        "nominal": central,
        "tag_up": ak.where(jets.flavour == 4, central, 2 * central),
        "tag_down": by_rho,
        "b_up": ak.where(jets.flavour == 5, 2 * central, central),
        "b_down": ak.where(jets.flavour == 5, by_rho, central),
    }
    assert list(found) == list(expected)
    for name, factors in expected.items():
        weights = events.genWeight * ak.prod(factors, axis=1)
        np.testing.assert_allclose(found[name], weights, rtol=1e-6, err_msg=name)


def test_stated_factors_for_some_objects_or_events():
    variations = {
        "b": {"per": "FatJet", "where": {"flavour": 5}, "nominal": 0.9, "up": "mass", "down": 1},
        "busy": {"where": {"rho": [30, None]}, "up": 2, "down": 0.5},
    }
    events = made_up()
    corrections = hcol.Corrections({"weight_variations": variations})
    found, b = corrections.weights(events, FatJet=events.FatJet), events.FatJet.flavour == 5
    nominal = events.genWeight * 0.9 ** ak.sum(b, axis=1)
    for name, expected in {
        "nominal": nominal,
        "b_up": events.genWeight * ak.prod(events.FatJet.mass[b], axis=1),
        "b_down": events.genWeight,
        "busy_up": nominal * (1 + (events.rho >= 30)),
    }.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-6, err_msg=name)


def test_a_triggers_factor_is_the_leading_objects_or_that_for_any_passing(lookup):
    events = ak.Array({"genWeight": [1.0] * 3, "Muon": [[{"pt": 10}, {"pt": 20}], [{"pt": 5}], []]})

    def weights(objects=events.Muon, **more):
        settings = {"scale_factors": {"id": lookup(flavour=0) | {"per": "Muon", **more}}}
        return hcol.Corrections(settings).weights(events, Muon=objects)["nominal"].tolist()

    assert weights(combine="leading") == pytest.approx([1.2, 1.05, 1])
    either = (1 - (1 - 0.55) * (1 - 0.6)) / 0.75
    assert weights(combine="any", efficiency=0.5) == pytest.approx([either, 1.05, 1])
    assert weights(ak.firsts(events.Muon)) == pytest.approx([1.1, 1.05, 1])
    assert weights(ak.pad_none(events.Muon, 2)) == pytest.approx([1.32, 1.05, 1])


def test_corrections_come_before_shifts_and_leave_the_events_alone(lookup):
    settings = {
        "momenta": {
            "scale": {"objects": "FatJet", "lookup": lookup(x="rho"), "where": {"flavour": 0}}
        },
        "shifts": {"forward": {"objects": "FatJet", "size": 0.2, "where": {"eta": [3, None]}}},
    }
    events = made_up()
    events = events[events.rho > 10]
    events["FatJet"] = jets = events.FatJet[events.FatJet.mass > 2]
    before = events.tolist()
    found = dict(hcol.Corrections(settings).variations(events))
    scale = ak.where(jets.flavour == 0, 1 + events.rho / 100, 1)
    for name, size in {"nominal": 0, "forward_up": 0.2, "forward_down": -0.2}.items():
        for field in ("pt", "mass"):
            expected = ak.flatten(jets[field] * scale * (1 + size * (jets.eta >= 3)))
            np.testing.assert_allclose(ak.flatten(found[name].FatJet[field]), expected, rtol=1e-6)
        assert found[name].rho.tolist() == events.rho.tolist()
    assert events.tolist() == before


def test_data_get_only_their_own_corrections(lookup):
    settings = {
        "momenta": {
            name: {"objects": "FatJet", "lookup": lookup(x=x), "acts_on": name}
            for name, x in {"data": 10, "simulation": 20, "both": 50}.items()
        },
        "shifts": {"scale": {"objects": "FatJet", "size": 0.2}},
        "weight_variations": {"rate": {"nominal": 2, "up": 3, "down": 1}},
    }
    corrections, events = hcol.Corrections(settings), made_up()[["FatJet"]]
    ((name, corrected),) = corrections.variations(events)
    np.testing.assert_allclose(ak.flatten(corrected.FatJet.pt / events.FatJet.pt), 1.65, rtol=1e-6)
    assert name == "nominal" and corrections.weights(events)["nominal"].tolist() == [1] * 200


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("last", [21, 23])
def test_replicas_add_in_quadrature_to_their_standard_deviation(first, last):
    replicas = np.random.default_rng(0).normal(1, 0.1, (50, 23))
    events = ak.Array({"genWeight": np.ones(50), "pdf": ak.from_regular(replicas[:, first:last])})
    vectors = {"pdf": {"branch": "pdf", "kind": "replicas", "members": 20}}
    weights = hcol.Corrections({"weight_vectors": vectors}).weights(events)
    steps = [weights[f"pdf_{member}_up"].sum() - 50 for member in range(1, 21)]
    assert np.linalg.norm(steps) == pytest.approx(replicas[:, 1:21].sum(axis=0).std(ddof=1))


def test_no_events_and_no_objects(lookup):
    factor = lookup() | {"per": "FatJet", "up": {"kind": "high"}, "down": {"kind": "high"}}
    shifts = {"scale": {"objects": "FatJet", "size": 0.1}}
    corrections = hcol.Corrections({"scale_factors": {"tag": factor}, "shifts": shifts})
    events = made_up()
    for some in (events[:0], events[ak.num(events.FatJet) == 0]):
        for _, varied in corrections.variations(some):
            found = corrections.weights(varied, FatJet=varied.FatJet)
            assert found["tag_up"].tolist() == some.genWeight.tolist()


def test_mistakes_are_named(lookup):
    events = made_up()

    def weights(events=events, objects=None, **more):
        settings = {"scale_factors": {"tag": lookup(x=1) | {"per": "FatJet"} | more}}
        given = {"FatJet": events.FatJet} if objects is None else objects
        return hcol.Corrections(settings).weights(events, **given)

    for arguments, message in [
        ({"objects": {}}, r"weights\(events, FatJet=selected\)"),
        ({"objects": {"FatJet": events.FatJet[1:]}}, "select the same events in both"),
        ({"events": events.mask[events.rho > 9]}, "events are None"),
        ({"where": {"etta": [0, 1]}}, "FatJet has no field etta"),
        ({"where": {"eta": [1, 0]}}, "from low to high"),
        ({"clip": {"y": [0, 1]}}, "not among the inputs"),
        ({"combine": "any"}, "need each other"),
        (lookup(), "does not cover these events"),
    ]:
        with pytest.raises(InputError, match=message):
            weights(**arguments)
    with pytest.raises(InputError, match="no collection Jet"):
        list(
            hcol.Corrections({"shifts": {"a": {"objects": "jet", "size": 0.1}}}).variations(events)
        )


@pytest.mark.parametrize(
    ("file", "schema", "name"),
    [
        ("nanoaod/nano_tt_v12.root", "NanoAODSchema", "MET"),
        ("delphes/cms_ggH_mumu.root", "DelphesSchema", "Jet"),
    ],
)
def test_shifted_events_are_still_coffeas(data, file, schema, name):
    events = coffea_events(data / file, schema)
    events = events[ak.num(events.Jet) > 0]
    corrections = hcol.Corrections({"shifts": {"scale": {"objects": name, "size": 0.5}}})
    up = dict(corrections.variations(events))["scale_up"]
    assert up.metadata == events.metadata and up.fields == events.fields
    np.testing.assert_allclose(ak.ravel(up[name].px), ak.ravel(events[name].px) * 1.5, rtol=1e-5)
    stored = events.genWeight if name == "MET" else events.Event.Weight
    assert corrections.weights(up)["nominal"].tolist() == stored.tolist()


def test_under_a_runner(data):
    corrections = hcol.Corrections(
        {
            "event_filters": ["Flag_goodVertices", "Flag_METFilters"],
            "triggers": "HLT_IsoMu24",
            "weight_variations": {"fsr": {"up": "PSWeight[FSR=2]", "down": "PSWeight[FSR=0.5]"}},
            "shifts": {"jes": {"objects": "Jet", "size": 0.2}},
        }
    )

    def count(events):
        sums = {}
        for shift, varied in corrections.variations(events[corrections.passing(events)]):
            kept = varied[ak.any(varied.Jet.pt > 50, axis=1)]
            sums[shift] = {name: each.sum() for name, each in corrections.weights(kept).items()}
        return sums

    path = data / "nanoaod/nano_dy.root"
    found, events = hcol.run(count, path).output, coffea_events(path)
    events = events[events.HLT.IsoMu24 & events.Flag.goodVertices & events.Flag.METFilters]
    for shift, scale in {"nominal": 1, "jes_down": 0.8}.items():
        kept = events[ak.any(events.Jet.pt * scale > 50, axis=1)]
        assert found[shift]["fsr_up"] == pytest.approx(ak.sum(kept.genWeight * kept.PSWeight[:, 3]))
    assert found["nominal"] != found["jes_down"]


def shifted(events, name, size=0.5):
    return hcol.Corrections({"shifts": {"scale": {"objects": name, "size": size}}}).variations(
        events
    )


def test_cuts_stored_in_one_variation_do_not_reach_the_next():
    events, counts = made_up(), []
    pt = ak.flatten(events.FatJet.pt)
    for _, varied in shifted(events, "FatJet"):
        varied["FatJet"] = varied.FatJet[varied.FatJet.pt > 60]
        counts.append(ak.count(varied.FatJet.pt))
    assert counts == [ak.sum(pt * scale > 60) for scale in (1, 1.5, 0.5)]
    hcol.Corrections().weights(events)["nominal"][:] = 0
    assert events.tolist() == made_up().tolist()


@pytest.mark.parametrize("rows", [slice(None), slice(1, 2), slice(0), [1, 0]])
def test_every_stored_part_of_a_momentum_is_scaled(rows):
    jet = {"pt": 4.0, "eta": 1.0, "e": 8.0, "m": 2.0, "px": 2.0}
    events = ak.Array([{"mcWeight": 1.0, "jet": [jet], "met": jet}] * 2)[rows]
    expected = {"pt": 6.0, "eta": 1.0, "e": 12.0, "m": 3.0, "px": 3.0}
    assert dict(shifted(events, "jet"))["scale_up"].jet.tolist() == [[expected]] * len(events)
    assert dict(shifted(events, "met"))["scale_up"].met.tolist() == [expected] * len(events)


def test_objects_may_be_padded_masked_or_single():
    events = made_up()
    events = events[ak.num(events.FatJet) > 0]
    jets, is_quiet = events.FatJet, events.rho < 20
    settings = {"weight_variations": {"a": {"per": "FatJet", "up": "mass", "down": 1}}}
    for given, expected in [
        (ak.pad_none(jets, 2, clip=True), jets[:, :2]),
        (jets.mask[jets.pt > 50], jets[jets.pt > 50]),
        (ak.mask(ak.pad_none(jets, 3), is_quiet), jets[is_quiet & (jets.pt > 0)]),
        (ak.to_packed(jets[:, 0]), jets[:, :1]),
        (ak.mask(jets[:, 0], is_quiet), jets[:, :1][is_quiet & (jets.pt[:, :1] > 0)]),
    ]:
        found = hcol.Corrections(settings).weights(events, FatJet=given)["a_up"]
        np.testing.assert_allclose(found, events.genWeight * ak.prod(expected.mass, axis=1), 1e-6)


def test_data_are_never_taken_for_simulation_or_the_reverse():
    corrections = hcol.Corrections({"weight_variations": {"a": {"nominal": 2, "up": 3, "down": 1}}})

    def weight(name, **metadata):
        events = ak.with_parameter(
            ak.Array([{name: 5.0, "luminosityBlock": 1}]), "metadata", metadata
        )
        return corrections.weights(events)["nominal"].item()

    assert weight("mcWeight", is_data=True) == weight("weight", is_data=True) == 1
    assert weight("weight", is_data=False) == weight("genWeight") == 10
    for name, metadata, message in [
        ("weight", {}, "data or simulation"),
        ("genWeight", {"is_data": True}, "have a genWeight"),
        ("genWeight", {"is_data": "False"}, "True or False"),
    ]:
        with pytest.raises(InputError, match=message):
            weight(name, **metadata)


def test_nan_and_two_flavours_written_as_a_range_are_refused(lookup):
    events = ak.Array([{"genWeight": 1.0, "Jet": [{"pt": np.nan, "flavour": 5}]}])

    def weight(**where):
        settings = {"scale_factors": {"tag": lookup() | {"per": "Jet", "where": where}}}
        return hcol.Corrections(settings).weights(events, Jet=events.Jet)["nominal"].item()

    assert weight(pt=[0, None]) == 1
    with pytest.raises(InputError, match="pt is NaN"):
        weight()
    with pytest.raises(InputError, match=r"or \[4, 6\] for both"):
        weight(flavour=[4, 5])
