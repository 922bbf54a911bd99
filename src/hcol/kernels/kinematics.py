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
    "delta_phi",
    "delta_r_squared",
    "invariant_mass",
    "pair_momenta",
    "pseudorapidity",
    "rapidity",
    "transverse_momentum",
]

#: In GeV.
MUON_MASS = 0.1056583755
TURN = 2 * math.pi


class Momentum(NamedTuple):
    """A four-momentum.

    Attributes:
        px: The momentum along x, in GeV.
        py: The momentum along y, in GeV.
        pz: The momentum along the beam, in GeV.
        energy: The energy, in GeV.

    >>> invariant_mass(Momentum(px=3.0, py=0.0, pz=0.0, energy=5.0))
    4.0
    """

    px: float
    py: float
    pz: float
    energy: float


@formula
def delta_phi(phi1: float, phi2: float) -> float:
    """Subtract two azimuths.

    Args:
        phi1: The first, in radians.
        phi2: The second, in radians.

    Returns:
        φ1 − φ2, wrapped to [−π, π).

    >>> round(float(delta_phi(-3.1, 3.1)), 3)
    0.083
    """
    difference = np.float64(phi1) - np.float64(phi2)
    wrapped = difference - TURN * nearest_whole(difference * (1 / TURN))
    return -math.pi if wrapped >= math.pi else wrapped


@formula
def delta_r_squared(eta1: float, phi1: float, eta2: float, phi2: float) -> float:
    """Work out the squared distance between two directions, ΔR² = Δη² + Δφ².

    Args:
        eta1: The pseudorapidity of the first.
        phi1: Its azimuth, in radians.
        eta2: The pseudorapidity of the second.
        phi2: Its azimuth, in radians.

    Returns:
        ΔR², with Δφ wrapped to [−π, π).

    >>> round(float(delta_r_squared(0.3, 0.0, 0.0, 0.4)), 6)
    0.25
    """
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
    """Add two four-momenta.

    Args:
        one: The first, in GeV.
        other: The second, in the same frame.

    Returns:
        Their sum.

    >>> added(Momentum(3.0, 0.0, 0.0, 5.0), Momentum(-3.0, 0.0, 0.0, 5.0))
    Momentum(px=0.0, py=0.0, pz=0.0, energy=10.0)
    """
    return Momentum(
        one.px + other.px, one.py + other.py, one.pz + other.pz, one.energy + other.energy
    )


@formula
def pair_momenta(
    one: tuple[float, float, float, float], other: tuple[float, float, float, float]
) -> tuple[Momentum, Momentum]:
    """Make the four-momenta of two objects, turned about the beam to put the first at φ = 0.

    The turn saves a sine and a cosine, and changes no mass, pT or rapidity.

    Args:
        one: The first object's pT (GeV), η, φ (radians) and mass (GeV).
        other: The same for the second.

    Returns:
        The two four-momenta in that frame.

    >>> first, second = pair_momenta((45.0, 0.0, 1.0, 0.0), (45.0, 0.0, 1.0 - math.pi, 0.0))
    >>> round(invariant_mass(added(first, second)), 3)
    90.0
    """
    pz1, energy1 = _longitudinal(one[0], one[1], one[3])
    pz2, energy2 = _longitudinal(other[0], other[1], other[3])
    sin, cos = sin_cos(delta_phi(other[2], one[2]))
    return (
        Momentum(np.float64(one[0]), 0.0, pz1, energy1),
        Momentum(other[0] * cos, other[0] * sin, pz2, energy2),
    )


@formula
def transverse_momentum(p: Momentum) -> float:
    """Work out pT = sqrt(p_x² + p_y²).

    Args:
        p: A four-momentum.

    Returns:
        Its pT, in GeV.

    >>> transverse_momentum(Momentum(3.0, 4.0, 12.0, 13.0))
    5.0
    """
    return math.sqrt(p.px * p.px + p.py * p.py)


@formula
def invariant_mass(p: Momentum) -> float:
    """Work out m = sqrt(E² − p²).

    Args:
        p: A four-momentum.

    Returns:
        Its mass in GeV, or 0 where rounding makes the square negative.

    >>> muons = pair_momenta((500, 2.3, 0, MUON_MASS), (400, 2.3, 0.001, MUON_MASS))
    >>> round(invariant_mass(added(*muons)), 4)
    0.4952
    """
    squared = p.energy * p.energy - p.px * p.px - p.py * p.py - p.pz * p.pz
    return 0.0 if squared < 0 else math.sqrt(squared)


@formula
def azimuth(p: Momentum) -> float:
    """Work out φ, the angle about the beam from the x axis.

    Args:
        p: A four-momentum.

    Returns:
        Its azimuth from −π to π, in radians.

    >>> round(azimuth(Momentum(0.0, 4.0, 0.0, 5.0)), 4)
    1.5708
    """
    return atan2(p.py, p.px)


@formula
def rapidity(p: Momentum) -> float:
    """Work out y = ½ ln((E + p_z) / (E − p_z)).

    Args:
        p: A four-momentum.

    Returns:
        Its rapidity.

    >>> round(float(rapidity(Momentum(0.0, 0.0, 3.0, 5.0))), 4)
    0.6931
    """
    return 0.5 * log((p.energy + p.pz) / (p.energy - p.pz))


@formula
def pseudorapidity(p: Momentum) -> float:
    """Work out η = asinh(p_z / pT).

    Args:
        p: A four-momentum.

    Returns:
        Its pseudorapidity.

    >>> round(pseudorapidity(Momentum(4.0, 0.0, 3.0, 5.0)), 4)
    0.6931
    """
    slope = abs(p.pz) / transverse_momentum(p)
    return math.copysign(log(slope + math.sqrt(1 + slope * slope)), p.pz)
