import itertools
import math
import os
import pickle

import awkward as ak
import numpy as np
import pytest

import hcol
from tests.columns.per_event.made_up import agrees, made_up_events, made_up_function

EVENTS = made_up_events()
WEIGHTS, BINS = np.arange(6.0).reshape(2, 3), {"low": [20, 30.5], "high": {1, 3}}


@pytest.mark.parametrize("seed", range(int(os.environ.get("HCOL_TEST_FUNCTIONS", "8"))))
def test_a_generated_function_agrees_with_itself_uncompiled(seed, tmp_path, device):
    agrees(made_up_function(seed, tmp_path), made_up_events(seed=seed), device=device)


def top(event, least_pt=10.0):
    jets = [jet for jet in event.Jet if jet.pt > least_pt and abs(jet.eta) < 2.4]
    if len(jets) < 3:
        return None
    best = min(itertools.combinations(jets, 3), key=lambda t: abs(sum(t[1:], t[0]).mass - 172.5))
    a, b, c = best
    p = a + b + c
    angles = {"dr": p.delta_r(a), "dphi": a.delta_phi(b), "eta": p.eta, "y": c.rapidity}
    return {"pt": p.pt, "q": p.charge, "e": (a - b).energy, "px": a.px, "phi": p.phi, **angles}


def lists(event):
    ranks = [(int(jet.bits), index) for index, jet in enumerate(event.Jet)]
    ranks.sort(key=lambda pair: pair[0], reverse=True)
    same = ranks
    same += [(9, -1)]
    while len(ranks) > 1:
        yield ranks.pop(0)[1]
    for jet, muon in zip(event.Jet, reversed(event.Muon), strict=False):
        yield WEIGHTS[int(jet.good), muon.bits % 3] + (jet.bits in BINS["high"])
    jets = list(event.Jet[:3])
    yield sum(a is not b for a in jets for b in jets) + event.event % 3
    yield next((pt for pt in event.Jet.pt if pt > BINS["low"][1]), None)


def records(event):
    found = {"n": len(event.Jet)}
    for name in ("Jet", "Muon"):
        if len(event[name]) > 1:
            found[f"{name}_pt"] = math.hypot(event[name][-1].pt, 1)
    if "genWeight" in event.fields:
        found["weight"] = event.genWeight
    return found


def matching(event):
    used, kept = [False] * len(event.Jet), []
    for muon in event.Muon:
        free = [(abs(muon.eta - jet.eta), i) for i, jet in enumerate(event.Jet) if not used[i]]
        if free:
            used[min(free)[1]] = True
            kept = free if len(free) % 2 else kept
    yield from (i for _, i in kept)
    yield from (sum(group) for group in [[j.pt for j in event.Jet if j.bits == b] for b in (1, 2)])


def operations(event):
    a, b = event.a, event.b
    return a + b, a * b, a / b, a // b, a % b, a < b, a >= b, a == b, b <= -1, abs(a), a // 2


@pytest.mark.parametrize("types", ["f4 f8", "f4 f4", "i4 u1", "i4 i4", "u8 i4", "u8 u8", "? f4"])
def test_arithmetic_is_numpys(types, device):
    floats, signed = [-7.5, 0, 0.1, 3, np.nan, np.inf], [-7, 0, 1, 3, 5, -1]
    values = {"f4": floats, "f8": floats, "i4": signed, "u8": [7, 0, 1, 3, 2**63 + 5, 2]}
    a, b = (np.array(values.get(each, [7, 0, 1, 3, 5, 2]), each) for each in types.split())
    agrees(operations, ak.Array({"a": np.repeat(a, 6), "b": np.tile(b, 6)}), device=device)


def functions(event):
    x, y = event.x, event.y
    roots = math.sqrt(y), math.exp(x), math.expm1(x), math.pow(y, x), math.hypot(x, y)
    logarithms = math.log(y), math.log1p(y), math.log2(y), math.log10(y), math.lgamma(y)
    angles = math.sin(y), math.cos(y), math.tan(y), math.asin(x), math.acos(x), math.atan2(x, y)
    hyperbolic = math.sinh(y), math.cosh(y), math.tanh(y), math.asinh(y), math.acosh(1 + y)
    others = math.atan(y), math.atanh(x), math.erf(x), math.erfc(y), math.gamma(y)
    whole = math.floor(x * y), math.ceil(x * y), round(y), int(x * y), math.copysign(y, x)
    return *roots, *logarithms, *angles, *hyperbolic, *others, *whole


