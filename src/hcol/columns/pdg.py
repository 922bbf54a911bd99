"""What PDG codes say about particles."""

import numpy as np

__all__ = ["Species"]


class Species:
    """The kinds of particle that a particle-flow detector can tell apart, whatever their charge.

    Attributes:
        MUON: 0.
        ELECTRON: 1, for an electron that leaves a track.
        PHOTON: 2, which includes electrons that leave none.
        PION: 3, which includes every track of no other species.
        KAON: 4, for a charged kaon.
        PROTON: 5.
        NEUTRAL_HADRON: 6, for any hadron that leaves no track.

    >>> np.array([0, 2, 2, 6]) == Species.PHOTON
    array([False,  True,  True, False])
    """

    # Plain integers, since awkward cannot compare an array with an enumeration.
    MUON = 0
    ELECTRON = 1
    PHOTON = 2
    PION = 3
    KAON = 4
    PROTON = 5
    NEUTRAL_HADRON = 6


#: The usual unsigned code of each species.
CODES = np.array([13, 11, 22, 211, 321, 2212, 130], np.int32)
#: In GeV. A calorimeter measures no mass, so neutral hadrons have none.
MASSES = np.array([0.105658, 0.000511, 0, 0.139570, 0.493677, 0.938272, 0], np.float32)

_FIRST_NUCLEUS = 1_000_000_000
# The last four digits name a hadron's quarks and spin, so tables over them serve every hadron.
_ENDINGS = 10_000


def _tables() -> tuple[np.ndarray, np.ndarray]:
    quarks = np.arange(_ENDINGS) // np.array([[1000], [100], [10]]) % 10
    thirds = np.where(quarks % 2 == 0, 2, -1)
    # A charged meson's code has the sign of its charge.
    charge = np.where(quarks[0] > 0, thirds.sum(axis=0), abs(thirds[1] - thirds[2])) // 3
    hadron = (quarks[1] > 0) & (quarks[2] > 0)
    charge *= hadron
    charge[[11, 13, 15]], charge[[24, 37]] = -1, 1
    return charge.astype(np.int8), (quarks.max(axis=0) * hadron).astype(np.int8)


_CHARGE, _HEAVIEST_QUARK = _tables()


def charge_of(pdg: np.ndarray) -> np.ndarray:
    """The charge of each lepton, boson, hadron or nucleus, in units of e."""
    code = np.abs(pdg)
    charge = _CHARGE[code % _ENDINGS]
    nuclei = code >= _FIRST_NUCLEUS
    charge[nuclei] = code[nuclei] // 10_000 % 1000
    return charge * np.sign(pdg).astype(np.int8)


def heaviest_quark(pdg: np.ndarray) -> np.ndarray:
    """The highest quark code in each hadron or nucleus (4 is c, 5 is b); 0 for anything else."""
    code = np.abs(pdg)
    return np.where(code >= _FIRST_NUCLEUS, 2, _HEAVIEST_QUARK[code % _ENDINGS])


def species_of(pdg: np.ndarray, tracked: np.ndarray) -> np.ndarray:
    """Any other track counts as a pion, and an electron that leaves none as a photon."""
    code = np.abs(pdg)
    species = np.full(len(code), Species.PION, np.int8)
    for known in (Species.MUON, Species.ELECTRON, Species.KAON, Species.PROTON):
        species[code == CODES[known]] = known
    species[~tracked] = Species.NEUTRAL_HADRON
    species[~tracked & ((code == 22) | (code == 11))] = Species.PHOTON
    return species
