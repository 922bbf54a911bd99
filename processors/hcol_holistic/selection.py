"""The two channels' cuts, which the generator and the skim share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hcol.columns.particles import Particles
from hcol.columns.pdg import Species
from hcol.kernels import compiled
from hcol.kernels.rows import span
from hcol_holistic import vectors
from hcol_holistic.selection_settings import Preselection

Z_MASS = 91.1876


def total_momentum(particles: Particles, without: np.ndarray | None = None) -> np.ndarray:
    """(px, py, pz, E) × events: the sum of each one's particles, but those marked `without`."""
    marks = np.zeros(len(particles.px), bool) if without is None else without
    return _sum_momenta(particles.offsets, _momenta(particles), marks)


def _momenta(particles: Particles) -> tuple[np.ndarray, ...]:
    return particles.px, particles.py, particles.pz, particles.energy


@compiled
def _sum_momenta(offsets: np.ndarray, momenta: tuple, without: np.ndarray) -> np.ndarray:
    px, py, pz, energy = momenta
    totals = np.empty((4, len(offsets) - 1))
    for event in range(len(offsets) - 1):
        x = y = z = e = 0.0
        for at in span(offsets, event):
            if not without[at]:
                x, y, z, e = x + px[at], y + py[at], z + pz[at], e + energy[at]
        totals[0, event], totals[1, event], totals[2, event], totals[3, event] = x, y, z, e
    return totals


@dataclass(frozen=True)
class NeutrinoCuts:
    """Gives, for each cut of the νν preselection, which events pass it."""

    cuts: Preselection
    collision_energy: float

    def fingerprint(self) -> dict[str, Any]:
        """All that decides which events pass, so that samples are kept when this code moves."""
        return {"cuts": self.cuts.model_dump(), "energy": self.collision_energy}

    def __call__(self, particles: Particles) -> dict[str, np.ndarray]:
        visible = total_momentum(particles)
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
    momenta = np.stack([column[muons] for column in _momenta(particles)], axis=1, dtype=np.float64)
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
