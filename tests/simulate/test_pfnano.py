import warnings

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from coffea.nanoevents import NanoAODSchema, NanoEventsFactory, PFNanoAODSchema
from hypothesis import given, strategies as st

from hcol.columns.particles.model import Particles
from hcol.simulate.pfnano import Directions, btag_score, cluster, near_pairs
from hcol.simulate.settings import Detector, Generator, Jets
from hcol.simulate.shards import simulate_shard
from tests.simulate.processes import HIGGS_TO_MUONS, TOP_PAIRS, half_width


def shard(folder, commands, events):
    path = folder.mktemp("shard") / "events.root"
    simulate_shard(Generator(pythia=commands), Detector(), seed=1, events=events, path=path)
    return path


@pytest.fixture(scope="module")
def higgs(tmp_path_factory):
    return shard(tmp_path_factory, HIGGS_TO_MUONS, 1000)


@pytest.fixture(scope="module")
def tops(tmp_path_factory):
    return shard(tmp_path_factory, TOP_PAIRS, 200)


def nanoevents(path, schema=PFNanoAODSchema):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        # coffea says this of any file that lacks one of CMS's collections.
        warnings.filterwarnings("ignore", "Missing cross-reference")
        return NanoEventsFactory.from_root({path: "Events"}, schemaclass=schema).events()


def test_branches_have_the_names_and_types_of_cms(higgs, data):
    with uproot.open(higgs) as ours, uproot.open(data / "nanoaod" / "pfnano.root") as cms:
        for tree in ("Events", "Runs"):
            types, expected = ours[tree].typenames(), cms[tree].typenames()
            names = [name for name in types if not name.startswith(("n", "hcol"))]
            assert {name: types[name] for name in names} == {name: expected[name] for name in names}


@pytest.mark.parametrize("schema", [NanoAODSchema, PFNanoAODSchema])
def test_dimuon_peak_in_plain_coffea(higgs, schema):
    muons = nanoevents(higgs, schema).Muon
    assert ak.all(muons.pt[:, :-1] >= muons.pt[:, 1:])
    assert ak.all(muons.pdgId == -13 * muons.charge)
    muons = muons[(muons.pt > 20) & muons.mediumId & (muons.pfRelIso04_all < 0.25)]
    pairs = muons[ak.num(muons) == 2]
    mass = (pairs[:, 0] + pairs[:, 1]).mass.to_numpy()
    assert 500 < len(mass) < 700
    assert np.median(mass) == pytest.approx(124.7, abs=0.4)
    assert half_width(mass) == pytest.approx(1.8, abs=0.25)


def test_jets_are_the_sums_of_their_linked_constituents(tops):
    events = nanoevents(tops)
    jets, links = events.Jet, events.JetPFCands
    assert ak.all(jets.pt[:, :-1] >= jets.pt[:, 1:]) and ak.min(jets.pt) >= 20
    assert ak.all(ak.num(events.PFCands) == ak.sum(jets.nConstituents, axis=1))
    belongs = links.jetIdx[:, None, :] == ak.local_index(jets.pt)[:, :, None]
    for component in ("px", "py", "pz"):
        parts = getattr(links.pf, component)[:, None, :] * belongs
        summed, whole = ak.flatten(ak.sum(parts, axis=2)), ak.flatten(getattr(jets, component))
        np.testing.assert_allclose(summed, whole, rtol=1e-4, atol=1e-3)


def test_isolated_muons_make_no_jets_and_those_in_jets_are_not_isolated(tops):
    events = nanoevents(tops)
    muons = events.Muon[events.Muon.mediumId]
    in_jets = ak.any(muons.pt[:, :, None] == events.PFCands.pt[:, None, :], axis=2)
    isolated = muons.pfRelIso04_all < 0.25
    assert ak.sum(in_jets) > 20 and ak.sum(isolated) > 250
    assert not ak.any(in_jets & isolated)


