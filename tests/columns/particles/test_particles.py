import awkward as ak
import numpy as np
import pytest
import uproot
import vector

import hcol
from hcol.columns.branches import Origin
from hcol.columns.io.sources import FileBranches, open_source
from hcol.columns.nanoevents import branches_of
from hcol.columns.particles.model import FIELDS
from hcol.columns.particles.reading import identity_of, particle_columns, particles_of, weights_of
from hcol.columns.particles.settings import ParticleReading
from hcol.columns.pdg import Species
from hcol.errors import InputError
from hcol.kernels.hashing import mix
from hcol.stats.roc import roc_curve

ZH, ZZ = "delphes/cepc_mumuH_bb.root", "delphes/cepc_ZZ_mumuqq.root"
OLD_EDM, NEW_EDM = "edm4hep/test_FCC_Winter2023.root", "edm4hep/p8_ee_WW_ecm240_edm4hep.root"
IMPACT = {"constant": 0.005, "scattering": 0.01}
EVERY_STEP = ParticleReading(ideal_identity=True, impact=IMPACT, from_primary_vertex=True)


def stored(path, tree, *names):
    with uproot.open({path: tree}) as events:
        return [events[name].array() for name in names]


def hcol_events(tracks, version=1):
    """Events in hcol's own layout, from each track's (d0, dz)."""
    counts, (d0, dz) = (
        list(map(len, tracks)),
        np.concatenate([np.zeros((0, 2)), *filter(len, tracks)]).T,
    )
    columns = dict.fromkeys(FIELDS, np.ones(len(d0))) | {"d0": d0, "dz": dz}
    numbers = np.arange(len(tracks))
    flat = dict.fromkeys(("run", "luminosityBlock", "event", "genWeight"), numbers)
    flat["hcolFormatVersion"] = np.full(len(tracks), version)
    return branches_of(ak.Array({**flat, "Particle": ak.unflatten(ak.zip(columns), counts)}))


@pytest.mark.parametrize(("name", "count"), [(OLD_EDM, 5953), (NEW_EDM, 620)])
def test_each_edm4hep_generation(data, name, count):
    particles = hcol.read_particles(data / name)
    assert particles.fields == list(FIELDS) and ak.count(particles.px) == count
    assert all(ak.all(np.isfinite(particles[field])) for field in FIELDS)
    states = "EFlowTrack_1" if name == OLD_EDM else "_EFlowTrack_trackStates"
    energy, d0, z0 = stored(
        data / name, "events", "ReconstructedParticles.energy", f"{states}.D0", f"{states}.Z0"
    )
    assert particles.energy.tolist() == energy.tolist()
    tracks, neutrals = particles[particles.charge != 0], particles[particles.charge == 0]
    assert ak.sort(tracks.d0).tolist() == ak.sort(-d0).tolist()
    assert ak.sort(tracks.dz).tolist() == ak.sort(z0).tolist()
    assert not ak.any(neutrals.d0) and not ak.any(neutrals.dz)
    assert set(ak.flatten(neutrals.species)) == {Species.PHOTON, Species.NEUTRAL_HADRON}
    assert set(ak.flatten(tracks.species)) == {Species.ELECTRON, Species.MUON, Species.PION}


def test_ideal_identity_follows_the_truth_link(data):
    particles = hcol.read_particles(data / OLD_EDM, ideal_identity=True)
    reco, truth, pdg = stored(
        data / OLD_EDM,
        "events",
        *("MCRecoAssociations#0.index", "MCRecoAssociations#1.index", "Particle.PDG"),
    )
    linked, codes = ak.flatten(particles[reco]), abs(ak.flatten(pdg[truth]))
    for code, species in ((13, "MUON"), (11, "ELECTRON"), (321, "KAON"), (2212, "PROTON")):
        tracks = linked[(codes == code) & (linked.charge != 0)]
        assert len(tracks) > 50 and ak.all(tracks.species == getattr(Species, species))
    slow = tracks[tracks.energy < 5]
    mass = np.sqrt(slow.energy**2 - slow.px**2 - slow.py**2 - slow.pz**2)
    np.testing.assert_allclose(mass, 0.9383, atol=1e-3)


def test_delphes_tracks_photons_and_neutral_hadrons(data):
    particles = hcol.read_particles(data / ZH)
    track = [f"EFlowTrack.{name}" for name in ("PT", "Eta", "Phi", "Mass", "D0", "PID")]
    pt, eta, phi, mass, d0, pdg = stored(data / ZH, "Delphes", *track)
    expected = vector.zip({"pt": pt, "eta": eta, "phi": phi, "mass": mass})
    tracks = particles[particles.charge != 0]
    for name in ("px", "py", "pz", "energy"):
        found, wanted = ak.flatten(tracks[name]), ak.flatten(getattr(expected, name))
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(ak.flatten(tracks.d0), ak.flatten(d0), atol=1e-6)
    assert (tracks.species == Species.KAON).tolist() == (abs(pdg) == 321).tolist()
    for species, name in (("PHOTON", "EFlowPhoton.E"), ("NEUTRAL_HADRON", "EFlowNeutralHadron.E")):
        (energy,) = stored(data / ZH, "Delphes", name)
        found = particles.energy[particles.species == getattr(Species, species)]
        assert ak.all(ak.isclose(found, energy, rtol=1e-4))


