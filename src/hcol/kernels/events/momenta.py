"""The kinematics that coffea's objects have, by `vector`'s conventions but always in float64.

Like the prelude, these are written out wherever they are used. Each gives what its object does not
store, and `p` may be a stored object or a sum.
"""

import math
from typing import Any

import numpy as np


def px(p: Any) -> Any:
    return np.float64(p.pt) * np.cos(np.float64(p.phi))


def py(p: Any) -> Any:
    return np.float64(p.pt) * np.sin(np.float64(p.phi))


def pz(p: Any) -> Any:
    return np.float64(p.pt) * np.sinh(np.float64(p.eta))


def pz_by_theta(p: Any) -> Any:
    return np.float64(p.pt) / np.tan(np.float64(p.theta))


def energy(p: Any) -> Any:
    return np.sqrt(np.maximum(np.float64(p.mass) * abs(p.mass) + p.p2, 0.0))


def pt2(p: Any) -> Any:
    return np.float64(p.px) ** 2 + np.float64(p.py) ** 2


def pt(p: Any) -> Any:
    return np.sqrt(p.pt2)


def phi(p: Any) -> Any:
    return np.arctan2(np.float64(p.py), np.float64(p.px))


def eta(p: Any) -> Any:
    return np.float64(0.0) if p.pz == 0 else np.arcsinh(np.float64(p.pz) / p.pt)


def theta(p: Any) -> Any:
    return np.arctan2(np.float64(p.pt), np.float64(p.pz))


def p2(p: Any) -> Any:
    return p.pt2 + np.float64(p.pz) ** 2


def p(p: Any) -> Any:
    return np.sqrt(p.p2)


def mass2(p: Any) -> Any:
    return np.float64(p.energy) ** 2 - p.p2


def mass2_by_mass(p: Any) -> Any:
    return np.float64(p.mass) * abs(p.mass)


def mass(p: Any) -> Any:
    squared = p.mass2
    return np.copysign(np.sqrt(abs(squared)), squared)


def rapidity(p: Any) -> Any:
    return 0.5 * np.log((np.float64(p.energy) + p.pz) / (np.float64(p.energy) - p.pz))


def et(p: Any) -> Any:
    return np.float64(p.energy) * p.pt / p.p


def delta_phi(p: Any, other: Any) -> Any:
    difference = np.float64(p.phi) - other.phi
    return difference - math.tau * np.floor((difference + math.pi) * (1 / math.tau))


def delta_eta(p: Any, other: Any) -> Any:
    return np.float64(p.eta) - other.eta


def delta_r2(p: Any, other: Any) -> Any:
    return delta_eta(p, other) ** 2 + delta_phi(p, other) ** 2


def delta_r(p: Any, other: Any) -> Any:
    return np.sqrt(delta_r2(p, other))
