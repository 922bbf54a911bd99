import awkward as ak
import numpy as np
import pytest

from hcol.columns.particles.smearing import impact_noise
from hcol.columns.pdg import MASSES, Species
from hcol.kernels.hashing import mix
from hcol_holistic.durham import MAX_JETS, durham
from hcol_holistic.events import Events
from hcol_holistic.inputs import INPUTS, extended_inputs, paper_inputs
from hcol_holistic.selection_settings import SelectionSettings
from tests.hcol_holistic.toy_particles import muon, particle, process, random_event

Z = [muon(45, 0, 1, 1), muon(-46, 0, 2, -1)]


@pytest.mark.filterwarnings("ignore:dcut and exclusive jets")
def test_durham_jets_are_fastjets():
    fastjet = pytest.importorskip("fastjet")
    rng, sizes = np.random.default_rng(0), [7, 8, 30, 90]
    momenta = rng.normal(size=(3, sum(sizes))) * rng.exponential(3, sum(sizes))
    momenta = np.vstack([momenta, np.hypot(np.linalg.norm(momenta, axis=0), 0.14)])
    offsets = np.r_[0, np.cumsum(sizes)]
    ours = durham(momenta, offsets)
    particles = ak.unflatten(
        ak.zip(dict(zip(("px", "py", "pz", "E"), momenta, strict=True))), sizes
    )
    theirs = fastjet.ClusterSequence(
        particles, fastjet.JetDefinition0Param(fastjet.ee_kt_algorithm)
    )
    for count in range(1, MAX_JETS + 1):
        assert ours.distance[count - 1] == pytest.approx(theirs.exclusive_dmerge(count).to_numpy())
        for event, jets in enumerate(theirs.exclusive_jets(n_jets=count)):
            own = slice(*offsets[event : event + 2])
            energies = np.bincount(ours.jet[count - 1, own], momenta[3, own])
            assert energies == pytest.approx(sorted(jets.E.tolist(), reverse=True))


def test_with_fewer_particles_than_jets_each_is_its_own():
    momenta = np.array([[1, 0, 0, 1], [0, 3, 0, 3], [0, 0, 2, 2], [5, 0, 0, 5]], float).T
    clustering = durham(momenta, np.array([0, 3, 3, 4]))
    assert clustering.jet[2:].tolist() == [[2, 0, 1, 0]] * 4
    assert not clustering.distance[2:].any() and not clustering.distance[:, 1:].any()


def test_the_papers_inputs():
    hadrons = [particle(-10, 1, 0, born=(0, 0.2, 0)), particle(-10, -1, 0, Species.KAON, -1)]
    clouds = paper_inputs(process([[*hadrons, *Z]])[1])
    angle, pt = np.arctan(0.1), np.hypot(10, 1)
    # The axis is at φ = π, where Δφ must wrap.
    assert clouds.points[:2] == pytest.approx(np.array([[0, -angle], [0, angle]]), abs=1e-5)
    expected = [
        np.log(pt),
        np.log(pt),
        np.log(pt / 20),
        np.log(0.5),
        angle,
        np.arcsinh(200 / pt),
        0,
    ]
    assert clouds.features[0, 2:9] == pytest.approx(expected, abs=1e-3)
    assert clouds.features[1, 9:].tolist() == [-1, 0, 0, 0, 0, 1, 0, 0]
    assert clouds.sizes.tolist() == [4] and clouds.event_features.shape == (1, 0)


@pytest.mark.parametrize("change", ["turn", "mirror", "reorder"])
def test_the_extended_inputs_have_the_collisions_symmetries(change):
    def changed(own):
        if change == "turn":
            return own | {
                "px": 0.6 * own["px"] - 0.8 * own["py"],
                "py": 0.8 * own["px"] + 0.6 * own["py"],
            }
        return own | {"pz": -own["pz"], "dz": -own["dz"]} if change == "mirror" else own

    rng, step = np.random.default_rng(1), -1 if change == "reorder" else 1
    events = [random_event(rng) for _ in range(5)]
    before = extended_inputs(process(events)[1])
    after = extended_inputs(process([[*map(changed, event)][::step] for event in events])[1])
    assert after.event_features == pytest.approx(before.event_features, abs=2e-3)
    features = after.features.reshape(5, 32, -1)[:, ::step].reshape(before.features.shape)
    assert features == pytest.approx(before.features, abs=2e-3)


@pytest.mark.parametrize("make", INPUTS.values())
def test_degenerate_events_keep_every_particle_and_stay_finite(make):
    photon, twin = particle(0, 0, 5, Species.PHOTON, 0), particle(1, 2, 3, born=(1, 0, 0))
    still = particle(0, 0, 0) | {"energy": 0.0}
    events = [
        Z,
        [*Z, photon],
        [*Z, twin, twin],
        [*Z, still],
        random_event(np.random.default_rng(0), 300),
    ]
    rows = process(events)[1]
    together = make(rows)
    assert together.usable().all() and together.sizes.tolist() == list(map(len, events))
    alone = make(rows.slice(2, 1))
    assert np.array_equal(alone.features, together.take(np.array([2])).features)


def test_four_jets_give_the_bosons_masses():
    light = (125 - 80.4) / 2
    jets = [(40.2, 0, 0), (-40.2, 0, 0), (0, light, 0), (0, -light, 0)]
    rows = process([[*Z, *(particle(*jet) for jet in jets)]])[1].to_pylist()[0]
    assert (rows["w_mass"], rows["w_other_mass"]) == pytest.approx((80.4, 44.6), abs=0.01)
    assert rows["n_jets"] == 4 and rows["jet1_of_4_energy"] == pytest.approx(40.2 / 125, abs=1e-4)


def test_a_heavy_flavour_vertex_is_told_from_a_k_short():
    kick = np.sqrt(0.497611**2 / 4 - MASSES[Species.PION] ** 2)
    k_short = [particle(4, sign * kick, 0, charge=sign, born=(20, 0, 0)) for sign in (1, -1)]
    charm = [particle(x, -5, z, born=(0, -2, 0)) for x, z in ((0.5, 0), (-0.5, 0.3), (0.1, -0.6))]
    rows = process([[*Z, *k_short, *charm, particle(0, 9, 1)]])[1]
    found = Events.of_skim(rows).candidates.vertices
    assert found.is_strange.tolist() == [True, True, False, False, False, False]
    assert found.partners.tolist() == [0, 0, 2, 2, 2, 0]
    assert found.flight[2:5] == pytest.approx(2, rel=0.02)


def test_significances_use_the_width_that_tracks_are_smeared_by():
    error = process([[*Z, particle(0.3, 0.4, 1.2)]])[1]["particle_impact_error"][0][2].as_py()
    track = np.full(20_000, 0.5), np.full(20_000, 1.2), mix(np.arange(20_000))
    assert impact_noise(SelectionSettings().impact, *track)[0].std() == pytest.approx(
        error, rel=0.02
    )
