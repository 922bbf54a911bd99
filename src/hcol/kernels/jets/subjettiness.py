"""N-subjettiness with one-pass kt axes (Thaler and Van Tilburg, arXiv:1108.2701).

The axes start as the N exclusive kt subjets. Each step gives every constituent to its nearest axis,
and moves each axis to the mean of its own, weighted by pT ΔR^(β − 2).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hcol.kernels.device import Buffer, array_module
from hcol.kernels.elementary import exp, log
from hcol.kernels.jets.momenta import JetMomenta, separation_squared
from hcol.kernels.jets.reclustering import (
    FAR,
    Workspace,
    begin,
    fill,
    find_neighbours,
    for_each_jet,
    merge_down,
    slots,
)
from hcol.kernels.jets.shapes import plus
from hcol.kernels.kinematics import TURN, delta_phi
from hcol.kernels.rows import RowKernel, formula

#: Steps end when the axes move less than this on average. It also softens ΔR = 0. These two are
#: FastJet's, on which the values that experiments store depend.
_ACCURACY, _MOST_STEPS = 1e-4, 1000
_MOST_AXES = 4


class Subjettiness(NamedTuple):
    tau1: Buffer
    tau2: Buffer
    tau3: Buffer
    tau4: Buffer


def n_subjettiness(momenta: JetMomenta, beta: float, radius: float) -> Subjettiness:
    taus = array_module(momenta.pt).empty((_MOST_AXES, len(momenta.offsets) - 1))
    for_each_jet(_measure, momenta, (float(beta), float(radius)), (taus,))
    return Subjettiness(*taus)


@formula
def _place(axes: int, axis: int) -> int:
    """Where the workspace's spare numbers hold the rapidity and azimuth of one of `axes` axes."""
    return axes * (axes - 1) + 2 * axis


@formula
def _axis(work: Workspace, axes: int, axis: int) -> tuple[float, float]:
    place = _place(axes, min(axis, axes - 1))
    return (work.spare[place] if axis < axes else FAR), work.spare[place + 1]


@formula
def _nearer(best: tuple, rapidity: float, phi: float, axis: tuple, number: float) -> tuple:
    """Of `best` and this axis, the nearer one's ΔR², azimuth and number."""
    squared = separation_squared(rapidity, phi, axis[0], axis[1])
    wins = squared < best[0]
    return (
        (squared if wins else best[0]),
        (axis[1] if wins else best[1]),
        (number if wins else best[2]),
    )


@formula
def _nearest(rapidity: float, phi: float, four: tuple) -> tuple:
    best = (separation_squared(rapidity, phi, four[0][0], four[0][1]), four[0][1], 0.0)
    best = _nearer(best, rapidity, phi, four[1], 1.0)
    best = _nearer(best, rapidity, phi, four[2], 2.0)
    return _nearer(best, rapidity, phi, four[3], 3.0)


@formula
def _four(work: Workspace, axes: int) -> tuple:
    """Always four, so that they stay in registers. Those beyond `axes` are nobody's nearest."""
    return _axis(work, axes, 0), _axis(work, axes, 1), _axis(work, axes, 2), _axis(work, axes, 3)


@formula
def _added(sums: tuple, terms: tuple, is_own: bool) -> tuple[float, float, float]:
    return (
        plus(sums[0], terms[0] if is_own else 0.0),
        plus(sums[1], terms[1] if is_own else 0.0),
        plus(sums[2], terms[2] if is_own else 0.0),
    )


@formula
def _move(work: Workspace, axes: int, axis: int, sums: tuple) -> float:
    """Put an axis at the mean of its constituents, if it has any, and say how far it went."""
    if axis >= axes or sums[0] == 0:
        return 0.0
    place = _place(axes, axis)
    rapidity, around = sums[1] / sums[0], sums[2] / sums[0]
    along = rapidity - work.spare[place]
    work.spare[place], work.spare[place + 1] = rapidity, delta_phi(work.spare[place + 1], -around)
    return math.sqrt(along * along + around * around)


@formula
def _step(work: Workspace, count: int, axes: int, beta: Any) -> float:
    """Move the axes, and give their mean shift. `beta` is None for 1, which needs no logarithm."""
    four = _four(work, axes)
    first = second = third = fourth = (0.0, 0.0, 0.0)
    for slot in slots(work, count):
        rapidity, phi = work.rapidity[slot], work.phi[slot]
        squared, axis_phi, number = _nearest(rapidity, phi, four)
        softened = squared + _ACCURACY * _ACCURACY
        if beta is None:
            weight = work.px[slot] / math.sqrt(softened)
        else:
            weight = work.px[slot] * exp((0.5 * beta - 1) * log(softened))
        around = phi - axis_phi
        around -= math.copysign(TURN, around) if abs(around) > math.pi else 0.0
        terms = (weight, weight * rapidity, weight * around)
        first, second = _added(first, terms, number == 0), _added(second, terms, number == 1)
        third, fourth = _added(third, terms, number == 2), _added(fourth, terms, number == 3)
    shift = _move(work, axes, 0, first) + _move(work, axes, 1, second)
    return (shift + _move(work, axes, 2, third) + _move(work, axes, 3, fourth)) / axes


@formula
def _tau(work: Workspace, count: int, axes: int, beta: float) -> float:
    """Σ pT ΔR^β / Σ pT."""
    four, total, total_pt = _four(work, axes), 0.0, 0.0
    for slot in slots(work, count):
        squared = _nearest(work.rapidity[slot], work.phi[slot], four)[0]
        power = exp(0.5 * beta * log(squared))
        total = plus(total, work.px[slot] * power if squared > 0 else 0.0)
        total_pt = plus(total_pt, work.px[slot])
    return total / total_pt


@RowKernel
def _measure(row: int, inputs: tuple, outputs: tuple) -> None:
    jet, start, count, work = begin(row, inputs, outputs)
    (_, momenta, (beta, radius)), (taus,) = inputs, outputs[1]
    usable = count == 0 or fill(work, momenta, start, count)
    for axes in range(_MOST_AXES):
        taus[axes, jet] = 0.0 if usable else math.nan
    # With an axis for each constituent, τ is 0.
    most = min(_MOST_AXES, count - 1)
    if not usable or most < 1:
        return

    smallest, left = find_neighbours(work, count, True), count
    for axes in range(most, 0, -1):
        smallest, left = merge_down(work, count, left, axes, smallest, True), axes
        for axis in range(axes):
            place = _place(axes, axis)
            work.spare[place], work.spare[place + 1] = work.rapidity[axis], work.phi[axis]

    # The constituents again, with their pT in the place of p_x.
    fill(work, momenta, start, count)
    for slot in slots(work, count):
        work.px[slot] = math.sqrt(work.pt_squared[slot]) if np.int64(slot) < count else 0.0
    # One loop for all N, so that a GPU's thread does not wait for the others after each.
    axes, steps = 1, 0
    while axes <= most:
        shift = _step(work, count, axes, None) if beta == 1 else _step(work, count, axes, beta)
        steps += 1
        if not shift > _ACCURACY or steps == _MOST_STEPS:
            axes, steps = axes + 1, 0
    for axes in range(1, most + 1):
        taus[axes - 1, jet] = _tau(work, count, axes, beta) / math.pow(radius, beta)
