"""Energy correlators: sums over the pairs and the triples of each jet's constituents.

The constituents are set on a ring, and a table holds the angle from each to the one d places on. A
triple is then a start and two steps, taken so that the step that closes the ring is its longest.
Every start has the same steps to take, and neighbouring starts read neighbouring numbers, so a
start is a SIMD lane on the CPU and a thread on a GPU.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer, array_module, on_gpu
from hcol.kernels.elementary import exp2_single, log2_single
from hcol.kernels.jets.momenta import (
    JetMomenta,
    batches,
    is_usable,
    light_cone,
    separation_squared,
    sizes_of,
)
from hcol.kernels.kinematics import delta_phi
from hcol.kernels.lanes import WIDTH, if_less, load, repeat, store
from hcol.kernels.offsets import offsets_of
from hcol.kernels.rows import RowKernel, formula, span

#: The time grows as the cube of a jet's size: about a fifth of a second at this one.
MAX_CORRELATED = 2_000
#: Beyond this, a product of three angles can leave the range of float32.
MAX_BETA = 5
#: Over pairs; and over triples, with their one, two and three smallest angles.
_SUMS = 4
_NEXT = np.uint64(1)


class Correlators(NamedTuple):
    e2: Buffer
    e3: Buffer
    c2: Buffer
    d2: Buffer
    n2: Buffer
    m2: Buffer


class _Ring(NamedTuple):
    """For each constituent, and then for each jet."""

    pt: Buffer
    rapidity: Buffer
    phi: Buffer
    offsets: Buffer
    per_pt: Buffer
    #: Angles are divided by the jet's extent, which keeps their products within float32.
    extent_squared: Buffer


def energy_correlators(momenta: JetMomenta, beta: float) -> Correlators:
    sizes, largest = sizes_of(momenta, MAX_CORRELATED, "energy correlators")
    xp, count = array_module(sizes), len(sizes)
    (rapidity, phi), (per_pt, extent) = xp.empty((2, len(momenta.pt))), xp.empty((2, count))
    ring = _Ring(momenta.pt, rapidity, phi, momenta.offsets, per_pt, extent)
    _place(len(ring.pt), momenta, (ring.rapidity, ring.phi))
    _size_up(count, ring[:4], (ring.per_pt, ring.extent_squared))
    sums = xp.zeros((count, _SUMS))
    if on_gpu(sizes):
        _sum_by_threads(ring, sizes, np.float32(beta), sums)
    else:
        _sum_in_lanes(ring, largest, np.float32(beta), sums)
    result = Correlators(*xp.empty((len(Correlators._fields), count)))
    _take_ratios(count, (sums, ring.extent_squared, float(beta)), result)
    return result


@RowKernel
def _place(index: int, momenta: JetMomenta, outputs: tuple) -> None:
    pt, phi = np.float64(momenta.pt[index]), np.float64(momenta.phi[index])
    eta, mass = np.float64(momenta.eta[index]), np.float64(momenta.mass[index])
    rapidity = light_cone(pt, eta, mass)[2]
    outputs[0][index] = rapidity if is_usable(pt, rapidity, phi) else math.nan
    outputs[1][index] = delta_phi(phi, 0.0)


@RowKernel
def _size_up(jet: int, inputs: tuple, outputs: tuple) -> None:
    pt, rapidity, phi, offsets = inputs
    first, total, extent, usable = offsets[jet], 0.0, 1e-30, True
    for index in span(offsets, jet):
        squared = separation_squared(rapidity[index], phi[index], rapidity[first], phi[first])
        total, extent = total + pt[index], squared if squared > extent else extent
        usable &= squared >= 0
    outputs[0][jet], outputs[1][jet] = 1 / total if total else 0.0, extent if usable else math.nan


@RowKernel
def _take_ratios(jet: int, inputs: tuple, result: Correlators) -> None:
    sums, extent_squared, beta = inputs
    unit = math.pow(extent_squared[jet], 0.5 * beta)
    e2, e3 = sums[jet, 0] * unit, sums[jet, 3] * unit * unit * unit
    per_e2 = 0.0 if e2 == 0 else 1 / e2
    result.e2[jet], result.e3[jet] = e2, e3
    result.c2[jet], result.d2[jet] = e3 * per_e2 * per_e2, e3 * per_e2 * per_e2 * per_e2
    result.n2[jet] = sums[jet, 2] * unit * unit * per_e2 * per_e2
    result.m2[jet] = sums[jet, 1] * unit * per_e2


@formula
def _steps(count: Any) -> Any:
    """The furthest that one member of a triple or pair can be from its start."""
    return 2 * count // 3


@formula
def _to_power(squared: Any, beta: Any) -> Any:
    return exp2_single(np.float32(0.5) * beta * log2_single(squared))


def _sums_with(fetch: Any, constant: Any, lesser: Any, greater: Any) -> Callable[..., tuple]:
    """The sums for one start, or with the functions of `lanes` for as many as there are lanes."""

    @formula
    def with_triple(sums: tuple, angle: Any, across: Any, between: Any, share: Any) -> tuple:
        """Add the smallest angle, the product of the two smallest, and that of all but `angle`."""
        low, high = lesser(across, between), greater(across, between)
        return (
            sums[0] + share * lesser(angle, low),
            sums[1] + (share * low) * lesser(angle, high),
            sums[2] + (share * low) * high,
        )

    @formula
    def from_start(table: Buffer, base: int, width: int, count: int, start: int) -> tuple:
        """The four sums, less the factor of the start's own share.

        From `base` on, the table has rows of `width`: two for the shares of pT twice round the
        ring, and then one for the angles of each step.
        """
        zero, down = constant(0.0), np.uint64(width)
        pairs = ones = twos = threes = zero
        for step in range(1, count // 2 + 1):
            # Where the table has the third's share, and its angles to the first and the second.
            third = np.uint64(base + start + step)
            across = np.uint64(base + (step + 1) * width + start)
            between = third + down - np.uint64(count if start + step >= count else 0)
            share, angle = fetch(table, 0, third), fetch(table, 0, across)
            # A pair that is half the ring apart is met from both its ends.
            pairs = pairs + share * angle * constant(0.5 if 2 * step == count else 1.0)
            sums = (zero, zero, zero)
            for _ in range(np.uint64(min((count - step - 1) >> 1, count - 2 * step))):
                third, across, between = third + _NEXT, across + down, between + down
                angles = fetch(table, 0, across), fetch(table, 0, between)
                sums = with_triple(sums, angle, angles[0], angles[1], fetch(table, 0, third))
            # Likewise a triple of three equal steps is met from each of its corners.
            if 3 * step == count:
                angles = fetch(table, 0, across + down), fetch(table, 0, between + down)
                part = fetch(table, 0, third + _NEXT) * constant(1 / 3)
                sums = with_triple(sums, angle, angles[0], angles[1], part)
            ones, twos = ones + share * sums[0], twos + share * sums[1]
            threes = threes + share * angle * sums[2]
        return pairs, ones, twos, threes

    return from_start


_from_one_start = _sums_with(formula(lambda table, row, at: table[row, at]), np.float32, min, max)
_from_starts = _sums_with(
    load,
    repeat,
    formula(lambda a, b: if_less(a, b, a, b)),
    formula(lambda a, b: if_less(b, a, a, b)),
)


@compiled(fastmath={"contract"}, forceinline=True)
def _sum_in_lanes(ring: _Ring, largest: int, beta: Any, sums: Buffer) -> None:
    """Each row of the table goes on round the ring, so that lanes can be read from any column."""
    widest = (largest + 2 * WIDTH - 1) // WIDTH * WIDTH
    table = np.zeros((1, (_steps(largest) + 2) * widest), np.float32)
    places, found = np.empty((2, 2 * widest)), np.empty((_SUMS, WIDTH), np.float32)
    for jet in range(len(sums)):
        first, count = ring.offsets[jet], ring.offsets[jet + 1] - ring.offsets[jet]
        if count < 2:
            continue
        width, per_extent = (count + 2 * WIDTH - 1) // WIDTH * WIDTH, 1 / ring.extent_squared[jet]
        index = first
        for column in range(np.uint64(2 * width)):
            places[0, column], places[1, column] = ring.rapidity[index], ring.phi[index]
            table[0, column] = ring.pt[index] * ring.per_pt[jet]
            index = index + 1 if index + 1 < first + count else first
        for step in range(1, _steps(count) + 1):
            row, ahead = np.uint64((step + 1) * width), np.uint64(step)
            for column in range(np.uint64(width)):
                table[0, row + column] = per_extent * separation_squared(
                    places[0, column],
                    places[1, column],
                    places[0, column + ahead],
                    places[1, column + ahead],
                )
        angles = range(np.uint64(2 * width), np.uint64((_steps(count) + 2) * width))
        if beta == 1:
            for column in angles:
                table[0, column] = np.sqrt(table[0, column])
        elif beta != 2:
            for column in angles:
                table[0, column] = _to_power(table[0, column], beta)
        for start in range(0, count, WIDTH):
            share = load(table, 0, start)
            for which, total in enumerate(_from_starts(table, 0, width, count, start)):
                store(found, which, 0, share * total)
            for which in range(_SUMS):
                total_of_lanes = 0.0
                for lane in range(min(WIDTH, count - start)):
                    total_of_lanes += found[which, lane]
                sums[jet, which] += total_of_lanes


def _sum_by_threads(ring: _Ring, sizes: Buffer, beta: Any, sums: Buffer) -> None:
    """Give each constituent a thread, for as many jets at a time as their tables have room."""
    xp = array_module(sizes)
    starts = offsets_of((_steps(sizes) + 2) * sizes)
    firsts, bases, most = batches(starts, bytes_each=4)
    table, owners = xp.empty((1, most), np.float32), xp.empty(len(ring.pt), np.int32)
    parts = xp.empty((_SUMS, len(ring.pt)), np.float32)
    _name_owners(len(sizes), (ring.offsets,), (owners,))
    for (first, last), base in zip(pairwise(ring.offsets[firsts].tolist()), bases, strict=False):
        batch = (ring, owners, starts, first, base)
        _fill_column(last - first, (batch, beta), (table,))
        _sum_column(last - first, (batch, table), (parts,))
    _add_columns(len(sizes), (ring.offsets, parts), (sums,))


@RowKernel
def _name_owners(jet: int, inputs: tuple, outputs: tuple) -> None:
    for index in span(inputs[0], jet):
        outputs[0][index] = jet


@formula
def _locate(row: int, batch: tuple) -> tuple[int, int, int, int, int]:
    """A row's jet, its first constituent, their number, the row's place among them, its table."""
    ring, owners, starts, first_index, first_base = batch
    jet = owners[first_index + row]
    first = ring.offsets[jet]
    return (
        jet,
        first,
        ring.offsets[jet + 1] - first,
        first_index + row - first,
        starts[jet] - first_base,
    )


@RowKernel
def _fill_column(row: int, inputs: tuple, outputs: tuple) -> None:
    (batch, beta), (table,) = inputs, outputs
    jet, first, count, start, base = _locate(row, batch)
    ring, index = batch[0], first + start
    table[0, base + start] = table[0, base + count + start] = ring.pt[index] * ring.per_pt[jet]
    rapidity, phi, per_extent = ring.rapidity[index], ring.phi[index], 1 / ring.extent_squared[jet]
    for step in range(1, _steps(count) + 1):
        other = np.uint64(index + step - (count if start + step >= count else 0))
        apart = separation_squared(rapidity, phi, ring.rapidity[other], ring.phi[other])
        squared = np.float32(per_extent * apart)
        angle = np.float32(math.sqrt(squared)) if beta == 1 else _to_power(squared, beta)
        table[0, np.uint64(base + (step + 1) * count + start)] = angle


@RowKernel
def _sum_column(row: int, inputs: tuple, outputs: tuple) -> None:
    batch, table = inputs
    _, first, count, start, base = _locate(row, batch)
    found = _from_one_start(table, base, count, count, start)
    for which in range(_SUMS):
        outputs[0][which, first + start] = table[0, base + start] * found[which]


@RowKernel
def _add_columns(jet: int, inputs: tuple, outputs: tuple) -> None:
    offsets, parts = inputs
    for which in range(_SUMS):
        total = 0.0
        for index in span(offsets, jet):
            total += parts[which, index]
        outputs[0][jet, which] = total
