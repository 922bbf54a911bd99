"""Particles from Delphes's particle-flow collections."""

import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.layouts.delphes import WEIGHT
from hcol.columns.particles.formats import ParticleFormat, host_collection, oriented_d0
from hcol.columns.pdg import MASSES, Species, species_of
from hcol.columns.records import Records, merge_rows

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
    signature = WEIGHT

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

    def weights(self, branches: Branches) -> np.ndarray:
        return host_collection(branches, WEIGHT)[1]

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