def test_delphes_placeholder_tracks_have_no_momentum(data):
    particles = hcol.read_particles(data / "delphes/pp_eflow.root", impact=IMPACT)
    assert all(ak.all(np.isfinite(particles[field])) for field in FIELDS)
    assert ak.sum(particles.energy == 0) == 374


# A track from (1, 0) mm along +y, so that (x p_y - y p_x) / pT is +1 mm.
def test_delphes_d0_has_one_sign_whichever_module_wrote_it():
    track = {"PT": 5.0, "Eta": 0.0, "Phi": np.pi / 2, "Charge": 1, "PID": 211, "DZ": 2.0}
    propagated, smeared, fitted = (
        track | {"D0": d0, "ErrorD0": error, "ErrorD0Phi": with_phi}
        for d0, error, with_phi in [(1.0, 0.0, 0.0), (1.0, 0.01, 0.0), (-1.0, 0.01, -1e-6)]
    )
    tracks = ak.Array([[propagated, smeared, fitted]])
    columns = {f"EFlowTrack.{name}": tracks[name] for name in tracks.fields}
    for kind in ("EFlowPhoton", "EFlowNeutralHadron"):
        columns |= {f"{kind}.{name}": tracks.PT[:, :0] for name in ("ET", "Eta", "Phi")}
    particles = particles_of(branches_of(ak.Array(columns | {"Event.Weight": [[1.0]]})))
    assert (particles.d0.tolist(), particles.dz.tolist()) == ([1, 1, 1], [2, 2, 2])


@pytest.mark.parametrize(
    ("reco", "truth"),
    [
        ("_RecoMCLink_from", "_RecoMCLink_to"),
        ("_MCRecoAssociations_from", "_MCRecoAssociations_to"),
        ("_MCRecoAssociations_rec", "_MCRecoAssociations_sim"),
        ("MCRecoAssociations#0", "MCRecoAssociations#1"),
    ],
)
def test_edm4hep_d0_has_that_sign_too_and_each_name_of_the_truth_link_is_read(reco, truth):
    covariance = np.zeros((1, 3, 21))
    covariance[0, 1:, 0], covariance[0, 2, 1] = 1e-4, -1e-6
    same = {"momentum.x": 0.0, "momentum.y": 5.0, "momentum.z": 0.0, "energy": 5.0, "mass": 0.14}
    members = {name: [value] * 3 for name, value in (same | {"charge": 1.0, "PDG": 0}).items()}
    members |= {"tracks_begin": [0, 1, 2], "tracks_end": [1, 2, 3]}
    columns = {f"ReconstructedParticles.{name}": values for name, values in members.items()} | {
        "_ReconstructedParticles_tracks.index": [0, 1, 2],
        "EFlowTrack.trackStates_begin": [0, 1, 2],
        "_EFlowTrack_trackStates.D0": [1.0, 1.0, -1.0],
        "_EFlowTrack_trackStates.Z0": [2.0, 2.0, 2.0],
        "_EFlowTrack_trackStates.covMatrix.values[21]": covariance[0].tolist(),
        f"{reco}.index": [0, 1, 2],
        f"{truth}.index": [1, 2, 0],
        "Particle.PDG": [2212, 321, -13],
    }
    particles = particles_of(branches_of(ak.Array([columns])), ParticleReading(ideal_identity=True))
    assert (particles.d0.tolist(), particles.dz.tolist()) == ([1, 1, 1], [2, 2, 2])
    assert particles.species.tolist() == [Species.KAON, Species.MUON, Species.PROTON]


@pytest.mark.parametrize("name", [ZH, OLD_EDM])
def test_displaced_tracks_of_b_jets_start_ahead_of_the_collision(data, name):
    particles = hcol.read_particles(data / name)
    particles = particles[(particles.species != Species.MUON) | (particles.energy < 15)]
    momenta = vector.zip({name: particles[name] for name in ("px", "py", "pz")})
    tracks = (abs(particles.d0) > 0.05) & (abs(particles.d0) < 5)
    track, other = ak.unzip(ak.cartesian([momenta[tracks], momenta], nested=True))
    jet = ak.sum(other[track.deltaangle(other) < 0.8], axis=-1)
    turn = jet.px * momenta[tracks].py - jet.py * momenta[tracks].px
    assert ak.mean(particles.d0[tracks] * turn > 0) > 0.75


