"""Hadron-collider events as flat buffers, the same whatever layout they were read from.

`readers` fills them from a chunk's branches, and a processor's kernels loop over them.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.columns.buffers import to_host
from hcol.errors import InputError
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.hashing import mix
from hcol.kernels.jets.shapes import Constituents


class MuonColumns(NamedTuple):
    """The muons of a chunk, with one entry for each muon.

    Attributes:
        offsets: Those of event `i` are at `offsets[i]:offsets[i + 1]`, in any order.
        pt: The transverse momentum, in GeV.
        eta: The pseudorapidity.
        phi: The azimuth, in radians.
        negative: Whether the charge is negative.
        identified: Whether it passes the working points of identification and isolation.
    """

    offsets: Buffer
    pt: Buffer
    eta: Buffer
    phi: Buffer
    negative: Buffer
    identified: Buffer


class ElectronColumns(NamedTuple):
    """The electrons of a chunk, with one entry for each electron.

    Attributes:
        offsets: Those of event `i` are at `offsets[i]:offsets[i + 1]`, in any order.
        pt: The transverse momentum, in GeV.
        eta: The pseudorapidity.
        identified: Whether it passes the working point of identification.
    """

    offsets: Buffer
    pt: Buffer
    eta: Buffer
    identified: Buffer


class JetColumns(NamedTuple):
    """The jets of a chunk, with one entry for each jet.

    Attributes:
        offsets: Those of event `i` are at `offsets[i]:offsets[i + 1]`, in any order.
        pt: The transverse momentum, in GeV.
        eta: The pseudorapidity.
        phi: The azimuth, in radians.
        mass: The mass, in GeV.
        b_tagged: Whether it passes the working point of the b tagger.
    """

    offsets: Buffer
    pt: Buffer
    eta: Buffer
    phi: Buffer
    mass: Buffer
    b_tagged: Buffer


class EventColumns(NamedTuple):
    """The objects of a chunk, in a form that a `RowKernel` takes as an input.

    Attributes:
        muons: Every muon, before any cut.
        electrons: Every electron, before any cut.
        jets: Every jet, before any cut.
    """

    muons: MuonColumns
    electrons: ElectronColumns
    jets: JetColumns


class Layout(ABC):
    """Reads muons, electrons and jets from the branches of one kind of file. `layout_of` makes it.

    Objects stay on the device that holds the branches; weights and identities are NumPy's.

    Args:
        available: The names of the file's branches.
        origin: The file and its dataset, which errors name.
    """

    #: Whether the file has no generator weight.
    is_data: bool
    #: Whether the file records what its jets are made of.
    has_constituents: bool
    #: The branches with the run and the luminosity section, where this layout has such things.
    section_columns: tuple[str, ...] = ()

    def __init__(self, available: Collection[str], origin: Origin) -> None:
        self.available, self.origin = available, origin

    @abstractmethod
    def columns(self) -> list[str]:
        """The branches that everything but `constituents` reads."""

    @abstractmethod
    def constituent_columns(self) -> list[str]: ...

    @abstractmethod
    def muons(self, branches: Branches) -> MuonColumns: ...

    @abstractmethod
    def electrons(self, branches: Branches) -> ElectronColumns: ...

    @abstractmethod
    def jets(self, branches: Branches) -> JetColumns: ...

    @abstractmethod
    def constituents(self, branches: Branches, chosen: Buffer) -> Constituents:
        """The constituents of the jets at the positions `chosen` in the buffers of `jets`."""

    @abstractmethod
    def _generator_weights(self, branches: Branches) -> Buffer: ...

    def events(self, branches: Branches) -> EventColumns:
        return EventColumns(self.muons(branches), self.electrons(branches), self.jets(branches))

    def weights(self, branches: Branches) -> np.ndarray:
        """Each event's signed generator weight, or 1 for data."""
        if self.is_data:
            return np.ones(len(branches), np.float32)
        weights = to_host(self._generator_weights(branches))
        if not np.isfinite(weights).all():
            raise self.error("some generator weights are not finite, so no yield would be")
        return weights

    def identity(self, branches: Branches, rows: np.ndarray) -> dict[str, np.ndarray]:
        """`run`, `luminosityBlock` and `event` of the events at `rows`, and their `event_hash`."""
        run, section, event = self._numbers(branches, rows)
        return {
            "run": run.astype(np.uint32, copy=False),
            "luminosityBlock": section.astype(np.uint32, copy=False),
            "event": event.astype(np.uint64, copy=False),
            "event_hash": mix(run, section, event),
        }

    def _numbers(self, branches: Branches, rows: np.ndarray) -> list[np.ndarray]:
        return entry_numbers(branches, rows)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.origin.path}: {problem}")


def entry_numbers(branches: Branches, rows: np.ndarray) -> list[np.ndarray]:
    """A run, section and number for events that have none: 64 bits of the file, and the entry."""
    file = int(mix(0, *branches.origin.file_id.encode()))
    halves = [np.full(len(rows), half, np.uint32) for half in divmod(file, 2**32)]
    return [*halves, to_host(branches.entries())[rows].astype(np.uint64)]


def read_collection(branches: Branches, *names: str) -> list[Buffer]:
    """The offsets that these branches share, and then the values of each."""
    columns = [branches.jagged(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if len(column.values) != len(columns[0].values):
            raise InputError(
                f"{branches.origin.path}: {name} and {names[0]} differ in length, so they do not "
                "describe the same objects: check the branch names in the settings"
            )
    return [columns[0].offsets, *(column.values for column in columns)]


def owners(offsets: Buffer, positions: Buffer) -> Buffer:
    """The event that each of the objects at `positions` belongs to."""
    return array_module(offsets).searchsorted(offsets, positions, side="right") - 1


def everywhere(value: bool, like: Buffer) -> Buffer:
    return array_module(like).full(len(like), value)