def test_mathematical_functions(device):
    x, y = np.random.default_rng(0).uniform([[-1], [0.1]], [[1], [9]], (2, 20))
    agrees(functions, ak.Array({"x": x, "y": y}), tolerance=1e-13, device=device)


def test_kinematics_agree_with_coffea(device):
    agrees(top, EVENTS, tolerance=1e-4, device=device)


@pytest.mark.parametrize("function", [lists, records, matching])
def test_none_one_and_a_hundred_objects(function, device):
    agrees(function, made_up_events(jets=(0, 1, 100, 17, 2)), tolerance=1e-15, device=device)


def test_memory_grows_when_an_event_needs_more(device):
    @hcol.per_event
    def pairs(event):
        yield from sorted(a - b for a, b in itertools.combinations(event.x, 2))

    values = np.random.default_rng(0).random(100)
    found = pairs(ak.Array({"x": [[1.0, 3.0], values, []]}), device=device).tolist()
    assert found == [[-2.0], sorted(a - b for a, b in itertools.combinations(values, 2)), []]


def test_slices_masks_and_replaced_fields(device):
    def momenta(event):
        for jet in event.Jet:
            yield None if jet is None else jet.px + jet.pt

    replaced = ak.with_field(EVENTS, EVENTS.Jet.pt * 2, ("Jet", "pt"))
    cut, masked = EVENTS.Jet[EVENTS.Jet.good], ak.mask(EVENTS.Jet, EVENTS.Jet.good)
    both = ak.concatenate([EVENTS.Jet, ak.with_field(EVENTS.Muon, 1, "extra")], axis=1)
    changed = [ak.with_field(EVENTS, jets, "Jet")[::-1] for jets in (cut, masked, both)]
    for events in [EVENTS[2:], EVENTS[:0], EVENTS.mask[EVENTS.met > 40], replaced, *changed]:
        agrees(momenta, events, tolerance=1e-4, device=device)


def test_a_stored_field_compares_in_its_stored_type():
    events = ak.Array({"pt": np.float32([30.1])})
    assert hcol.per_event(lambda event, cut: event.pt > cut)(events, 30.1).tolist() == [False]
    assert hcol.per_event(lambda event: float(event.pt) > 30.1)(events).tolist() == [True]


def test_a_momentum_that_changes_in_a_loop_has_its_own_mass_each_time():
    def growing(event):
        if len(event.Jet) > 1:
            total = event.Jet[0] + event.Jet[1]
            yield total.mass
            for jet in event.Jet[2:]:
                yield total.mass
                if jet.good:
                    total = total + jet
                    yield total.mass
                if total.mass > 400:
                    break
            yield total.mass

    agrees(growing, made_up_events(jets=(2, 3, 5, 9, 9)), tolerance=1e-4)


def test_a_dict_comprehension_over_fixed_keys():
    def leading(event):
        counts = {name: len(event[name]) for name in ("Jet", "Muon")}
        return {f"n{name}": 2 * count for name, count in counts.items()}

    agrees(leading, EVENTS)
    with pytest.raises(hcol.HcolError, match="only over one tuple or dict"):
        hcol.per_event(lambda event: {"pt": jet.pt for jet in event.Jet})(EVENTS)  # noqa: B035


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-8), (np.float64, 1e-13)])
def test_kinematics_outside_loops_are_as_precise_as_what_is_stored(dtype, tolerance):
    def of_pair(event):
        p = event.a + event.b
        return p.px, p.pz, p.phi, p.eta, p.rapidity

    rng = np.random.default_rng(0)
    stored = rng.uniform([20, -4, -7, 1], [90, 4, 7, 9], (2, 1001, 4)).astype(dtype)
    names = ("pt", "eta", "phi", "mass")
    pairs = ak.Array(
        {
            n: ak.zip(dict(zip(names, each.T, strict=True)))
            for n, each in zip("ab", stored, strict=True)
        }
    )
    pt, eta, phi, mass = stored.astype(float).transpose(2, 0, 1)
    px, py, pz = (np.sum(pt * each, axis=0) for each in (np.cos(phi), np.sin(phi), np.sinh(eta)))
    energy = np.hypot(pt * np.cosh(eta), mass).sum(axis=0)
    expected = (
        px,
        pz,
        np.arctan2(py, px),
        np.arcsinh(pz / np.hypot(px, py)),
        np.arctanh(pz / energy),
    )
    found = hcol.per_event(of_pair)(pairs)
    for one, other in zip(ak.unzip(found), expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=100 * tolerance)
    # Several events are done at a time, and the last ones alone.
    assert [hcol.per_event(of_pair)(pairs[n : n + 1]).tolist()[0] for n in range(9)] == found[
        :9
    ].tolist()


