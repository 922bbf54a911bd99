"""One chunk of events as flat buffers, under the file's own branch names.

`Branches` is what a `ColumnProcessor` is given. `io.sources` provides it for an open file, and
`nanoevents` for events that are already awkward arrays.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import awkward as ak

from hcol.kernels.device import Buffer


class Jagged(NamedTuple):
    """A list of numbers for each event, laid end to end.

    Attributes:
        offsets: Event `i` has `values[offsets[i]:offsets[i + 1]]`. They are int64 and start at 0.
        values: The numbers of all the lists.

    >>> import numpy as np
    >>> offsets, values = Jagged(np.array([0, 2, 3]), np.array([30.0, 25.0, 7.0]))
    >>> values[offsets[1] : offsets[2]]
    array([7.])
    """

    offsets: Buffer
    values: Buffer


@dataclass(frozen=True)
class Origin:
    """Where a chunk of events comes from.

    Attributes:
        dataset: The name of its dataset in the fileset.
        path: The path or URL of its file.
        file_id: The same for every path to a file and every copy of it: a ROOT file's UUID, as
            text. Different files may share it, so it must not be a cache's whole key.
        metadata: The dataset's `metadata` in the fileset.

    >>> Origin("ttbar", "events.root", "an identifier", {"year": 2018}).metadata["year"]
    2018
    """

    dataset: str
    path: str
    file_id: str
    metadata: Mapping[str, Any] = field(default_factory=dict)


class Branches(ABC):
    """A chunk whose branches (`Muon_pt`, `Muon.PT`) are read on first use, in native byte order.

    A nested branch answers to its whole path (`Muon/Muon.PT`), and to its own name if no other
    has that name. The buffers may be shared with the caller, so they are never written to.
    `hcol.run` makes these from files, and `branches_of` makes one from an awkward array.

    Attributes:
        origin: The dataset and the file that the events come from.
        names: Every branch that can be read.

    >>> from hcol.columns import branches_of
    >>> branches = branches_of(ak.Array({"MET_pt": [12.0, 40.0], "Muon_pt": [[30.0], []]}))
    >>> len(branches), branches.flat("MET_pt"), branches.jagged("Muon_pt").offsets
    (2, array([12., 40.]), array([0, 1, 1]))
    """

    origin: Origin

    @property
    @abstractmethod
    def names(self) -> Collection[str]:
        """Every branch that can be read."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of events."""

    @abstractmethod
    def entries(self) -> Buffer:
        """Each event's entry number in its file."""

    @abstractmethod
    def flat(self, name: str) -> Buffer:
        """A branch with one number per event."""

    @abstractmethod
    def jagged(self, name: str) -> Jagged:
        """A branch with a list of numbers per event."""

    @abstractmethod
    def array(self, name: str) -> ak.Array:
        """A branch of any shape, such as Delphes's lists of references."""

    @abstractmethod
    def title(self, name: str) -> str:
        """What the file says of a branch; empty if it says nothing."""

    def first_length(self, name: str) -> int:
        """The length of a branch's first list in the file, as far as the file is at hand."""
        return int(self.jagged(name).offsets[:2][-1])


T = TypeVar("T")


class ByPath(Mapping[str, T]):
    """Lists each branch once, under the shorter of its names, and answers to both.

    >>> branches = ByPath({"Muon/Muon.PT": 1, "first/time": 2, "last/time": 3})
    >>> list(branches), branches["Muon/Muon.PT"], "time" in branches
    (['Muon.PT', 'first/time', 'last/time'], 1, False)
    """

    def __init__(self, by_path: Mapping[str, T]) -> None:
        uses = Counter(map(_own_name, by_path))
        self._listed = {
            (_own_name(path) if uses[_own_name(path)] == 1 else path): value
            for path, value in by_path.items()
        }
        self._either = {**self._listed, **by_path}

    def __getitem__(self, name: str) -> T:
        return self._either[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)


def choices_for(name: str, names: Collection[str]) -> str:
    """The end of a message about a missing `name`, if several nested branches share that name."""
    paths = [path for path in names if _own_name(path) == name]
    return f": give its whole path, one of {', '.join(paths)}" if paths else ""


def _own_name(path: str) -> str:
    return path.rpartition("/")[2]
