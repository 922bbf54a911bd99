"""Soft drop and the primary Lund plane, which follow the harder branch of a Cambridge/Aachen tree.

That branch is the cluster that is left in the end, so its splittings are the merges that it made.
"""

import math
from typing import NamedTuple

import numpy as np

from hcol.kernels.device import Buffer, array_module
from hcol.kernels.jets.momenta import JetMomenta
from hcol.kernels.jets.reclustering import (
    Workspace,
    begin,
    fill,
    find_neighbours,
    for_each_jet,
    mass_of,
    merge_down,
    momentum_of,
)
from hcol.kernels.kinematics import delta_phi
from hcol.kernels.offsets import offsets_of
from hcol.kernels.rows import RowKernel, formula, span


class Groomed(NamedTuple):
    pt: Buffer
    eta: Buffer
    phi: Buffer
    mass: Buffer
    z_g: Buffer
    r_g: Buffer


class Emissions(NamedTuple):
    delta: Buffer
    kt: Buffer
    z: Buffer
    mass: Buffer


def soft_drop(
    momenta: JetMomenta, z_cut: float, beta: float, radius: float
) -> tuple[Groomed, Buffer]:
    """What is left of each jet, and whether each constituent is part of that."""
    xp = array_module(momenta.pt)
    groomed = Groomed(*xp.empty((len(Groomed._fields), len(momenta.offsets) - 1)))
    kept = xp.zeros(len(momenta.pt), np.bool_)
    for_each_jet(_groom, momenta, (float(z_cut), float(beta), float(radius)), (groomed, kept))
    return groomed, kept


def lund_plane(momenta: JetMomenta) -> tuple[Buffer, Emissions]:
    """Offsets, and each jet's primary emissions from its first splitting on."""
    xp, jets = array_module(momenta.pt), len(momenta.offsets) - 1
    counts, found = xp.empty(jets, np.int64), xp.empty((len(momenta.pt), len(Emissions._fields)))
    for_each_jet(_list_emissions, momenta, (0,), (counts, found))
    offsets = offsets_of(counts)
    emissions = Emissions(*xp.empty((len(Emissions._fields), int(offsets[-1]))))
    _gather_emissions(jets, (offsets, momenta.offsets, found), emissions)
    return offsets, emissions


@formula
def _recluster(work: Workspace, momenta: JetMomenta, start: int, count: int) -> tuple:
    """The four-momentum of the constituent that the harder branch ends in."""
    merge_down(work, count, count, 1, find_neighbours(work, count, None), None)
    core = start + work.cluster[0]
    own = (momenta.pt[core], momenta.eta[core], momenta.phi[core], momenta.mass[core])
    return momentum_of(own[0], own[1], own[2], own[3], momenta.phi[start])[:4]


@formula
def _absorb(work: Workspace, slot: int, hard: tuple) -> tuple[tuple, float, float, float]:
    """Repeat the merge that freed a slot: the sum, and the softer branch's ΔR, pT and share."""
    soft = work.cluster[slot]
    px, py = work.px[soft], work.py[soft]
    pt, hard_pt = math.sqrt(px * px + py * py), math.sqrt(hard[0] * hard[0] + hard[1] * hard[1])
    total = (hard[0] + px, hard[1] + py, hard[2] + work.plus[soft], hard[3] + work.minus[soft])
    return total, math.sqrt(work.phi[slot]), pt, pt / (pt + hard_pt)


@RowKernel
def _groom(row: int, inputs: tuple, outputs: tuple) -> None:
    jet, start, count, work = begin(row, inputs, outputs)
    (_, momenta, (z_cut, beta, radius)), (groomed, kept) = inputs, outputs[1]
    if count == 0 or not fill(work, momenta, start, count):
        value = math.nan if count else 0.0
        groomed.pt[jet] = groomed.eta[jet] = groomed.phi[jet] = value
        groomed.mass[jet] = groomed.z_g[jet] = groomed.r_g[jet] = value
        return
    # Outwards from the core, so the last splitting to pass is the first that declustering meets.
    left = hard = _recluster(work, momenta, start, count)
    core, passed, z_g, r_g = work.cluster[0], count, 0.0, 0.0
    for slot in range(count - 1, 0, -1):
        if work.partner[slot] == core:
            hard, delta, _, z = _absorb(work, slot, hard)
            if z > (z_cut if beta == 0 else z_cut * math.pow(delta / radius, beta)):
                left, passed, z_g, r_g = hard, slot, z, delta
    kept[start + core] = True
    for slot in range(passed, count):
        kept[start + work.cluster[slot]] = kept[start + work.partner[slot]]

    px, py, plus, minus = left
    pt = math.sqrt(px * px + py * py)
    groomed.pt[jet], groomed.z_g[jet], groomed.r_g[jet] = pt, z_g, r_g
    groomed.eta[jet] = math.asinh(0.5 * (plus - minus) / pt)
    groomed.phi[jet] = delta_phi(math.atan2(py, px), -momenta.phi[start])
    own_mass = max(np.float64(momenta.mass[start + core]), 0.0)
    groomed.mass[jet] = mass_of(px, py, plus, minus) if passed < count else own_mass


@RowKernel
def _list_emissions(row: int, inputs: tuple, outputs: tuple) -> None:
    """A jet has fewer emissions than constituents, so it writes them in its constituents' rows."""
    jet, start, count, work = begin(row, inputs, outputs)
    momenta, (counts, found) = inputs[1], outputs[1]
    if count == 0 or not fill(work, momenta, start, count):
        counts[jet] = min(count, 1)
        if count:
            found[start, 0] = found[start, 1] = found[start, 2] = found[start, 3] = math.nan
        return
    hard, index = _recluster(work, momenta, start, count), start
    for slot in range(count - 1, 0, -1):
        if work.partner[slot] == work.cluster[0]:
            hard, delta, pt, z = _absorb(work, slot, hard)
            found[index, 0], found[index, 1], found[index, 2] = delta, pt * delta, z
            found[index, 3] = mass_of(hard[0], hard[1], hard[2], hard[3])
            index += 1
    counts[jet] = index - start


@RowKernel
def _gather_emissions(jet: int, inputs: tuple, emissions: Emissions) -> None:
    offsets, starts, found = inputs
    for index in span(offsets, jet):
        source = starts[jet] + offsets[jet + 1] - 1 - np.int64(index)
        emissions.delta[index], emissions.kt[index] = found[source, 0], found[source, 1]
        emissions.z[index], emissions.mass[index] = found[source, 2], found[source, 3]
