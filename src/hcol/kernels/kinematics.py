"""Formulas for the bodies of row kernels. Momenta and masses are in GeV, angles in radians.

They work in float64 whatever they are given: in float32 the mass of two hard, close muons is
lost to cancellation.
"""

import math
from typing import NamedTuple

import numpy as np

from hcol.kernels.elementary import atan2, log, nearest_whole, sin_cos, sinh_cosh
from hcol.kernels.rows import formula

__all__ = [
    "MUON_MASS",
    "Momentum",
    "added",
    "azimuth",
    "collins_soper",
    "delta_phi",
    "delta_r_squared",
    "invariant_mass",
    "pair_momenta",
    "pseudorapidity",
    "rapidity",
    "transverse_momentum",
]

MUON_MASS = 0.1056583755
TURN = 2 * math.pi


class Momentum(NamedTuple):
    px: float
    py: float
    pz: float
    energy: float


@formula
def delta_phi(phi1: float, phi2: float) -> float:
    """φ1 − φ2, wrapped to [−π, π).

    >>> round(float(delta_phi(-3.1, 3.1)), 3)
    0.083
    """
    difference = np.float64(phi1) - np.float64(phi2)
    wrapped = difference - TURN * nearest_whole(difference * (1 / TURN))
    return -math.pi if wrapped >= math.pi else wrapped


@formula
def delta_r_squared(eta1: float, phi1: float, eta2: float, phi2: float) -> float:
    """Δη² + Δφ²."""
    along, around = np.float64(eta1) - np.float64(eta2), delta_phi(phi1, phi2)
    return along * along + around * around


@formula
def _longitudinal(pt: float, eta: float, mass: float) -> tuple[float, float]:
    """p_z = pT sinh η, and the energy."""
    pt, mass = np.float64(pt), np.float64(mass)
    pz = pt * sinh_cosh(np.float64(eta))[0]
    return pz, math.sqrt(pt * pt + pz * pz + mass * mass)


@formula
def added(one: Momentum, other: Momentum) -> Momentum:
    return Momentum(
        one.px + other.px, one.py + other.py, one.pz + other.pz, one.energy + other.energy
    )


@formula
def pair_momenta(
    one: tuple[float, float, float, float], other: tuple[float, float, float, float]
) -> tuple[Momentum, Momentum]:
    """Two (pT, η, φ, mass) in the frame turned about the beam to put the first at φ = 0."""
    pz1, energy1 = _longitudinal(one[0], one[1], one[3])
    pz2, energy2 = _longitudinal(other[0], other[1], other[3])
    sin, cos = sin_cos(delta_phi(other[2], one[2]))
    return (
        Momentum(np.float64(one[0]), 0.0, pz1, energy1),
        Momentum(other[0] * cos, other[0] * sin, pz2, energy2),
    )


@formula
def transverse_momentum(p: Momentum) -> float:
    return math.sqrt(p.px * p.px + p.py * p.py)


@formula
def invariant_mass(p: Momentum) -> float:
    """sqrt(E² − p²), or 0 where rounding makes that negative.

    >>> muons = pair_momenta((500, 2.3, 0, MUON_MASS), (400, 2.3, 0.001, MUON_MASS))
    >>> round(invariant_mass(added(*muons)), 4)
    0.4952
    """
    squared = p.energy * p.energy - p.px * p.px - p.py * p.py - p.pz * p.pz
    return 0.0 if squared < 0 else math.sqrt(squared)


@formula
def azimuth(p: Momentum) -> float:
    return atan2(p.py, p.px)


@formula
def rapidity(p: Momentum) -> float:
    """½ ln((E + p_z) / (E − p_z))."""
    return 0.5 * log((p.energy + p.pz) / (p.energy - p.pz))


@formula
def pseudorapidity(p: Momentum) -> float:
    """asinh(p_z / pT)."""
    slope = abs(p.pz) / transverse_momentum(p)
    return math.copysign(log(slope + math.sqrt(1 + slope * slope)), p.pz)


@formula
def collins_soper(one: Momentum, other: Momentum, one_is_negative: bool) -> tuple[float, float]:
    """cos θ and φ of the negative lepton in the pair's Collins-Soper frame.

    The z axis bisects the beams and takes the sign of the pair's p_z, x lies along the pair's
    pT, and y completes a right-handed frame.
    """
    pair = added(one, other)
    mass, pt = invariant_mass(pair), transverse_momentum(pair)
    transverse_mass = math.sqrt(mass * mass + pt * pt)
    order = 1.0 if one_is_negative else -1.0
    side = -order if pair.pz < 0 else order
    dx, dy = one.px - other.px, one.py - other.py
    x = order * (dx * pair.px + dy * pair.py) * mass
    y = side * (dy * pair.px - dx * pair.py) * transverse_mass
    z = side * (one.pz * other.energy - one.energy * other.pz)
    return 2 * z / (mass * transverse_mass), atan2(y, x)
