"""Σ pT_i pT_j ΔR_ij^β over the pairs of each jet's constituents: the costly part of C1."""

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.elementary import power
from hcol.kernels.kinematics import TURN, delta_phi, delta_r_squared
from hcol.kernels.rows import RowKernel, formula

#: Jets summed side by side on the CPU.
_LANES = 64
#: Jets ordered by size at a time: few enough that their constituents stay in the cache.
_WINDOW = 4096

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
    exponent = np.float32(beta / 2)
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
            largest = sizes[members[0]]
            for lane, member in enumerate(members):
                jet, start = first + member, np.uint64(offsets[first + member])
                axis_eta, axis_phi = axes.eta[jet], axes.phi[jet]
                for slot in range(np.uint64(sizes[member])):
                    pts[slot, lane] = pt[start + slot]
                    etas[slot, lane] = eta[start + slot] - axis_eta
                    phis[slot, lane] = delta_phi(phi[start + slot], axis_phi)

            total[:] = 0
            active = len(members)
            for i in range(1, largest):
                while sizes[members[active - 1]] <= i:
                    active -= 1
                # Whole vectors are faster than a remainder; the spare lanes are then ignored.
                lanes = min((active + 7) & ~7, _LANES) if active > 1 else 1
                partial[:] = 0
                # Two pairs a step keep the vector units busy. The pair of i with itself adds 0.
                for j in range(0, i, 2):
                    for lane in range(lanes):
                        one = _squared_distance(etas, phis, i, j, lane)
                        other = _squared_distance(etas, phis, i, j + 1, lane)
                        partial[lane] += pts[j, lane] * power(one, exponent) + pts[
                            j + 1, lane
                        ] * power(other, exponent)
                for lane in range(active):
                    total[lane] += np.float64(partial[lane]) * pts[i, lane]
            for lane, member in enumerate(members):
                outputs[0][first + member] = total[lane]


@formula
def _squared_distance(etas: np.ndarray, phis: np.ndarray, i: int, j: int, lane: int) -> float:
    """Of angles that are wrapped already, in their own precision."""
    along, around = etas[i, lane] - etas[j, lane], abs(phis[i, lane] - phis[j, lane])
    around = min(around, _TURN - around)
    return along * along + around * around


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
