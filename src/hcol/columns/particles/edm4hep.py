"""Particles from EDM4hep files, under the collection names that k4SimDelphes gives."""

from collections.abc import Collection

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import to_host
from hcol.columns.particles.formats import ParticleFormat, host_collection, oriented_d0
from hcol.columns.particles.settings import ParticleReading
from hcol.columns.pdg import CODES, MASSES, Species, species_of
from hcol.columns.records import Records, row_of_each
from hcol.errors import InputError

_RECO = "ReconstructedParticles"
_MEMBERS = (
    *("momentum.x", "momentum.y", "momentum.z", "energy"),
    *("charge", "mass", "tracks_begin", "tracks_end"),
)
_FIRST_STATE = "EFlowTrack.trackStates_begin"
_TRUE_PDG = "Particle.PDG"
_WEIGHT = "EventHeader.weight"
#: What each branch is called, from the newest generation of the format to the oldest.
_NAMES = {
    "pdg": (f"{_RECO}.PDG", f"{_RECO}.type"),
    "track": (f"_{_RECO}_tracks.index", f"{_RECO}#1.index"),
    "d0": ("_EFlowTrack_trackStates.D0", "EFlowTrack_1.D0"),
    "z0": ("_EFlowTrack_trackStates.Z0", "EFlowTrack_1.Z0"),
    "covariance": (
        "_EFlowTrack_trackStates.covMatrix.values[21]",
        "_EFlowTrack_trackStates.covMatrix[21]",
        "EFlowTrack_1.covMatrix[21]",
        "EFlowTrack_1.covMatrix[15]",
    ),
    "linked_reco": (
        "_RecoMCLink_from.index",
        "_MCRecoAssociations_from.index",
        "_MCRecoAssociations_rec.index",
        "MCRecoAssociations#0.index",
    ),
    "linked_truth": (
        "_RecoMCLink_to.index",
        "_MCRecoAssociations_to.index",
        "_MCRecoAssociations_sim.index",
        "MCRecoAssociations#1.index",
    ),
}
_TRACK_SPECIES = np.array(
    [Species.ELECTRON, Species.MUON, Species.PION, Species.KAON, Species.PROTON]
)


class Edm4hepParticles(ParticleFormat):
    name = "EDM4hep"
    signature = f"{_RECO}.energy"

    def __init__(self, available: Collection[str], reading: ParticleReading) -> None:
        super().__init__(available, reading)
        self._names = {
            role: next((name for name in names if name in available), names[0])
            for role, names in _NAMES.items()
        }
        self._reco = [*(f"{_RECO}.{member}" for member in _MEMBERS), self._names["pdg"]]
        self._reads_covariance = bool(reading.impact) or self._names["covariance"] in available

    def columns(self) -> list[str]:
        roles = ["track", "d0", "z0"]
        names = [*self._reco, _FIRST_STATE]
        if self._reads_covariance:
            roles.append("covariance")
        if self.reading.ideal_identity:
            roles += ["linked_reco", "linked_truth"]
            names.append(_TRUE_PDG)
        if _WEIGHT in self.available:
            names.append(_WEIGHT)
        return names + [self._names[role] for role in roles]

    def particles(self, branches: Branches) -> Records:
        offsets, px, py, pz, energy, charge, mass, first_track, end_track, pdg = host_collection(
            branches, *self._reco
        )
        charged = charge != 0
        # Tracks usually have no code, only the mass that was assumed for them.
        midpoints = (MASSES[_TRACK_SPECIES][1:] + MASSES[_TRACK_SPECIES][:-1]) / 2
        assumed = CODES[_TRACK_SPECIES[np.searchsorted(midpoints, mass)]]
        species = species_of(np.where(charged & (pdg == 0), assumed, pdg), charged)
        if self.reading.ideal_identity:
            at, true_pdg = self._linked_truth(branches, offsets)
            at, true_pdg = at[charged[at]], true_pdg[charged[at]]
            species[at] = species_of(true_pdg, charged[at])
            with_true_mass = np.sqrt(px**2 + py**2 + pz**2 + MASSES[species] ** 2)
            energy = np.where(charged, with_true_mass, energy)

        columns = {"px": px, "py": py, "pz": pz, "energy": energy}
        columns |= {"charge": np.rint(charge), "species": species}
        tracked = np.flatnonzero(charged & (end_track > first_track))
        event = row_of_each(offsets)[tracked]
        for name, values in self._impacts(branches, event, first_track[tracked]).items():
            columns[name] = np.zeros(len(px), values.dtype)
            columns[name][tracked] = values
        return Records(offsets, columns)

    def weights(self, branches: Branches) -> np.ndarray:
        if _WEIGHT not in self.available:
            return np.ones(len(branches), np.float32)
        return host_collection(branches, _WEIGHT)[1]

    def _impacts(
        self, branches: Branches, event: np.ndarray, reference: np.ndarray
    ) -> dict[str, np.ndarray]:
        track = _follow(branches, self._names["track"], event, reference)
        state = _follow(branches, _FIRST_STATE, event, track)
        offsets, d0, z0 = host_collection(branches, self._names["d0"], self._names["z0"])
        at = _positions(branches, self._names["d0"], offsets, event, state)
        if not self._reads_covariance:
            # Nothing says how the tracks were made, so they are taken to follow EDM4hep's rule.
            return {"d0": -d0[at], "dz": z0[at]}
        matrices = ak.flatten(branches.array(self._names["covariance"]))
        variance, with_phi = (to_host(matrices[:, i].layout.to_backend_array())[at] for i in (0, 1))
        return {"d0": oriented_d0(d0[at], with_phi != 0), "dz": z0[at], "unsmeared": variance == 0}

    def _linked_truth(
        self, branches: Branches, reco_offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The position of each linked particle, and the PDG code that it is linked to."""
        offsets, reco, truth = host_collection(
            branches, self._names["linked_reco"], self._names["linked_truth"]
        )
        # An unset end of a link has a negative index.
        complete = (reco >= 0) & (truth >= 0)
        event = row_of_each(offsets)[complete]
        at = _positions(branches, _RECO, reco_offsets, event, reco[complete])
        return at, _follow(branches, _TRUE_PDG, event, truth[complete])


def _follow(branches: Branches, name: str, event: np.ndarray, index: np.ndarray) -> np.ndarray:
    offsets, values = host_collection(branches, name)
    return values[_positions(branches, name, offsets, event, index)]


def _positions(
    branches: Branches, name: str, offsets: np.ndarray, event: np.ndarray, index: np.ndarray
) -> np.ndarray:
    positions = offsets[event] + index
    if ((index < 0) | (positions >= offsets[event + 1])).any():
        raise InputError(
            f"{branches.origin.path}: a reference leads outside {name}, so the file is damaged or "
            "keeps these objects in another collection"
        )
    return positions
