"""What each file format must provide for its particles to be read, and hcol's own format."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import to_host
from hcol.columns.layouts.event_model import entry_numbers, read_collection
from hcol.columns.particles.model import FIELDS, FORMAT_VERSION, VERSION_BRANCH
from hcol.columns.particles.settings import ParticleReading
from hcol.columns.records import Records
from hcol.errors import InputError


class ParticleFormat(ABC):
    name: str
    #: A branch that only this format has.
    signature: str

    def __init__(self, available: Collection[str], reading: ParticleReading) -> None:
        self.available, self.reading = available, reading

    @abstractmethod
    def columns(self) -> list[str]:
        """Every branch that the other methods read."""

    @abstractmethod
    def particles(self, branches: Branches) -> Records:
        """`FIELDS`; if `reading.impact` is set, also whether each is an `unsmeared` track."""

    @abstractmethod
    def weights(self, branches: Branches) -> np.ndarray: ...

    def numbers(self, branches: Branches) -> list[np.ndarray]:
        """Run, block and event. Most simulations number every file from 0, so the file is named."""
        return entry_numbers(branches, np.arange(len(branches)))


def host_collection(branches: Branches, *names: str) -> list[np.ndarray]:
    """The offsets that these branches share, and the values of each."""
    return [to_host(buffer) for buffer in read_collection(branches, *names)]


def oriented_d0(stored: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """(x p_y - y p_x) / pT, which is what most of Delphes's modules store.

    A helix with a full covariance is `fitted`, and has the opposite sign. Those come from Delphes's
    TrackCovariance and from real tracking. k4SimDelphes copies either kind as it is.
    """
    return np.where(fitted, -stored, stored)


class HcolParticles(ParticleFormat):
    name = "hcol particles"
    signature = "Particle_species"
    _fields = tuple(f"Particle_{field}" for field in FIELDS)
    _numbers = ("run", "luminosityBlock", "event")

    def columns(self) -> list[str]:
        return [*self._fields, *self._numbers, "genWeight", VERSION_BRANCH]

    def particles(self, branches: Branches) -> Records:
        if (to_host(branches.flat(VERSION_BRANCH)) != FORMAT_VERSION).any():
            raise InputError(
                f"{branches.origin.path} is not in version {FORMAT_VERSION} of hcol's format: "
                "simulate it again, or use the hcol that wrote it"
            )
        offsets, *values = host_collection(branches, *self._fields)
        unsmeared = np.zeros(offsets[-1], bool)
        return Records(offsets, dict(zip(FIELDS, values, strict=True), unsmeared=unsmeared))

    def weights(self, branches: Branches) -> np.ndarray:
        return to_host(branches.flat("genWeight"))

    def numbers(self, branches: Branches) -> list[np.ndarray]:
        return [to_host(branches.flat(name)) for name in self._numbers]