def test_top_pairs_have_b_jets_and_higgs_events_few(tops, higgs):
    def b_jets(path):
        return ak.mean(ak.sum(nanoevents(path).Jet.hadronFlavour == 5, axis=1))

    assert 1.5 < b_jets(tops) < 2.05
    assert b_jets(higgs) < 0.06


@pytest.mark.parametrize(("flavour", "efficiency"), [(5, 0.78), (4, 0.15), (0, 0.01)])
def test_b_tag_has_its_efficiency_inside_the_tracker_only(flavour, efficiency):
    count = 200_000
    eta = np.where(np.arange(count) % 2, 3.0, 1.0)
    jets = Directions(np.arange(count + 1), eta, eta, eta)
    score = btag_score(jets, np.full(count, flavour), np.arange(count, dtype=np.uint64), Detector())
    assert np.mean(score[::2] > 0.2783) == pytest.approx(efficiency, abs=0.004)
    assert not score[1::2].any()


def anti_kt(momenta, radius):
    """The algorithm as defined, in cubic time: the members of each jet, by falling pT."""
    pending, jets = [(p, {i}) for i, p in enumerate(momenta)], []
    while pending:
        distances = {
            (i, j): min(a.pt**-2, b.pt**-2) * (a.deltaRapidityPhi2(b) / radius**2 if i < j else 1)
            for i, (a, _) in enumerate(pending)
            for j, (b, _) in enumerate(pending)
            if i <= j
        }
        i, j = min(distances, key=distances.get)
        last = pending.pop(j)
        if i == j:
            jets.append(last)
        else:
            pending[i] = (pending[i][0] + last[0], pending[i][1] | last[1])
    return sorted(jets, key=lambda jet: -jet[0].pt)


def test_clustering_is_anti_kt():
    rng = np.random.default_rng(0)
    offsets = np.array([0, 0, 14, 15, 30])
    pt, eta, phi = rng.exponential(9, 30), rng.uniform(-0.6, 0.6, 30), rng.uniform(2.5, 3.8, 30)
    px, py, pz, energy = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), pt * np.cosh(eta)
    particles = Particles(offsets, None, px, py, pz, energy, None, None, None, None)
    inputs = np.delete(np.arange(30), [3, 20])
    found = cluster(particles, inputs, Jets(min_pt=10))
    jets = ak.unflatten(found.members, np.diff(found.member_offsets))
    for event, members in enumerate(ak.unflatten(jets, np.diff(found.offsets)).tolist()):
        own = inputs[(inputs >= offsets[event]) & (inputs < offsets[event + 1])]
        momenta = [vector.obj(px=px[i], py=py[i], pz=pz[i], E=energy[i]) for i in own]
        expected = [set(own[list(at)]) for jet, at in anti_kt(momenta, 0.4) if jet.pt > 10]
        assert list(map(set, members)) == expected
    assert len(jets) > 4


POINTS = st.lists(st.tuples(st.floats(-1, 1), st.floats(-np.pi, np.pi)), max_size=5)


@given(st.lists(st.tuples(POINTS, POINTS), min_size=1, max_size=4))
def test_near_pairs_stay_within_their_event_and_wrap_in_phi(events):
    def flatten(lists):
        rows = [(event, *point) for event, points in enumerate(lists) for point in points]
        _, eta, phi = np.array(rows).reshape(-1, 3).T
        return rows, Directions(np.cumsum([0, *map(len, lists)]), eta, eta, phi)

    (first, centres), (second, others) = map(flatten, zip(*events, strict=True))
    expected = [
        (i, j)
        for i, a in enumerate(first)
        for j, b in enumerate(second)
        if a[0] == b[0] and np.hypot(a[1] - b[1], np.angle(np.exp(1j * (a[2] - b[2])))) < 0.937
    ]
    assert list(zip(*near_pairs(centres, others, 0.937), strict=True)) == expected
