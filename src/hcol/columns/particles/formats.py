"""How hcol's own samples, Delphes and EDM4hep store particles. `reading` picks one for each file.

EDM4hep's collections have the names that k4SimDelphes gives them.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import to_host
from hcol.columns.layouts.readers import WEIGHT, entry_numbers, read_collection
from hcol.columns.particles.model import FIELDS, FORMAT_VERSION, VERSION_BRANCH
from hcol.columns.particles.settings import ParticleReading
from hcol.columns.pdg import CODES, MASSES, Species, species_of
from hcol.columns.records import Records, merge_rows, row_of_each
from hcol.errors import InputError


class ParticleFormat(ABC):
    name: str
    #: A branch that only this format has.
    signature: str
    #: The branch that lists each event's weight, if the file has it.
    weight: str

    def __init__(self, available: Collection[str], reading: ParticleReading) -> None:
        self.available, self.reading = available, reading

    @abstractmethod
    def columns(self) -> list[str]:
        """Every branch that the other methods read."""

    @abstractmethod
    def particles(self, branches: Branches) -> Records:
        """`FIELDS`; if `reading.impact` is set, also whether each is an `unsmeared` track."""

    def weights(self, branches: Branches) -> np.ndarray:
        if self.weight not in self.available:
            return np.ones(len(branches), np.float32)
        return host_collection(branches, self.weight)[1]

    def numbers(self, branches: Branches) -> list[np.ndarray]:
        """Run, block and event. Most simulations number every file from 0, so the file is named."""
        return entry_numbers(branches, np.arange(len(branches)))


def host_collection(branches: Branches, *names: str) -> list[np.ndarray]:
    """The offsets that these branches share, and the values of each."""
    return [to_host(buffer) for buffer in read_collection(branches, *names)]


def oriented_d0(stored: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """(x p_y - y p_x) / pT, which is what most of Delphes's modules store.

    A helix with a full covariance is `fitted`, and has the opposite sign. Those come from Delphes's
    TrackCovariance and from real tracking. k4SimDelphes copies either kind as it is.
    """
    return np.where(fitted, -stored, stored)


class HcolParticles(ParticleFormat):
    name = "hcol particles"
    signature = "Particle_species"
    _fields = tuple(f"Particle_{field}" for field in FIELDS)
    _numbers = ("run", "luminosityBlock", "event")

    def columns(self) -> list[str]:
        return [*self._fields, *self._numbers, "genWeight", VERSION_BRANCH]

    def particles(self, branches: Branches) -> Records:
        if (to_host(branches.flat(VERSION_BRANCH)) != FORMAT_VERSION).any():
            raise InputError(
                f"{branches.origin.path} is not in version {FORMAT_VERSION} of hcol's format: "
                "simulate it again, or use the hcol that wrote it"
            )
        offsets, *values = host_collection(branches, *self._fields)
        unsmeared = np.zeros(offsets[-1], bool)
        return Records(offsets, dict(zip(FIELDS, values, strict=True), unsmeared=unsmeared))

    def weights(self, branches: Branches) -> np.ndarray:
        return to_host(branches.flat("genWeight"))

    def numbers(self, branches: Branches) -> list[np.ndarray]:
        return [to_host(branches.flat(name)) for name in self._numbers]


_TRACKS = [f"EFlowTrack.{name}" for name in ("PT", "Eta", "Phi", "Charge", "PID", "D0", "DZ")]
_TRACK_ERROR = "EFlowTrack.ErrorD0"
# Only the module TrackCovariance fills these. Files from before Delphes 3.5 have neither.
_FITTED = ("EFlowTrack.ErrorD0Phi", "EFlowTrack.ErrorC")
_DEPOSITS = {
    species: [f"{collection}.{name}" for name in ("ET", "Eta", "Phi")]
    for species, collection in (
        (Species.PHOTON, "EFlowPhoton"),
        (Species.NEUTRAL_HADRON, "EFlowNeutralHadron"),
    )
}


class DelphesParticles(ParticleFormat):
    """Tracks, which include the leptons, then photons, then neutral hadrons."""

    name = "Delphes"
    signature = weight = WEIGHT

    def columns(self) -> list[str]:
        deposits = [name for names in _DEPOSITS.values() for name in names]
        return [*self._track_columns(), *self._fitted_columns(), *deposits, WEIGHT]

    def particles(self, branches: Branches) -> Records:
        offsets, pt, eta, phi, charge, pdg, d0, dz, *error = host_collection(
            branches, *self._track_columns()
        )
        for name in self._fitted_columns():
            d0 = oriented_d0(d0, host_collection(branches, _TRACKS[0], name)[-1] != 0)
        species = species_of(pdg, np.ones(len(pdg), bool))
        tracks = _momenta(pt, eta, phi, MASSES[species])
        tracks |= {"charge": charge, "d0": d0, "dz": dz, "species": species}
        if error:
            tracks["unsmeared"] = error[0] == 0
        parts = [Records(offsets, tracks)]
        for kind, names in _DEPOSITS.items():
            offsets, pt, eta, phi = host_collection(branches, *names)
            deposits = {name: np.zeros(len(pt), column.dtype) for name, column in tracks.items()}
            deposits["species"][:] = kind
            parts.append(Records(offsets, deposits | _momenta(pt, eta, phi, np.float32(0))))
        return merge_rows(parts)

    def _fitted_columns(self) -> list[str]:
        return [name for name in _FITTED if name in self.available][:1]

    def _track_columns(self) -> list[str]:
        return [*_TRACKS, _TRACK_ERROR] if self.reading.impact else _TRACKS


def _momenta(
    pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray | np.float32
) -> dict[str, np.ndarray]:
    # Delphes marks a track whose smearing failed with pT = 0 and η = 999.9.
    measured = pt > 0
    pz = pt * np.sinh(np.where(measured, eta, 0))
    energy = np.sqrt(pt**2 + pz**2 + mass**2) * measured
    return {"px": pt * np.cos(phi), "py": pt * np.sin(phi), "pz": pz, "energy": energy}


_RECO = "ReconstructedParticles"
_MEMBERS = (
    *("momentum.x", "momentum.y", "momentum.z", "energy"),
    *("charge", "mass", "tracks_begin", "tracks_end"),
)
_FIRST_STATE = "EFlowTrack.trackStates_begin"
_TRUE_PDG = "Particle.PDG"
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
    weight = "EventHeader.weight"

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
        if self.weight in self.available:
            names.append(self.weight)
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
