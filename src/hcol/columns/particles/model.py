"""Reconstructed particles in one form, which `reading` gives and `hcol.simulate` makes."""

from typing import NamedTuple

import numpy as np

from hcol.columns.records import Records
from hcol.errors import InputError

#: Of the files that `hcol simulate` writes.
FORMAT_VERSION = 1
VERSION_BRANCH = "hcolFormatVersion"
#: The columns of `Particles`, in order.
FIELDS = ("px", "py", "pz", "energy", "charge", "d0", "dz", "species")
#: In one event, for neighbour search and jet clustering, which take time in its square.
MAX_PARTICLES = 20_000


class Particles(NamedTuple):
    """Every reconstructed particle of a chunk of events, as flat NumPy buffers.

    Attributes:
        offsets: Event `i` has the entries `offsets[i]:offsets[i + 1]` of `px` and all after it.
        event_hash: For each event, a uint64 hash of its identity, for splits and smearing.
        px: The momentum along x, as float32 in GeV.
        py: The momentum along y, as float32 in GeV.
        pz: The momentum along the beam, as float32 in GeV.
        energy: The energy, as float32 in GeV.
        charge: The charge, as int8 in units of e.
        d0: The transverse impact parameter, as float32 in mm. It is 0 for a neutral particle.
        dz: The longitudinal impact parameter, likewise.
        species: An `hcol.columns.pdg.Species`, as int8.
    """

    offsets: np.ndarray
    event_hash: np.ndarray
    px: np.ndarray
    py: np.ndarray
    pz: np.ndarray
    energy: np.ndarray
    charge: np.ndarray
    d0: np.ndarray
    dz: np.ndarray
    species: np.ndarray

    def records(self) -> Records:
        return Records(self.offsets, {name: getattr(self, name) for name in FIELDS})


def require_particle_limit(offsets: np.ndarray, source: str = "the input") -> None:
    """Refuse events of more than 20,000 particles, before work that grows as the square of that.

    Args:
        offsets: Where each event's particles begin, and then their total number.
        source: What the error calls these events, such as the path of their file.

    >>> require_particle_limit(np.array([0, 15_000, 30_000]))
    """
    if offsets[-1] > MAX_PARTICLES and (most := np.diff(offsets).max()) > MAX_PARTICLES:
        raise InputError(
            f"{source} has an event of {most:,} particles and the limit is {MAX_PARTICLES:,}: "
            "select the particles first"
        )
