"""Jet substructure over flat buffers, which `hcol.jet_substructure` runs on awkward arrays.

First comes the costly part of C1: Σ pT_i pT_j ΔR_ij^β over the pairs of each jet's constituents.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.elementary import exp2_single, log2_single, sin_cos, sinh_cosh
from hcol.kernels.kinematics import TURN, delta_phi, delta_r_squared
from hcol.kernels.lanes import WIDTH, if_less, load, multiply_add, repeat, store
from hcol.kernels.numba_internals import NO_RUNTIME
from hcol.kernels.rows import RowKernel, formula, span

__all__ = ["Constituents", "JetAxes", "Substructure", "substructure"]

#: Jets summed side by side on the CPU.
_LANES = 64
#: Jets ordered by size at a time: few enough that their constituents stay in the cache.
_WINDOW = 1024
#: Pairs held at a time in each lane: few enough to stay in the first cache.
_ROWS = 32

_TURN = np.float32(TURN)


def _sum_one_jet(jet: int, inputs: tuple, outputs: tuple) -> None:
    _, (offsets, pt, eta, phi, _), beta = inputs
    exponent = np.float32(beta / 2)
    total = 0.0
    for i in range(offsets[jet] + 1, offsets[jet + 1]):
        partial = np.float32(0)
        for j in range(offsets[jet], i):
            squared = np.float32(delta_r_squared(eta[i], phi[i], eta[j], phi[j]))
            partial += np.float32(pt[j]) * exp2_single(exponent * log2_single(squared))
        total += np.float64(partial) * pt[i]
    outputs[0][jet] = total


@compiled(fastmath={"contract"}, forceinline=True)
def _sum_in_lanes(count: int, inputs: tuple, outputs: tuple) -> None:
    """Gives each SIMD lane its own jet, so no sum is reordered and no jet affects another."""
    axes, constituents, beta = inputs
    exponent, pairs = np.float32(beta / 2), np.empty((1, _ROWS * _LANES), np.float32)
    partial, total = np.empty((1, _LANES), np.float32), np.empty(_LANES)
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
                _pair_with_earlier(i, (pts, etas, phis), exponent, active, pairs, partial)
                for lane in range(active):
                    total[lane] += np.float64(partial[0, lane]) * pts[i, lane]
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
    i: int, columns: tuple, exponent: np.float32, lanes: int, pairs: Buffer, sums: Buffer
) -> None:
    """Σ over j < i of pT_j (ΔR_ij²)^exponent, in each lane.

    Each step has its own loop: in one, the CPU would wait on the long chain of a single pair.
    """
    pts, etas, phis = columns
    zero, turn = repeat(0), repeat(_TURN)
    sums[:] = 0
    for first in range(0, i, _ROWS):
        last, filled = min(first + _ROWS, i), 0
        for lane in range(0, lanes, WIDTH):
            eta, phi = load(etas, i, lane), load(phis, i, lane)
            for j in range(first, last):
                along, around = eta - load(etas, j, lane), phi - load(phis, j, lane)
                around = if_less(around, zero - around, zero - around, around)
                around = if_less(around, turn - around, around, turn - around)
                store(pairs, 0, filled, multiply_add(along, along, around * around))
                filled += WIDTH
        _raise(pairs, filled, exponent)
        filled = 0
        for lane in range(0, lanes, WIDTH):
            total = load(sums, 0, lane)
            for j in range(first, last):
                total = multiply_add(load(pts, j, lane), load(pairs, 0, filled), total)
                filled += WIDTH
            store(sums, 0, lane, total)


@compiled(fastmath={"contract"}, **NO_RUNTIME)
def _raise(values: Buffer, count: int, exponent: np.float32) -> None:
    for index in range(np.uint64(count)):
        values[0, index] = exponent * log2_single(values[0, index])
    for index in range(np.uint64(count)):
        values[0, index] = exp2_single(values[0, index])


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


#: C1 takes time in proportion to the square of a jet's size: about twenty seconds at this one.
MAX_CONSTITUENTS = 50_000


class JetAxes(NamedTuple):
    """The jets to measure, with one entry for each jet.

    Attributes:
        pt: The transverse momentum, in GeV.
        eta: The pseudorapidity.
        phi: The azimuth, in radians.
    """

    pt: Buffer
    eta: Buffer
    phi: Buffer


class Constituents(NamedTuple):
    """What the jets are made of, with one entry for each constituent.

    Attributes:
        offsets: Those of jet `i` are at `offsets[i]:offsets[i + 1]`.
        pt: The transverse momentum, in GeV.
        eta: The pseudorapidity.
        phi: The azimuth, in radians.
        charged: Whether it is charged.
    """

    offsets: Buffer
    pt: Buffer
    eta: Buffer
    phi: Buffer
    charged: Buffer


class Substructure(NamedTuple):
    """One dimensionless value for each jet. `hcol.jet_substructure` gives the formulas.

    Attributes:
        n_track: The number of charged constituents.
        girth: The width, weighted by pT.
        broadening: The share of the momentum that is transverse to the jet's axis.
        c1: The two-point energy correlation.
        rms_pt: The root mean square pT of the charged constituents, over the jet's pT.
        pull_eta: The pull along η.
        pull_phi: The pull along φ.
    """

    n_track: Buffer
    girth: Buffer
    broadening: Buffer
    c1: Buffer
    rms_pt: Buffer
    pull_eta: Buffer
    pull_phi: Buffer


def require_weights(weights: Buffer) -> None:
    if (weights < 0).any():
        raise InputError(
            f"a constituent has the weight {float(weights[weights < 0][0]):g}, but weights scale "
            "momenta and cannot be negative"
        )


def substructure(
    jets: JetAxes, constituents: Constituents, beta: float, weights: Buffer | None = None
) -> Substructure:
    """Measure jets that are given as flat buffers. `hcol.jet_substructure` takes awkward arrays.

    Args:
        jets: Each jet's pT and direction.
        constituents: Their constituents, on the same device.
        beta: The angular exponent of C1.
        weights: A factor on each constituent's pT, such as PUPPI's. One of weight 0 is no track.

    Returns:
        The variables of each jet, on that device.

    >>> pt, zero = np.array([50.0]), np.zeros(1)
    >>> one_track = Constituents(np.array([0, 1]), pt, zero + 0.1, zero, np.array([True]))
    >>> substructure(JetAxes(pt, zero, zero), one_track, beta=0.2).girth
    array([0.1])
    """
    xp, count = array_module(jets.pt), len(jets.pt)
    if len(constituents.pt) > MAX_CONSTITUENTS:
        largest = int(xp.diff(constituents.offsets).max())
        if largest > MAX_CONSTITUENTS:
            raise InputError(
                f"a jet has {largest:,} constituents, and the limit is {MAX_CONSTITUENTS:,}: "
                "give each jet its own list"
            )
    if weights is not None:
        require_weights(weights)
        pt = (constituents.pt * weights).astype(constituents.pt.dtype, copy=False)
        constituents = constituents._replace(pt=pt, charged=constituents.charged & (weights != 0))
    jets = JetAxes(*(xp.ascontiguousarray(column, np.float64) for column in jets))
    result = Substructure(xp.empty(count, np.int64), *xp.empty((6, count)))
    sum_pairs(count, (jets, constituents, float(beta)), (result.c1,))
    _sum_constituents(count, (jets, constituents), result)
    return result


@RowKernel
def _sum_constituents(jet: int, inputs: tuple[JetAxes, Constituents], result: Substructure) -> None:
    """Everything but C1's sum over pairs, which `result.c1` holds already and is scaled here."""
    jets, constituents = inputs
    axis_eta, axis_phi = jets.eta[jet], jets.phi[jet]
    axis_sinh, axis_cosh = sinh_cosh(axis_eta)
    axis_tanh = axis_sinh / axis_cosh
    tracks = np.int64(0)
    sum_pt = sum_p = track_pt_squared = girth = sum_kt = pull_eta = pull_phi = 0.0
    for index in span(constituents.offsets, jet):
        pt = np.float64(constituents.pt[index])
        along = np.float64(constituents.eta[index]) - axis_eta
        around = delta_phi(constituents.phi[index], axis_phi)
        moment = pt * math.sqrt(along * along + around * around)
        sum_pt, girth = plus(sum_pt, pt), plus(girth, moment)
        pull_eta, pull_phi = plus(pull_eta, moment * along), plus(pull_phi, moment * around)
        charged = constituents.charged[index]
        tracks += np.int64(charged)
        track_pt_squared = plus(track_pt_squared, pt * pt if charged else 0.0)

        # |p × axis| and |p| / cosh η_jet, from differences so that nothing cancels.
        (sinh, cosh), (sin, cos) = sinh_cosh(along), sin_cos(around)
        in_plane = sinh + axis_tanh * (cosh - cos)
        sum_kt = plus(sum_kt, pt * math.sqrt(sin * sin + in_plane * in_plane))
        sum_p = plus(sum_p, pt * (cosh + axis_tanh * sinh))

    per_jet_pt = (
        1 / jets.pt[jet] if constituents.offsets[jet + 1] > constituents.offsets[jet] else 0.0
    )
    result.n_track[jet] = tracks
    result.girth[jet] = girth * per_jet_pt
    result.pull_eta[jet] = pull_eta * per_jet_pt
    result.pull_phi[jet] = pull_phi * per_jet_pt
    result.rms_pt[jet] = math.sqrt(track_pt_squared / tracks) * per_jet_pt if tracks else 0.0
    if sum_pt == 0:
        result.broadening[jet] = result.c1[jet] = 0.0
    else:
        result.broadening[jet] = sum_kt / (sum_p * axis_cosh)
        # The pair sum's fast power does not pass on a NaN angle, and the girth does.
        result.c1[jet] = result.c1[jet] / (sum_pt * sum_pt) if math.isfinite(girth) else math.nan


@formula(fastmath={"reassoc"})
def plus(total: float, term: float) -> float:
    """An addition that may be regrouped, which lets the CPU take several constituents at once."""
    return total + term
