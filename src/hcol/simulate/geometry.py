"""Directions in (η, φ), and which of them lie close together."""

from typing import NamedTuple

import numpy as np

from hcol.columns.records import gather_rows, offsets_after, row_of_each


class Directions(NamedTuple):
    """A list per event."""

    offsets: np.ndarray
    pt: np.ndarray
    eta: np.ndarray
    phi: np.ndarray

    def at(self, kept: np.ndarray) -> "Directions":
        """Those at these ascending positions."""
        offsets = offsets_after(self.offsets, kept)
        return Directions(offsets, self.pt[kept], self.eta[kept], self.phi[kept])


def directions(offsets: np.ndarray, px: np.ndarray, py: np.ndarray, pz: np.ndarray) -> Directions:
    pt = np.sqrt(px**2 + py**2)
    return Directions(offsets, pt, np.arcsinh(pz / pt), np.arctan2(py, px))


def near_pairs(
    centres: Directions, others: Directions, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each centre and each other of its event with ΔR < `radius`."""
    pair_offsets, other = gather_rows(others.offsets, row_of_each(centres.offsets))
    centre = row_of_each(pair_offsets)
    delta_phi = np.pi - abs(np.pi - abs(centres.phi[centre] - others.phi[other]))
    near = (centres.eta[centre] - others.eta[other]) ** 2 + delta_phi**2 < radius**2
    return centre[near], other[near]