def prompt_auc(higgs, other):
    """How well the size of the impact parameters below a micrometre tells two samples apart."""
    sizes = [abs(values[abs(values) < 1e-3]) for values in (higgs, other)]
    scores = np.concatenate([ak.fill_none(ak.mean(size < 1e-12, axis=1), 0) for size in sizes])
    return roc_curve(scores.to_numpy(), np.arange(len(scores)) >= len(higgs)).auc


@pytest.mark.parametrize("field", ["d0", "dz"])
def test_the_higgs_bosons_flight_cannot_leak_the_label(data, field):
    raw = [stored(data / name, "Delphes", f"EFlowTrack.{field.upper()}")[0] for name in (ZH, ZZ)]
    assert prompt_auc(*raw) > 0.95
    for name, values in zip((ZH, ZZ), raw, strict=True):
        particles = hcol.read_particles(data / name)
        prompt = ak.flatten(particles[field][particles.charge != 0][abs(values) < 1e-8]).to_numpy()
        # Every bit is the same, the sign of zero too.
        assert len(prompt) > 1000 and not prompt.view(np.uint32).any()


def test_the_flight_is_hidden_in_every_format():
    particles = particles_of(hcol_events([[(5e-11, -5e-11), (2e-6, -0.5)]]))
    assert particles.d0.tolist() == [0, np.float32(2e-6)] and particles.dz.tolist() == [0, -0.5]


def test_only_tracks_without_an_error_are_smeared(data):
    before, after = hcol.read_particles(data / ZZ), hcol.read_particles(data / ZZ, impact=IMPACT)
    assert ak.all((before.d0 == after.d0)[before.charge == 0])
    fast = (before.charge != 0) & (np.hypot(before.px, before.py) > 15) & (abs(before.d0) < 1)
    assert ak.std((after.d0 - before.d0)[fast]) == pytest.approx(0.005, rel=0.06)
    for name in (OLD_EDM, NEW_EDM):
        smeared = hcol.read_particles(data / name, impact=IMPACT)
        assert smeared.tolist() == hcol.read_particles(data / name).tolist()


def test_dz_from_the_primary_vertex(data):
    tracks = [[], [(0.001, 0.5), (2, 9), (0.002, 0.5), (3, 8), (-1, 7)], [], [(0, -3)], []]
    centred = particles_of(hcol_events(tracks), ParticleReading(from_primary_vertex=True))
    assert centred.dz.tolist() == [0, 8.5, 0, 7.5, 6.5, 0]
    particles = hcol.read_particles(data / OLD_EDM, from_primary_vertex=True)
    muons = particles[(particles.species == Species.MUON) & (particles.energy > 30)]
    assert np.percentile(abs(ak.flatten(muons.dz)), 80) < 0.02


@pytest.mark.parametrize("name", [ZH, OLD_EDM, NEW_EDM])
def test_chunks_of_the_declared_columns_give_the_whole_files_values(data, name):
    with open_source(str(data / name)) as source:
        source.names = particle_columns(source.names, EVERY_STEP)
        origin = Origin("sample", source.path, source.file_id)
        whole, *chunks = (
            FileBranches(source, origin, *span) for span in ((0, 10), (0, 3), (3, 3), (3, 10))
        )
        expected = particles_of(whole, EVERY_STEP)
        parts = [particles_of(chunk, EVERY_STEP) for chunk in chunks]
        assert weights_of(whole).tolist() == [1] * 10
        assert (mix(*identity_of(whole).values()) == expected.event_hash).all()
    for field in ("event_hash", *FIELDS):
        joined = np.concatenate([getattr(part, field) for part in parts])
        np.testing.assert_array_equal(joined, getattr(expected, field))
    assert len(set(expected.event_hash)) == 10


def test_files_without_whole_events_are_refused(data):
    with pytest.raises(InputError, match=r"pfnano\.root has none of the branches"):
        hcol.read_particles(data / "nanoaod/pfnano.root")


def test_missing_branches_and_other_versions_are_named():
    with pytest.raises(InputError, match=r"looks like Delphes, but lacks EFlowTrack\.PT"):
        particles_of(branches_of(ak.Array({"Event.Weight": [[1.0]]})))
    with pytest.raises(InputError, match="version 1"):
        particles_of(hcol_events([[(0, 0)]], version=2))


def test_a_reference_outside_its_event_is_an_error(data):
    with open_source(str(data / NEW_EDM)) as source:
        file = FileBranches(source, Origin("sample", source.path, source.file_id), 0, 3)
        columns = {name: file.array(name) for name in particle_columns(source.names)}
    columns["_ReconstructedParticles_tracks.index"] = (
        columns["_ReconstructedParticles_tracks.index"] + 1
    )
    with pytest.raises(InputError, match="a reference leads outside"):
        particles_of(branches_of(ak.Array(columns)))
