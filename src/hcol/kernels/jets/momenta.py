"""The four-momenta of constituents, as the kernels that recluster and correlate them take them."""

import math
from typing import NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.elementary import atan2, log, sinh_cosh
from hcol.kernels.kinematics import TURN
from hcol.kernels.rows import RowKernel, formula

#: A GPU takes jets in batches, whose working memory is about this much.
SCRATCH_BYTES = 2**30


class JetMomenta(NamedTuple):
    """Jet `i` is made of the momenta at `offsets[i]:offsets[i + 1]`, whose pT are above 0."""

    offsets: Buffer
    pt: Buffer
    eta: Buffer
    phi: Buffer
    mass: Buffer


def sizes_of(momenta: JetMomenta, limit: int, work: str) -> tuple[Buffer, int]:
    """The number of constituents in each jet, and the largest, which may not be above `limit`."""
    sizes = momenta.offsets[1:] - momenta.offsets[:-1]
    largest = int(sizes.max()) if len(sizes) else 0
    if largest > limit:
        raise InputError(
            f"a jet has {largest:,} constituents, and the limit for {work} is {limit:,}: give each "
            "jet its own list, or leave out its softest constituents"
        )
    return sizes, largest


def batches(starts: Buffer, bytes_each: int) -> tuple[Buffer, list[int], int]:
    """Cut items whose working memory begins at `starts`, in units of `bytes_each`, into batches.

    Gives each batch's first item and its start, then the ends of both, and the largest's need.
    """
    xp, room = array_module(starts), max(SCRATCH_BYTES // bytes_each, 1)
    firsts = xp.searchsorted(starts[:-1], xp.arange(int(starts[-1]) // room + 2) * room)
    bases = starts[firsts].tolist()
    return firsts, bases, int(np.diff(bases).max())


@formula
def light_cone(pt: float, eta: float, mass: float) -> tuple[float, float, float]:
    """E + p_z, E − p_z and the rapidity, none of them from a difference that cancels.

    A negative mass stands for a negative square, which rounding leaves on a massless particle.
    """
    squared = pt * pt + mass * abs(mass)
    squared = pt * pt if squared <= 0 else squared
    along = pt * sinh_cosh(abs(eta))[0]
    larger = along + math.sqrt(along * along + squared)
    smaller = squared / larger
    rapidity = eta if mass == 0 else math.copysign(0.5 * log(larger / smaller), eta)
    return (larger if eta > 0 else smaller), (smaller if eta > 0 else larger), rapidity


@formula
def is_usable(pt: float, rapidity: float, phi: float) -> bool:
    """False for NaN, and for sizes at which sums of momenta could overflow."""
    return (pt > 1e-30) & (pt < 1e30) & (abs(rapidity) < 100) & (abs(phi) < 1e6)


@formula
def separation_squared(rapidity1: float, phi1: float, rapidity2: float, phi2: float) -> float:
    """ΔR², for azimuths that are both within [−π, π]."""
    along, around = rapidity1 - rapidity2, abs(phi1 - phi2)
    other_way = TURN - around
    around = around if around < other_way else other_way
    return along * along + around * around


def polar(px: Buffer, py: Buffer, pz: Buffer, energy: Buffer) -> tuple[Buffer, ...]:
    """pT, η, φ and the signed mass, in float64."""
    columns = tuple(array_module(px).empty(len(px)) for _ in range(4))
    _to_polar(len(px), (px, py, pz, energy), columns)
    return columns


@RowKernel
def _to_polar(row: int, inputs: tuple, outputs: tuple) -> None:
    px, py = np.float64(inputs[0][row]), np.float64(inputs[1][row])
    pz, energy = np.float64(inputs[2][row]), np.float64(inputs[3][row])
    pt = math.sqrt(px * px + py * py)
    slope = abs(pz) / pt
    squared = (energy - pz) * (energy + pz) - pt * pt
    outputs[0][row] = pt
    outputs[1][row] = math.copysign(log(slope + math.sqrt(1 + slope * slope)), pz)
    outputs[2][row] = atan2(py, px)
    outputs[3][row] = math.copysign(math.sqrt(abs(squared)), squared)
