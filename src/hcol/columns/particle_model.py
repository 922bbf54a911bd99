"""Reconstructed particles in one form for every file format."""

from typing import NamedTuple

import numpy as np

from hcol.columns.records import Records

#: Of the files that `hcol simulate` writes.
FORMAT_VERSION = 1
VERSION_BRANCH = "hcolFormatVersion"
FIELDS = ("px", "py", "pz", "energy", "charge", "d0", "dz", "species")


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
