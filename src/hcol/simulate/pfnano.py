"""Leptons, jets and jet constituents, under the names and types of CMS's PFNano."""

import numpy as np

from hcol.columns.particles.model import Particles
from hcol.columns.particles.smearing import Draw, hash_entries
from hcol.columns.pdg import CODES, MASSES, Species
from hcol.columns.records import Records, offsets_after, row_of_each
from hcol.kernels.hashing import uniform
from hcol.simulate.geometry import Directions, directions, near_pairs
from hcol.simulate.jets import btag_score, cluster, hadron_flavour
from hcol.simulate.settings import Detector
from hcol.simulate.truth import Truth

_TIGHT = 4


def pfnano_collections(
    particles: Particles, truth: Truth, detector: Detector
) -> dict[str, Records]:
    """`Muon`, `Electron`, `Jet`, `PFCands` and `JetPFCands`, each events × records."""
    seen = directions(particles.offsets, particles.px, particles.py, particles.pz)
    settings = detector.leptons
    draws = uniform(hash_entries(particles.event_hash, particles.offsets), Draw.LEPTON_ID)
    hard = seen.pt > settings.min_pt

    in_chambers = abs(seen.eta) < settings.muon_max_eta
    muons = np.flatnonzero((particles.species == Species.MUON) & hard & in_chambers)
    muon_isolation = _isolation(seen, muons, 0.4)
    medium = draws[muons] < settings.muon_id_efficiency

    electrons = np.flatnonzero((particles.species == Species.ELECTRON) & hard)
    electron_isolation = _isolation(seen, electrons, 0.3)
    tight = draws[electrons] < settings.electron_id_efficiency
    tight &= electron_isolation < settings.max_isolation

    clustered = np.ones(len(seen.pt), bool)
    clustered[muons[medium & (muon_isolation < settings.max_isolation)]] = False
    clustered[electrons[tight]] = False
    return {
        "Muon": _leptons(particles, seen, muons, mediumId=medium, pfRelIso04_all=muon_isolation),
        "Electron": _leptons(
            particles, seen, electrons, cutBased=_TIGHT * tight, pfRelIso03_all=electron_isolation
        ),
        **_jets(particles, seen, np.flatnonzero(clustered), truth, detector),
    }


def _isolation(seen: Directions, leptons: np.ndarray, radius: float) -> np.ndarray:
    """The pT of everything else in each lepton's cone, over its own."""
    lepton, other = near_pairs(seen.at(leptons), seen, radius)
    around = np.bincount(lepton, seen.pt[other] * (other != leptons[lepton]), len(leptons))
    return around / seen.pt[leptons]


def _leptons(
    particles: Particles, seen: Directions, at: np.ndarray, **quality: np.ndarray
) -> Records:
    offsets = offsets_after(seen.offsets, at)
    order = np.lexsort((-seen.pt[at], row_of_each(offsets)))
    columns = _candidates(particles, seen, at) | quality
    return _collection(offsets, **{name: column[order] for name, column in columns.items()})


def _candidates(particles: Particles, seen: Directions, at: np.ndarray) -> dict[str, np.ndarray]:
    species, charge = particles.species[at], particles.charge[at]
    # As in CMS's particle flow, every charged hadron is taken for a pion.
    species[(species == Species.KAON) | (species == Species.PROTON)] = Species.PION
    sign = np.where(charge == 0, 1, np.sign(charge)) * np.where(species <= Species.ELECTRON, -1, 1)
    return {
        "pt": seen.pt[at],
        "eta": seen.eta[at],
        "phi": seen.phi[at],
        "mass": MASSES[species],
        "charge": charge,
        "pdgId": sign * CODES[species],
    }


def _jets(
    particles: Particles, seen: Directions, inputs: np.ndarray, truth: Truth, detector: Detector
) -> dict[str, Records]:
    offsets, member_offsets, members = cluster(particles, inputs, detector.jets)
    jet = row_of_each(member_offsets)
    px, py, pz, energy = (
        np.bincount(jet, column[members], offsets[-1])
        for column in (particles.px, particles.py, particles.pz, particles.energy)
    )
    jets = directions(offsets, px, py, pz)
    flavour = hadron_flavour(jets, truth, detector.jets.radius)
    link_offsets = member_offsets[offsets]
    event = row_of_each(link_offsets)
    return {
        "Jet": _collection(
            offsets,
            pt=jets.pt,
            eta=jets.eta,
            phi=jets.phi,
            mass=np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0)),
            btagDeepFlavB=btag_score(jets, flavour, particles.event_hash, detector),
            hadronFlavour=flavour,
            nConstituents=np.diff(member_offsets),
        ),
        "PFCands": _collection(link_offsets, **_candidates(particles, seen, members)),
        "JetPFCands": _collection(
            link_offsets,
            jetIdx=jet - offsets[event],
            pFCandsIdx=np.arange(len(members)) - link_offsets[event],
        ),
    }


def _collection(offsets: np.ndarray, **columns: np.ndarray) -> Records:
    types: dict[str, type] = {"f": np.float32, "i": np.int32, "b": np.bool_}
    typed: dict[str, np.ndarray] = {
        name: column.astype(types[column.dtype.kind]) for name, column in columns.items()
    }
    return Records(offsets, typed)
