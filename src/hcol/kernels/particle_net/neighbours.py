"""Each particle's k nearest neighbours within its own event.

Neighbours are rows of the flat array, nearest first, and the earlier of two at one distance. A
particle is never its own neighbour. Where an event has too few, the rest are `len(points)`.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from hcol.errors import import_extra
from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer
from hcol.kernels.lanes import WIDTH, any_less, if_less, load, multiply_add, repeat, store
from hcol.kernels.particle_net.tiles import step

GPU_SOURCE = files(__package__) / "neighbours.cu"
_THREADS = 64


def search_on_gpu(points: Buffer, offsets: Buffer, neighbours: Buffer) -> None:
    """Fill `neighbours`, with one block to an event. The arrays are contiguous."""
    if neighbours.size and len(offsets) > 1:
        arguments = *map(np.int64, points.shape), points, offsets, neighbours
        gpu_kernel(gpu_options(neighbours.shape[1]))((len(offsets) - 1,), (_THREADS,), arguments)


def gpu_options(k: int) -> tuple[str, ...]:
    return f"-DK={k}", f"-DTHREADS={_THREADS}"


@cache
def gpu_kernel(options: tuple[str, ...]) -> Callable[..., None]:
    source = GPU_SOURCE.read_text(encoding="utf-8")
    return import_extra("cupy", "cuda").RawKernel(source, "search", options)


@compiled
def search(
    start: int, stop: int, points: np.ndarray, offsets: np.ndarray, neighbours: np.ndarray
) -> None:
    """For a CPU: fill `neighbours` for particles `start:stop`, which must be whole events.

    Each lane serves one particle and keeps its own sorted list, which it updates without a branch.
    """
    dimensions, k = points.shape[1], neighbours.shape[1]
    mine = np.zeros((dimensions, WIDTH), np.float32)
    # Row 0 is nearer than anything, and rows 1 to k are the lists.
    distances, found = np.empty((k + 1, WIDTH), np.float32), np.empty((k + 1, WIDTH), np.float32)
    for lane in range(WIDTH):
        found[0, lane] = lane
    lane_numbers, far, half = load(found, 0, 0), repeat(np.inf), repeat(0.5)
    store(distances, 0, 0, repeat(-1))
    for event in range(len(offsets) - 1):
        begin, end = offsets[event], offsets[event + 1]
        if begin < start or end > stop:
            continue
        for first in range(begin, end, WIDTH):
            used = min(WIDTH, end - first)
            for lane in range(used):
                for axis in range(dimensions):
                    mine[axis, lane] = points[first + lane, axis]
            for slot in range(1, k + 1):
                store(distances, slot, 0, far)
                store(found, slot, 0, repeat(-1))
            for j in range(begin, end):
                gap = lane_numbers - repeat(j - first)
                distance = if_less(gap * gap, half, far, _squared_distances(mine, points, j))
                # In a large event, most particles join none of the lists.
                if any_less(distance, load(distances, k, 0)):
                    _insert(distances, found, distance, repeat(j - begin))
            for lane in range(used):
                for slot in range(k):
                    j = int(found[slot + 1, lane])
                    neighbours[first + lane, slot] = begin + j if j >= 0 else len(points)


@step
def _squared_distances(mine: np.ndarray, points: np.ndarray, j: int) -> Any:
    # Two sums, so that one need not wait for the other.
    even = odd = repeat(0)
    row, dimensions = np.uintp(j), points.shape[1]
    for pair in range(dimensions // 2):
        gap = load(mine, 2 * pair, 0) - repeat(points[row, np.uintp(2 * pair)])
        even = multiply_add(gap, gap, even)
        gap = load(mine, 2 * pair + 1, 0) - repeat(points[row, np.uintp(2 * pair + 1)])
        odd = multiply_add(gap, gap, odd)
    if dimensions % 2:
        gap = load(mine, dimensions - 1, 0) - repeat(points[row, dimensions - 1])
        even = multiply_add(gap, gap, even)
    return even + odd


@step
def _insert(distances: np.ndarray, found: np.ndarray, distance: Any, index: Any) -> None:
    before, index_before = load(distances, 0, 0), index
    for slot in range(1, len(distances)):
        here, index_here = load(distances, slot, 0), load(found, slot, 0)
        arriving = if_less(distance, before, before, distance)
        index_arriving = if_less(distance, before, index_before, index)
        store(distances, slot, 0, if_less(arriving, here, arriving, here))
        store(found, slot, 0, if_less(distance, here, index_arriving, index_here))
        before, index_before = here, index_here
