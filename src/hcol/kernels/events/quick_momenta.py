"""What takes the place of `momenta`'s functions while all momenta are stored in float32.

These are good to 1e-9, which is far below that rounding. They call no C library, so a quantity that
is written twice is worked out once, and a function with no loop can do several events at a time.
"""

import math
from typing import Any

import numpy as np

from hcol.kernels.elementary import atan2, log, nearest_whole, sin_cos, sinh_cosh
from hcol.kernels.rows import formula


@formula
def transverse(pt: Any, phi: Any) -> tuple[Any, Any]:
    """p_x and p_y."""
    sin, cos = sin_cos(phi - math.tau * nearest_whole(phi * (1 / math.tau)))
    # One step of Newton's method makes sin² + cos² one, which a light object's mass rests on.
    length = pt * (1.5 - 0.5 * (sin * sin + cos * cos))
    return length * cos, length * sin


def px(p: Any) -> Any:
    return transverse(np.float64(p.pt), np.float64(p.phi))[0]


def py(p: Any) -> Any:
    return transverse(np.float64(p.pt), np.float64(p.phi))[1]


def pz(p: Any) -> Any:
    return np.float64(p.pt) * sinh_cosh(np.float64(p.eta))[0]


def phi(p: Any) -> Any:
    return np.float64(atan2(np.float64(p.py), np.float64(p.px)))


def eta(p: Any) -> Any:
    along = np.float64(p.pz)
    size = np.copysign(_log((abs(along) + p.p) / p.pt), along)
    return np.float64(0.0) if along == 0 else size


def rapidity(p: Any) -> Any:
    return 0.5 * _log((np.float64(p.energy) + p.pz) / (np.float64(p.energy) - p.pz))


def _log(x: Any) -> Any:
    finite = np.float64(log(x))
    return np.float64(-math.inf) if x == 0 else x if x == math.inf else finite
