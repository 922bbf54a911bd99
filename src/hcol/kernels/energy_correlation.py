"""Σ pT_i pT_j ΔR_ij^β over the pairs of each jet's constituents: the costly part of C1."""

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer
from hcol.kernels.elementary import power
from hcol.kernels.kinematics import TURN, delta_phi, delta_r_squared
from hcol.kernels.rows import RowKernel, formula

#: Jets summed side by side on the CPU.
_LANES = 64
#: Jets ordered by size at a time: few enough that their constituents stay in the cache.
_WINDOW = 4096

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
    axes, (offsets, pt, eta, phi, _), beta = inputs
    partial, total = np.empty(_LANES, np.float32), np.empty(_LANES)
    for first in range(0, count, _WINDOW):
        last = min(first + _WINDOW, count)
        sizes = offsets[first + 1 : last + 1] - offsets[first:last]
        order = _largest_first(sizes)
        # Each holds constituent i of the jet in a lane at [i, lane].
        shape = (sizes[order[0]], _LANES)
        pts, etas = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        phis = np.zeros(shape, np.float32)
        for block in range(0, len(order), _LANES):
            members = order[block : block + _LANES]
            for lane, member in enumerate(members):
                jet, start = first + member, np.uint64(offsets[first + member])
                axis_eta, axis_phi = axes.eta[jet], axes.phi[jet]
                for slot in range(np.uint64(sizes[member])):
                    pts[slot, lane] = pt[start + slot]
                    etas[slot, lane] = eta[start + slot] - axis_eta
                    phis[slot, lane] = delta_phi(phi[start + slot], axis_phi)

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