def test_a_momentum_along_the_beam_has_an_infinite_rapidity():
    fields = {"px": [0, 0, 0], "py": [0, 0, 0], "pz": [3, -3, 0], "energy": [3, 3, 1]}
    events = ak.Array({name: np.float32(values) for name, values in fields.items()})
    found = hcol.per_event(lambda p: (p.eta, p.rapidity, p.phi))(events).tolist()
    assert found == [(math.inf, math.inf, 0), (-math.inf, -math.inf, 0), (0, 0, 0)]


def test_a_bad_index_names_the_event(device):
    with pytest.raises(IndexError, match=r"(?s)events\[1\] \(event 8\).*event.Jet\[1\]") as caught:
        hcol.per_event(lambda event: event.Jet[1].pt)(EVENTS.mask[EVENTS.event > 7], device=device)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), hcol.HcolError)


def used_twice(event):
    pts = (jet.pt for jet in event.Jet)
    return sum(pts) + sum(pts)


def aliased(event):
    one = {"a": 1}
    other = one
    one["a"] = 2
    return other


def recursive(event):
    return recursive(event) if event.met > 1 else 0


def unassigned(event):
    for jet in event.Jet:
        pt = jet.pt
    return pt


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda event: event.Jet[0].ptt, "event.Jet has no `ptt`.*nearest is `pt`"),
        (lambda event: ak.sum(event.Jet.pt), "whole arrays"),
        (lambda event: event.Jet.pt > 30, "one at a time"),
        (lambda event: [jet.pt for jet in event.Jet], "`yield` each"),
        (lambda event: print(event.met), "on one event"),
        (lambda event: math.sqrt(-event.met), "domain"),
        (lambda event: 1 / len(event.Jet), "division by zero"),
        (lambda event: max(event.Jet.pt), "no items"),
        (lambda event: sum(jet.bits * 200 for jet in event.Jet), "uint8"),
        (used_twice, "used already"),
        (aliased, "cannot be assigned"),
        (recursive, "calls itself"),
        (unassigned, "before it is assigned"),
    ],
)
def test_one_message_gives_the_users_line(function, message):
    with pytest.raises(hcol.HcolError, match=rf'(?s){message}.*test_language.py", line \d+'):
        hcol.per_event(function)(EVENTS)


def test_the_second_of_two_tests_cannot_fail_where_the_first_rules_it_out():
    """Its cheap steps are done early, and those that could fail must not be."""

    def guarded(event):
        jets, hardest = event.Jet, max(event.Jet, key=lambda jet: jet.pt, default=None)
        return {
            "indexed": len(jets) > 1 and jets[1].pt > 30 and abs(jets[0].eta) < 1,
            "absent": hardest is None or hardest.pt < 40,
            "divided": len(jets) != 0 and 6 // len(jets) == 2,
            "between": sum(20 < jet.pt < 60 and jet.eta > 0 or jet.eta < -1 for jet in jets),  # noqa: RUF021
        }

    rng = np.random.default_rng(0)
    counts = rng.poisson(1.5, 300)
    fields = {"pt": rng.uniform(0, 80, counts.sum()), "eta": rng.normal(0, 2, counts.sum())}
    events = ak.Array({"Jet": ak.unflatten(ak.zip(fields), counts)})
    assert hcol.per_event(guarded)(events).tolist() == [guarded(event) for event in events]
