"""The two channels' cuts, which the generator and the skim share."""

import math
from dataclasses import dataclass

import numpy as np

from hcol.columns.particle_model import Particles
from hcol.columns.pdg import Species
from hcol.columns.records import row_of_each
from hcol.kernels.compiler import compiled
from hcol_holistic import vectors
from hcol_holistic.selection_settings import Preselection

Z_MASS = 91.1876


def momenta_of(particles: Particles) -> np.ndarray:
    return np.array([particles.px, particles.py, particles.pz, particles.energy], np.float64)


@dataclass(frozen=True)
class NeutrinoCuts:
    """Gives, for each cut of the νν preselection, which events pass it."""

    cuts: Preselection
    collision_energy: float

    def __call__(self, particles: Particles) -> dict[str, np.ndarray]:
        offsets = particles.offsets
        visible = vectors.sum_by(row_of_each(offsets), len(offsets) - 1, momenta_of(particles))
        missing = vectors.recoil(visible, self.collision_energy)
        return {
            "pt": vectors.transverse(visible) > self.cuts.min_pt,
            "missing_mass": _within(vectors.mass(missing), self.cuts.missing_mass),
            "visible_mass": _within(vectors.mass(visible), self.cuts.visible_mass),
        }


def _within(values: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    return (window[0] < values) & (values < window[1])


def z_muons(particles: Particles) -> np.ndarray:
    """Marks, in each event that has one, the opposite-charge muon pair nearest the Z's mass."""
    muons = np.flatnonzero(particles.species == Species.MUON)
    marked = np.zeros(len(particles.species), bool)
    offsets = np.searchsorted(muons, particles.offsets)
    momenta = np.ascontiguousarray(momenta_of(particles)[:, muons].T)
    marked[muons] = _best_pairs(offsets, momenta, particles.charge[muons])
    return marked


@compiled
def _best_pairs(offsets: np.ndarray, momenta: np.ndarray, charge: np.ndarray) -> np.ndarray:
    chosen = np.zeros(len(charge), np.bool_)
    for event in range(len(offsets) - 1):
        nearest, pair = math.inf, (0, 0)
        for first in range(offsets[event], offsets[event + 1]):
            for second in range(offsets[event], first):
                square = (momenta[first, 3] + momenta[second, 3]) ** 2
                for axis in range(3):
                    square -= (momenta[first, axis] + momenta[second, axis]) ** 2
                distance = abs(math.sqrt(max(square, 0.0)) - Z_MASS)
                if charge[first] * charge[second] < 0 and distance < nearest:
                    nearest, pair = distance, (first, second)
        if nearest < math.inf:
            chosen[pair[0]] = chosen[pair[1]] = True
    return chosen
