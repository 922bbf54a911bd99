"""The Cartesian components of a whole collection, worked out once and not for each combination."""

import math
from typing import Any

import numpy as np

from hcol.kernels.device import Buffer, array_module
from hcol.kernels.elementary import sinh_cosh
from hcol.kernels.events.quick_momenta import transverse
from hcol.kernels.rows import RowKernel


@RowKernel
def _from_single_precision(row: int, inputs: Any, outputs: Any) -> None:
    pt, eta = np.float64(inputs[0][row]), np.float64(inputs[1][row])
    phi, mass = np.float64(inputs[2][row]), np.float64(inputs[3][row])
    pz = pt * sinh_cosh(eta)[0]
    squared = pt * pt + pz * pz + mass * abs(mass)
    outputs[0][row], outputs[1][row] = transverse(pt, phi)
    outputs[2][row], outputs[3][row] = pz, math.sqrt(0.0 if squared < 0 else squared)


def cartesian(*polar: Buffer) -> tuple[Buffer, ...]:
    """From pT, η, φ and mass to p_x, p_y, p_z and energy, in float64."""
    xp = array_module(polar[0])
    if all(each.dtype == np.float32 for each in polar):
        components = tuple(xp.empty((4, len(polar[0]))))
        _from_single_precision(len(polar[0]), polar, components)
        return components
    pt, eta, phi, mass = (each.astype(np.float64, copy=False) for each in polar)
    with np.errstate(all="ignore"):
        pz = pt * xp.sinh(eta)
        energy = xp.sqrt(xp.maximum(pt * pt + pz * pz + mass * abs(mass), 0))
        return pt * xp.cos(phi), pt * xp.sin(phi), pz, energy
