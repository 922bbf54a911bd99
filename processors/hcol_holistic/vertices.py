"""Pairs of displaced tracks that come from one decay. Tracks are taken as straight lines."""

import math
from typing import NamedTuple

import numpy as np

from hcol.kernels import compiled
from hcol_holistic.vectors import dot

#: The masses of K0S and Λ, and how near to one a pair must be, in GeV.
_STRANGE_MASSES = (0.497611, 1.115683)
_STRANGE_WINDOW = 0.004
#: Two tracks meet if they pass within so many standard deviations of each other.
_MAX_MISS = 2.5
#: In mm. A b or c hadron seldom flies further, and a K0S or Λ seldom less.
_MAX_HEAVY_FLIGHT, _MIN_STRANGE_FLIGHT = 30.0, 3.0


class Vertices(NamedTuple):
    """Of each track."""

    #: Whether it and another make a K0S or a Λ, which would pass for heavy flavour.
    is_strange: np.ndarray
    #: How many others it meets ahead of the collision, and their mean distance from it in mm.
    partners: np.ndarray
    flight: np.ndarray


def find_vertices(
    offsets: np.ndarray,
    momenta: np.ndarray,
    impact: np.ndarray,
    error: np.ndarray,
    charge: np.ndarray,
) -> Vertices:
    """`impact` is 3 × tracks: from the collision to each track's nearest point, in mm."""
    size = len(charge)
    found = Vertices(np.zeros(size, bool), np.zeros(size), np.zeros(size))
    rows = (np.array(array.T, np.float64, order="C") for array in (momenta, impact, error, charge))
    _pair_tracks(offsets.astype(np.int64), *rows, *found)
    return found._replace(flight=found.flight / np.maximum(found.partners, 1))


@compiled
def _pair_tracks(
    offsets: np.ndarray,
    momenta: np.ndarray,
    impact: np.ndarray,
    error: np.ndarray,
    charge: np.ndarray,
    is_strange: np.ndarray,
    partners: np.ndarray,
    flight: np.ndarray,
) -> None:
    for event in range(len(offsets) - 1):
        for one in range(offsets[event], offsets[event + 1]):
            for two in range(offsets[event], one):
                miss, ahead = _approach(momenta[one], momenta[two], impact[one], impact[two])
                if not (ahead > 0 and miss < _MAX_MISS * math.hypot(error[one], error[two])):
                    continue
                neutral = charge[one] + charge[two] == 0
                if (
                    neutral
                    and ahead > _MIN_STRANGE_FLIGHT
                    and _is_strange(momenta[one], momenta[two])
                ):
                    is_strange[one] = is_strange[two] = True
                elif ahead < _MAX_HEAVY_FLIGHT:
                    for track in (one, two):
                        partners[track] += 1
                        flight[track] += ahead


@compiled
def _approach(p: np.ndarray, q: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """How near the lines a + s p and b + t q come, and how far along them; a ⊥ p and b ⊥ q."""
    pp, pq, qq = dot(p, p), dot(p, q), dot(q, q)
    bp, aq, area = dot(b, p), dot(a, q), pp * qq - pq**2
    s, t = (bp * qq + aq * pq) / area, (aq * pp + bp * pq) / area
    square = 0.0
    for axis in range(3):
        square += (a[axis] + s * p[axis] - b[axis] - t * q[axis]) ** 2
    return math.sqrt(square), min(s * math.sqrt(pp), t * math.sqrt(qq))


@compiled
def _is_strange(p: np.ndarray, q: np.ndarray) -> bool:
    mass = math.sqrt(max((p[3] + q[3]) ** 2 - dot(p, p) - 2 * dot(p, q) - dot(q, q), 0.0))
    return min(abs(mass - _STRANGE_MASSES[0]), abs(mass - _STRANGE_MASSES[1])) < _STRANGE_WINDOW
