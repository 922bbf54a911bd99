"""Measurement noise that depends on an event's identity alone."""

from enum import IntEnum

import numpy as np

from hcol.columns.particles.settings import ImpactResolution
from hcol.columns.records import row_of_each
from hcol.kernels.hashing import mix, uniform


class Draw(IntEnum):
    """The salt of each independent random draw."""

    TRACKED = 0x5100
    MOMENTUM = 0x5110
    DIRECTION = 0x5120
    IMPACT = 0x5130
    LEPTON_ID = 0x5140
    B_TAG = 0x5150


def hash_entries(event_hash: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A hash for each entry of a list, from its event and its place in that event."""
    event = row_of_each(offsets)
    return mix(event_hash[event], np.arange(len(event)) - offsets[event])


def normal_pair(hashes: np.ndarray, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
    """Two independent float32 standard normal numbers per hash (Box-Muller)."""
    radius = np.sqrt(-2 * np.log((1 - uniform(hashes, draw)).astype(np.float32)))
    angle = (2 * np.pi * uniform(hashes, draw + 1)).astype(np.float32)
    return radius * np.cos(angle), radius * np.sin(angle)


def impact_width(resolution: ImpactResolution, pt: np.ndarray, pz: np.ndarray) -> np.ndarray:
    """Work out the resolution of d0 and of dz, which is constant ⊕ scattering / (p sin^1.5 θ).

    Args:
        resolution: The two terms.
        pt: Each track's transverse momentum, in GeV.
        pz: Each track's momentum along the beam, in GeV.

    Returns:
        Each track's standard deviation, in mm.

    >>> terms = ImpactResolution(constant=0.03, scattering=0.08)
    >>> impact_width(terms, pt=np.array([2.0]), pz=np.array([0.0]))
    array([0.05])
    """
    sin_theta = pt / np.sqrt(pt**2 + pz**2)
    return np.sqrt(resolution.constant**2 + resolution.scattering**2 / (pt**2 * sin_theta))


def impact_noise(
    resolution: ImpactResolution, pt: np.ndarray, pz: np.ndarray, hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What measuring adds to the d0 and the dz of tracks, in mm."""
    width = impact_width(resolution, pt, pz)
    d0, dz = normal_pair(hashes, Draw.IMPACT)
    return width * d0, width * dz
