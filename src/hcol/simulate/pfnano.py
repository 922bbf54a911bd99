"""Leptons, jets and jet constituents, under the names and types of CMS's PFNano.

`shards` makes them from the particles that `response` reconstructs. Jets are fastjet's anti-kt
jets, with a flavour and a b tag.
"""

from typing import NamedTuple

import numpy as np

from hcol.columns.particles.model import Particles
from hcol.columns.particles.smearing import Draw, hash_entries
from hcol.columns.pdg import CODES, MASSES, Species, heaviest_quark
from hcol.columns.records import Records, gather_rows, offsets_after, row_of_each
from hcol.errors import import_extra
from hcol.kernels.hashing import uniform
from hcol.simulate.settings import Detector, Jets
from hcol.simulate.truth import Truth


class Directions(NamedTuple):
    """A list per event."""

    offsets: np.ndarray
    pt: np.ndarray
    eta: np.ndarray
    phi: np.ndarray

    def at(self, kept: np.ndarray) -> "Directions":
        """Those at these ascending positions."""
        offsets = offsets_after(self.offsets, kept)
        return Directions(offsets, self.pt[kept], self.eta[kept], self.phi[kept])


def directions(offsets: np.ndarray, px: np.ndarray, py: np.ndarray, pz: np.ndarray) -> Directions:
    pt = np.sqrt(px**2 + py**2)
    return Directions(offsets, pt, np.arcsinh(pz / pt), np.arctan2(py, px))


def near_pairs(
    centres: Directions, others: Directions, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each centre and each other of its event with ΔR < `radius`."""
    pair_offsets, other = gather_rows(others.offsets, row_of_each(centres.offsets))
    centre = row_of_each(pair_offsets)
    delta_phi = np.pi - abs(np.pi - abs(centres.phi[centre] - others.phi[other]))
    near = (centres.eta[centre] - others.eta[other]) ** 2 + delta_phi**2 < radius**2
    return centre[near], other[near]


#: A softer b or c hadron does not give a jet its flavour.
_MIN_HADRON_PT = 5.0


class Clustering(NamedTuple):
    """Events × jets, ordered by pT, × the positions of their `members` among the particles."""

    offsets: np.ndarray
    member_offsets: np.ndarray
    members: np.ndarray


def cluster(particles: Particles, inputs: np.ndarray, settings: Jets) -> Clustering:
    """Cluster the particles at the ascending positions `inputs`."""
    fastjet = import_extra("fastjet", "sim")
    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    offsets = offsets_after(particles.offsets, inputs)
    columns = {"px": particles.px, "py": particles.py, "pz": particles.pz, "E": particles.energy}
    momenta = {name: column[inputs].astype(np.float64) for name, column in columns.items()}
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, settings.radius)
    sequence = fastjet.ClusterSequence(Records(offsets, momenta).to_awkward(), definition)
    local = sequence.constituent_index(settings.min_pt).layout

    event = row_of_each(local.offsets.data)
    jet = row_of_each(local.content.offsets.data)
    members = local.content.content.data[: len(jet)] + offsets[event[jet]]
    px, py = (np.bincount(jet, momenta[name][members], len(event)) for name in ("px", "py"))
    order = np.lexsort((-np.hypot(px, py), event))
    member_offsets, ordered = gather_rows(local.content.offsets.data.astype(np.int64), order)
    return Clustering(local.offsets.data.astype(np.int64), member_offsets, inputs[members[ordered]])


def hadron_flavour(jets: Directions, truth: Truth, radius: float) -> np.ndarray:
    """5 for a jet with a b hadron in its cone, else 4 with a c hadron, else 0."""
    quark = heaviest_quark(truth.pdg)
    heavy = np.flatnonzero((quark == 4) | (quark == 5))
    heavy = heavy[np.hypot(truth.px[heavy], truth.py[heavy]) > _MIN_HADRON_PT]
    hadrons = directions(
        offsets_after(truth.offsets, heavy), truth.px[heavy], truth.py[heavy], truth.pz[heavy]
    )
    jet, hadron = near_pairs(jets, hadrons, radius)
    flavour = np.zeros(len(jets.pt), np.int32)
    np.maximum.at(flavour, jet, quark[heavy[hadron]])
    return flavour


def btag_score(
    jets: Directions, flavour: np.ndarray, event_hash: np.ndarray, detector: Detector
) -> np.ndarray:
    """uᵏ for a uniform u, with k such that each flavour passes the threshold as often as set."""
    settings = detector.jets
    efficiency = np.select(
        [flavour == 5, flavour == 4],
        [settings.b_efficiency, settings.c_efficiency],
        settings.light_efficiency,
    )
    draws = uniform(hash_entries(event_hash, jets.offsets), Draw.B_TAG)
    score = draws ** (np.log(settings.btag_threshold) / np.log1p(-efficiency))
    return score * (abs(jets.eta) < detector.tracker.max_eta)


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
