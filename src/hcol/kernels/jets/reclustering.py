"""Clustering one jet's constituents again, by Cambridge/Aachen or kt, until one cluster is left.

Four-momenta are added, and distances are in rapidity and azimuth. Each cluster notes its nearest
neighbour when it is made. If that neighbour has gone by the time that the note is the smallest, the
cluster looks again. So every turn of the loop is one scan of all the clusters, which is SIMD on a
CPU and keeps a GPU's threads in step.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hcol.kernels.device import Buffer, array_module, on_gpu
from hcol.kernels.elementary import atan2, log, sin_cos
from hcol.kernels.jets.momenta import (
    JetMomenta,
    batches,
    is_usable,
    light_cone,
    separation_squared,
    sizes_of,
)
from hcol.kernels.kinematics import delta_phi
from hcol.kernels.offsets import offsets_of
from hcol.kernels.rows import RowKernel, formula

#: The time grows as the square of a jet's size.
MAX_RECLUSTERED = 10_000
#: A note is a distance whose lowest bits hold a slot, so one minimum finds both and breaks ties.
_SLOT = 2**14 - 1
#: Empty slots lie at this rapidity, and hold this note.
FAR = 1e120
_NO_NOTE = int(np.float64(1e300).view(np.int64))
#: On the CPU, loops run on to a multiple of this, so that they have no remainder to do one by one.
_SIMD = 8
#: The threads that a GPU runs together. Their jets are of like size, and interleaved in memory.
_WARP = 32
#: The float64 and the int32 numbers that a workspace has for each constituent.
_REALS, _WHOLES = 8, 5
#: The length of a workspace's `spare`.
_SPARE = 3 * _REALS


class Workspace(NamedTuple):
    """One jet's memory. A cluster bears the number of its harder branch, down to a constituent."""

    #: Loops may run on to the next multiple of `slack + 1`.
    slack: int
    # For each cluster, turned about the beam to put the first constituent at φ = 0. A cluster that
    # was absorbed keeps the momentum that it had then.
    px: Buffer
    py: Buffer
    plus: Buffer
    minus: Buffer
    # For each slot. The clusters that remain fill the first slots.
    rapidity: Buffer
    phi: Buffer
    pt_squared: Buffer
    note: Buffer
    #: Each merge frees the last slot, which then holds the absorbed cluster and its absorber.
    cluster: Buffer
    partner: Buffer
    #: Unlike its number, a cluster's version is new after each merge.
    version: Buffer
    #: The slot of each version, or -1 once it has been merged.
    slot_of: Buffer
    spare: Buffer


