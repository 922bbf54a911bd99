"""Four-momenta as arrays whose first axis is (px, py, pz, E), and sums over groups of them."""

import numpy as np

from hcol.kernels.rows import formula

#: Keeps ratios and logarithms finite for the degenerate events that any large sample has.
TINY = 1e-9


@formula
def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of the spatial parts."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def length(vector: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vector, vector))


def direction(vector: np.ndarray) -> np.ndarray:
    return vector[:3] / (length(vector) + TINY)


def transverse(vector: np.ndarray) -> np.ndarray:
    return np.sqrt(vector[0] ** 2 + vector[1] ** 2)


def mass(momentum: np.ndarray) -> np.ndarray:
    """0 where mismeasurement makes the momentum spacelike."""
    return np.sqrt(np.maximum(momentum[3] ** 2 - dot(momentum, momentum), 0))


def recoil(momentum: np.ndarray, collision_energy: float) -> np.ndarray:
    """What is left of a collision at rest."""
    return np.stack([*-momentum[:3], collision_energy - momentum[3]])


def in_rest_frame(momentum: np.ndarray, frame: np.ndarray, frame_mass: np.ndarray) -> np.ndarray:
    energy = (momentum[3] * frame[3] - dot(momentum, frame)) / frame_mass
    shift = (momentum[3] + energy) / (frame[3] + frame_mass)
    return np.stack([*(momentum[:3] - shift * frame[:3]), np.maximum(energy, 0)])


def sum_by(group: np.ndarray, groups: int, values: np.ndarray) -> np.ndarray:
    """The float64 sum in each group, along the last axis of one or two."""
    if values.ndim == 2:
        return np.stack([sum_by(group, groups, row) for row in values])
    return np.bincount(group, values, groups).astype(np.float64, copy=False)
