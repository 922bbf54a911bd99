"""Σ pT_i pT_j ΔR_ij^β over the pairs of each jet's constituents: the costly part of C1."""

from typing import Any

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer
from hcol.kernels.elementary import power
from hcol.kernels.kinematics import TURN, delta_phi, delta_r_squared
from hcol.kernels.rows import RowKernel, formula, span

#: Jets summed side by side on the CPU.
_LANES = 64
#: Jets ordered by size at a time: few enough that their constituents stay in the cache.
_WINDOW = 1024

#: Enough independent work to keep the vector units busy.
_PAIRS_PER_STEP = 3
_TURN = np.float32(TURN)


def _sum_one_jet(jet: int, inputs: tuple, outputs: tuple) -> None:
    _, (offsets, pt, eta, phi, _), beta = inputs
    exponent = np.float32(beta / 2)
    total = 0.0
    for i in range(offsets[jet] + 1, offsets[jet + 1]):
        partial = np.float32(0)
        for j in range(offsets[jet], i):
            squared = np.float32(delta_r_squared(eta[i], phi[i], eta[j], phi[j]))
            partial += np.float32(pt[j]) * power(squared, exponent)
        total += np.float64(partial) * pt[i]
    outputs[0][jet] = total


@compiled(fastmath={"contract"}, forceinline=True)
def _sum_in_lanes(count: int, inputs: tuple, outputs: tuple) -> None:
    """Gives each SIMD lane its own jet, so no sum is reordered and no jet affects another."""
    axes, constituents, beta = inputs
    partial, total = np.empty(_LANES, np.float32), np.empty(_LANES)
    for first in range(0, count, _WINDOW):
        offsets, points = _about_the_axes(first, min(first + _WINDOW, count), axes, constituents)
        sizes = offsets[1:] - offsets[:-1]
        order = _largest_first(sizes)
        # Each holds constituent i of the jet in a lane at [i, lane].
        shape = (sizes[order[0]], _LANES)
        pts, etas = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        phis = np.zeros(shape, np.float32)
        for block in range(0, len(order), _LANES):
            members = order[block : block + _LANES]
            for lane, member in enumerate(members):
                start = np.uint64(offsets[member])
                for slot in range(np.uint64(sizes[member])):
                    pts[slot, lane] = points[0, start + slot]
                    etas[slot, lane] = points[1, start + slot]
                    phis[slot, lane] = points[2, start + slot]

            total[:] = 0
            active = len(members)
            for i in range(1, sizes[members[0]]):
                while sizes[members[active - 1]] <= i:
                    active -= 1
                # Whole vectors are faster than a remainder; the spare lanes are then ignored.
                lanes = (active + 7) & ~7 if active > 1 else 1
                _pair_with_earlier(i, pts, etas, phis, np.float32(beta / 2), lanes, partial)
                for lane in range(active):
                    total[lane] += np.float64(partial[lane]) * pts[i, lane]
            for lane, member in enumerate(members):
                outputs[0][first + member] = total[lane]


@formula
def _about_the_axes(first: int, last: int, axes: Any, constituents: Any) -> tuple[Buffer, Buffer]:
    """These jets' offsets, and pT, Δη and Δφ: read in turn, since by size would miss the cache."""
    offsets, pt, eta, phi, _ = constituents
    base = np.uint64(offsets[first])
    points = np.empty((3, offsets[last] - offsets[first]), np.float32)
    for jet in range(first, last):
        axis_eta, axis_phi = axes.eta[jet], axes.phi[jet]
        for index in span(offsets, jet):
            points[0, index - base], points[1, index - base] = pt[index], eta[index] - axis_eta
            points[2, index - base] = delta_phi(phi[index], axis_phi)
    return offsets[first : last + 1] - offsets[first], points


@formula
def _pair_with_earlier(
    i: int, pts: Buffer, etas: Buffer, phis: Buffer, exponent: np.float32, lanes: int, sums: Buffer
) -> None:
    """Σ over j < i of pT_j (ΔR_ij²)^exponent, in each lane."""
    sums[:] = 0
    for first in range(0, i, _PAIRS_PER_STEP):
        for lane in range(lanes):
            total = sums[lane]
            for step in range(_PAIRS_PER_STEP):
                # Past the end, i is paired with itself, which adds 0.
                j = min(first + step, i)
                along, around = etas[i, lane] - etas[j, lane], abs(phis[i, lane] - phis[j, lane])
                around = min(around, _TURN - around)
                total += pts[j, lane] * power(along * along + around * around, exponent)
            sums[lane] = total


@formula
def _largest_first(sizes: np.ndarray) -> np.ndarray:
    """The order of falling size, by counting."""
    ends = np.zeros(sizes.max() + 1, np.int64)
    for size in sizes:
        ends[size] += 1
    for size in range(len(ends) - 2, -1, -1):
        ends[size] += ends[size + 1]
    order = np.empty(len(sizes), np.int64)
    for index, size in enumerate(sizes):
        ends[size] -= 1
        order[ends[size]] = index
    return order


#: Takes `(JetAxes, Constituents, beta)` and fills `(sums,)`.
sum_pairs = RowKernel(_sum_one_jet, cpu_loop=_sum_in_lanes)