def for_each_jet(kernel: RowKernel, momenta: JetMomenta, settings: tuple, results: tuple) -> None:
    """Run a kernel whose body begins with `begin`."""
    sizes, largest = sizes_of(momenta, MAX_RECLUSTERED, "reclustering")
    xp, count = array_module(sizes), len(sizes)
    if not on_gpu(sizes):
        # One row runs at a time, so all use the same memory, which stays in the cache.
        room = (largest + _SIMD - 1) // _SIMD * _SIMD
        plan = (np.arange(count), np.zeros(count, np.int64), np.full(count, room), _SIMD - 1)
        scratch = np.empty((1, room * _REALS + _SPARE)), np.empty((1, room * _WHOLES), np.int32)
        kernel(count, (plan, momenta, settings), (scratch, results))
        return
    jets = xp.sort((largest - sizes) * count + xp.arange(count)) % count  # the largest first
    rooms = sizes[jets[::_WARP]]
    starts = offsets_of(rooms + _SPARE // _REALS)
    firsts, bases, most = batches(starts, _WARP * (8 * _REALS + 4 * _WHOLES))
    scratch = xp.empty((most * _REALS, _WARP)).T, xp.empty((most * _WHOLES, _WARP), np.int32).T
    for (first, last), base in zip(pairwise(firsts.tolist()), bases, strict=False):
        own = jets[first * _WARP : last * _WARP]
        plan = (own, starts[first:last] - base, rooms[first:last], 0)
        kernel(len(own), (plan, momenta, settings), (scratch, results))


@formula
def begin(row: int, inputs: tuple, outputs: tuple) -> tuple[int, int, int, Workspace]:
    """This row's jet, the position and the number of its constituents, and its memory."""
    (jets, starts, rooms, slack), momenta, _ = inputs
    reals, wholes = outputs[0]
    group, lane = row // len(reals), row % len(reals)
    jet, room = jets[row], rooms[group]
    own, ours = reals[lane, starts[group] * _REALS :], wholes[lane, starts[group] * _WHOLES :]
    work = Workspace(
        slack,
        own,
        own[room:],
        own[2 * room :],
        own[3 * room :],
        own[4 * room :],
        own[5 * room :],
        own[6 * room :],
        own[7 * room :],
        ours,
        ours[room:],
        ours[2 * room :],
        ours[3 * room :],
        own[8 * room :],
    )
    return jet, momenta.offsets[jet], momenta.offsets[jet + 1] - momenta.offsets[jet], work


@formula
def slots(work: Workspace, count: int) -> range:
    """The first `count` slots, and the empty ones that a loop may as well include."""
    return range(np.uint64((count + work.slack) & ~work.slack))


@formula
def momentum_of(pt: float, eta: float, phi: float, mass: float, first_phi: float) -> tuple:
    """p_x, p_y, E + p_z and E − p_z in a workspace's frame; then the rapidity and the azimuth."""
    pt, turned = np.float64(pt), delta_phi(phi, first_phi)
    plus, minus, rapidity = light_cone(pt, np.float64(eta), np.float64(mass))
    sin, cos = sin_cos(turned)
    return pt * cos, pt * sin, plus, minus, rapidity, turned


@formula
def fill(work: Workspace, momenta: JetMomenta, start: int, count: int) -> bool:
    """Make a cluster of each of at least one constituent. Says whether all of them are usable."""
    first_phi, usable = momenta.phi[start], True
    for slot in slots(work, count):
        index = np.uint64(start + (np.int64(slot) if np.int64(slot) < count else 0))
        work.px[slot], work.py[slot] = momenta.pt[index], momenta.phi[index]
        work.plus[slot], work.minus[slot] = momenta.eta[index], momenta.mass[index]
    for slot in slots(work, count):
        pt, phi = work.px[slot], work.py[slot]
        found = momentum_of(pt, work.plus[slot], phi, work.minus[slot], first_phi)
        work.px[slot], work.py[slot], work.plus[slot], work.minus[slot] = found[:4]
        work.rapidity[slot], work.phi[slot], work.pt_squared[slot] = found[4], found[5], pt * pt
        usable &= is_usable(pt, found[4], phi) & (found[2] > 0)
    return usable


@formula
def _distance_to(work: Workspace, slot: Any, place: tuple, by_kt: Any) -> Any:
    """From a rapidity, azimuth and pT² to a slot's cluster, as bits that end in that slot."""
    distance = separation_squared(place[0], place[1], work.rapidity[slot], work.phi[slot])
    if by_kt is not None:
        other = work.pt_squared[slot]
        distance *= other if other < place[2] else place[2]
    # Rounded, so that distances which are equal on paper are ties on every machine.
    return ((np.float64(distance).view(np.int64) + _SLOT // 2) & ~_SLOT) | np.int64(slot)


@formula
def _vacate(work: Workspace, slot: Any) -> None:
    work.rapidity[slot], work.note[slot] = FAR, np.int64(_NO_NOTE).view(np.float64)


@formula
def _noted(distance: Any, slot: Any) -> float:
    return np.int64((distance & ~_SLOT) | np.int64(slot)).view(np.float64)


@formula
def find_neighbours(work: Workspace, count: int, by_kt: Any) -> int:
    """Make the first notes, and give the smallest. `by_kt` is True, or None for Cambridge/Aachen.

    A pair needs to be seen by only one of its members, so each looks only at those before it.
    """
    for slot in slots(work, count):
        work.cluster[slot] = work.version[slot] = work.slot_of[slot] = slot
    for empty in range(count, len(slots(work, count))):
        _vacate(work, empty)
    smallest = _NO_NOTE
    for last in range(count - 1, -1, -1):
        slot = np.uint64(last)
        place = (work.rapidity[slot], work.phi[slot], work.pt_squared[slot])
        nearest = _NO_NOTE
        for other in slots(work, last):
            distance = _distance_to(work, other, place, by_kt)
            nearest = min(nearest, distance if other < slot else _NO_NOTE)
        work.partner[slot], work.note[slot] = nearest & _SLOT, _noted(nearest, slot)
        smallest = min(smallest, (nearest & ~_SLOT) | last)
    return smallest


@formula
def merge_down(work: Workspace, size: int, count: int, goal: int, smallest: Any, by_kt: Any) -> int:
    """Merge `count` clusters, from `size` constituents, until there are `goal`.

    Takes and gives the smallest note. A freed slot's `phi` holds the ΔR² of its merge.
    """
    while count > goal:
        slot = np.uint64(smallest & _SLOT)
        other = work.slot_of[np.uint64(work.partner[slot])]
        if other < 0:
            place = (work.rapidity[slot], work.phi[slot], work.pt_squared[slot])
        else:
            count -= 1
            slot, place = _merge(work, slot, np.uint64(other), np.uint64(count))
            work.version[slot], work.slot_of[np.uint64(size + count)] = size + count, slot
        _vacate(work, slot)
        nearest = smallest = _NO_NOTE
        for each in slots(work, count):
            nearest = min(nearest, _distance_to(work, each, place, by_kt))
            smallest = min(smallest, np.float64(work.note[each]).view(np.int64))
        work.rapidity[slot], work.phi[slot], work.pt_squared[slot] = place
        work.partner[slot] = work.version[np.uint64(nearest & _SLOT)]
        work.note[slot] = _noted(nearest, slot)
        smallest = min(smallest, (nearest & ~_SLOT) | np.int64(slot))
    return smallest


@formula
def _merge(work: Workspace, one: Any, other: Any, last: Any) -> tuple[Any, tuple]:
    """Join two slots' clusters, and free the `last` slot. Gives the new one's slot and place."""
    low, high = min(one, other), max(one, other)
    distance = separation_squared(
        work.rapidity[low], work.phi[low], work.rapidity[high], work.phi[high]
    )
    first, second = np.uint64(work.cluster[low]), np.uint64(work.cluster[high])
    is_harder = work.pt_squared[low] >= work.pt_squared[high]
    hard, soft = (first if is_harder else second), (second if is_harder else first)
    px, py = work.px[first] + work.px[second], work.py[first] + work.py[second]
    plus, minus = work.plus[first] + work.plus[second], work.minus[first] + work.minus[second]
    work.px[hard], work.py[hard], work.plus[hard], work.minus[hard] = px, py, plus, minus
    gone = (np.uint64(work.version[low]), np.uint64(work.version[high]))

    work.rapidity[high], work.phi[high] = work.rapidity[last], work.phi[last]
    work.pt_squared[high] = work.pt_squared[last]
    work.note[high] = _noted(np.float64(work.note[last]).view(np.int64), high)
    work.cluster[high], work.partner[high] = work.cluster[last], work.partner[last]
    work.version[high] = work.version[last]
    work.slot_of[np.uint64(work.version[last])] = high
    work.slot_of[gone[0]] = work.slot_of[gone[1]] = -1

    _vacate(work, last)
    work.cluster[last], work.partner[last], work.phi[last] = soft, hard, distance
    work.cluster[low] = hard
    # With no pT at all, a cluster would be as near to the empty slots as to any other.
    return low, (0.5 * log(plus / minus), atan2(py, px), px * px + py * py + 1e-100)


@formula
def mass_of(px: float, py: float, plus: float, minus: float) -> float:
    squared = plus * minus - px * px - py * py
    return 0.0 if squared < 0 else math.sqrt(squared)
