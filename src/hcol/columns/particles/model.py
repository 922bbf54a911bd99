"""Reconstructed particles in one form for every file format."""

from typing import NamedTuple

import numpy as np

from hcol.columns.records import Records
from hcol.errors import InputError

#: Of the files that `hcol simulate` writes.
FORMAT_VERSION = 1
VERSION_BRANCH = "hcolFormatVersion"
FIELDS = ("px", "py", "pz", "energy", "charge", "d0", "dz", "species")
#: In one event, for neighbour search and jet clustering, which take time in its square.
MAX_PARTICLES = 20_000


class Particles(NamedTuple):
    """Event `i` has `event_hash[i]` and the entries `offsets[i]:offsets[i + 1]` of the rest.

    Momenta are float32 GeV. `d0` and `dz` are float32 mm, and 0 for neutral particles. `charge`
    and `species` (an `hcol.columns.pdg.Species`) are int8.
    """

    offsets: np.ndarray
    #: A uint64 hash of the event's identity, for splits and smearing.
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
    """Refuse events of more than `MAX_PARTICLES`, before any work on them."""
    if offsets[-1] > MAX_PARTICLES and (most := np.diff(offsets).max()) > MAX_PARTICLES:
        raise InputError(
            f"{source} has an event of {most:,} particles and the limit is {MAX_PARTICLES:,}: "
            "select the particles first"
        )
