"""Exclusive Durham jets. Unlike fastjet's, these accept events with fewer particles than jets."""

import math
from typing import NamedTuple

import numpy as np

from hcol.kernels import compiled

MAX_JETS = 6


class DurhamJets(NamedTuple):
    #: [n - 1, particle]: which of n jets it is in. Jets are in order of falling energy.
    jet: np.ndarray
    #: [n - 1, event]: the 2 min(E₁, E₂)² (1 - cos θ), in GeV², at which n + 1 jets become n.
    distance: np.ndarray


def durham(momenta: np.ndarray, offsets: np.ndarray) -> DurhamJets:
    """Cluster each event's (px, py, pz, E) × particles into 1 to `MAX_JETS` jets.

    >>> momenta = np.array([[0, 0, 5, 5], [0, 0, -9, 9], [3, 0, 4, 5]], float).T
    >>> clustering = durham(momenta, np.array([0, 3]))
    >>> clustering.jet[1].tolist(), round(float(clustering.distance[1, 0]), 6)
    ([0, 1, 0], 10.0)
    """
    jet = np.zeros((MAX_JETS, momenta.shape[1]), np.int8)
    distance = np.zeros((MAX_JETS, len(offsets) - 1))
    _cluster(np.array(momenta, np.float64, order="C"), offsets.astype(np.int64), jet, distance)
    return DurhamJets(jet, distance)


@compiled
def _cluster(
    momenta: np.ndarray, offsets: np.ndarray, jet: np.ndarray, distance: np.ndarray
) -> None:
    """The closest pair is always one jet and its nearest in angle, so only those are tracked."""
    for event in range(len(offsets) - 1):
        start, size = offsets[event], offsets[event + 1] - offsets[event]
        jets = momenta[:, start : start + size].copy()
        axes, angle = np.empty((3, size)), np.empty(size)
        nearest, owner = np.empty(size, np.int64), np.arange(size)
        for index in range(size):
            _set_axis(jets, axes, index)
        for index in range(size):
            _find_nearest(axes, size, index, nearest, angle)
        for left in range(size, 0, -1):
            if left <= MAX_JETS:
                for particle in range(size):
                    jet[left - 1 : left if left < size else MAX_JETS, start + particle] = _rank(
                        jets[3], left, owner[particle]
                    )
            if left == 1:
                break
            least, first = math.inf, 0
            for index in range(left):
                value = 2 * min(jets[3, index], jets[3, nearest[index]]) ** 2 * angle[index]
                if value < least:
                    least, first = value, index
            if left - 1 <= MAX_JETS:
                distance[left - 2, event] = least
            kept, gone = min(first, nearest[first]), max(first, nearest[first])
            _merge(jets, axes, owner, nearest, angle, kept, gone, left - 1)


@compiled
def _merge(
    jets: np.ndarray,
    axes: np.ndarray,
    owner: np.ndarray,
    nearest: np.ndarray,
    angle: np.ndarray,
    kept: int,
    gone: int,
    last: int,
) -> None:
    """Add jet `gone` to jet `kept`, and move jet `last` into its place."""
    for component in range(4):
        jets[component, kept] += jets[component, gone]
        jets[component, gone] = jets[component, last]
    _set_axis(jets, axes, kept)
    _set_axis(jets, axes, gone)
    nearest[gone], angle[gone] = nearest[last], angle[last]
    for particle in range(len(owner)):
        old = owner[particle]
        owner[particle] = kept if old == gone else gone if old == last else old
    for index in range(last):
        apart = _apart(axes, index, kept)
        lost = nearest[index] == kept or nearest[index] == gone
        if index == kept or (lost and apart > angle[index]):
            _find_nearest(axes, last, index, nearest, angle)
        elif lost or apart < angle[index]:
            nearest[index], angle[index] = kept, apart
        elif nearest[index] == last:
            nearest[index] = gone


@compiled(inline="always")
def _find_nearest(
    axes: np.ndarray, count: int, index: int, nearest: np.ndarray, angle: np.ndarray
) -> None:
    least, found = math.inf, 1 if index == 0 else 0
    for other in range(count):
        apart = _apart(axes, index, other)
        if apart < least and other != index:
            least, found = apart, other
    nearest[index], angle[index] = found, least


@compiled(inline="always")
def _apart(axes: np.ndarray, first: int, second: int) -> float:
    """1 - cos θ."""
    x, y = axes[0, first] * axes[0, second], axes[1, first] * axes[1, second]
    return max(1 - x - y - axes[2, first] * axes[2, second], 0.0)


@compiled(inline="always")
def _set_axis(jets: np.ndarray, axes: np.ndarray, index: int) -> None:
    length = math.sqrt(jets[0, index] ** 2 + jets[1, index] ** 2 + jets[2, index] ** 2)
    for component in range(3):
        axes[component, index] = jets[component, index] / length if length > 0 else 0.0


@compiled(inline="always")
def _rank(energies: np.ndarray, count: int, index: int) -> int:
    rank = 0
    for other in range(count):
        tied = energies[other] == energies[index] and other < index
        rank += energies[other] > energies[index] or tied
    return rank
