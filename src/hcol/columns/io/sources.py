"""An open event file, whatever its format, and its chunks as `Branches`.

The engine calls `open_source`, and hands a `FileBranches` to the processor. `root` and `parquet`
give a branch block by block, and here the blocks are cut to the chunk and joined.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches, Jagged, Origin, choices_for
from hcol.columns.io.locations import BranchError, ReadError, cause_to_show, open_bytes, read_error
from hcol.columns.io.remote import Range, RemoteFile
from hcol.errors import HcolError, InputError

#: A branch over some events: one number each, a list of numbers each, or anything else.
Column: TypeAlias = np.ndarray | Jagged | ak.Array


class Lists(NamedTuple):
    """Lists as stored: row `i` is `values[marks[i] // unit : marks[i + 1] // unit]`."""

    marks: np.ndarray
    values: np.ndarray
    unit: int = 1


#: What a format decompresses in one piece: a basket, or a column of a cluster or row group.
Block: TypeAlias = np.ndarray | Lists | ak.Array


class RunsTotals(NamedTuple):
    """What a NanoAOD file's `Runs` tree says was generated."""

    sum_weights: float
    events: int


class Source(ABC):
    """An open file, for one thread at a time.

    A file that is damaged or out of reach gives a `ReadError`. A sound file whose branch cannot be
    made into an array gives a `BranchError`, and only if that branch is read.
    """

    format: str
    path: str
    #: The name of the TTree or RNTuple; None for Parquet.
    tree: str | None
    #: The same for every path to this file and every copy of it. Different files may share it.
    file_id: str
    #: The size of the events as stored, which tells most such files apart.
    stored_bytes: int
    num_entries: int
    names: Collection[str]
    #: What hcol recorded in a Parquet part of a skim; None for any other file.
    skim_note: Any = None
    #: What the bytes are read from, if they come over a network.
    remote: RemoteFile | None = None

    def __init__(self, path: str) -> None:
        self.path = path
        #: Kept so that a processor cannot hide a failed read by catching it.
        self.failure: HcolError | None = None
        # The next chunk usually starts in the block where this one ends.
        self._unfinished: dict[str, tuple[int, Block]] = {}
        self._first_lengths: dict[str, int] = {}

    @abstractmethod
    def edges(self, name: str) -> np.ndarray:
        """The first entry of each of a branch's blocks, and then the number of entries."""

    @abstractmethod
    def bytes_per_event(self, names: Collection[str]) -> float:
        """Roughly what these branches take in memory."""

    @abstractmethod
    def title(self, name: str) -> str: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _blocks(self, name: str, indices: range) -> list[Block]: ...

    @abstractmethod
    def _no_rows(self, name: str) -> Block: ...

    @abstractmethod
    def _stored_events(self) -> Iterator[Any]:
        """The bytes that hold the events, in pieces."""

    def _ranges(self, name: str, indices: range) -> list[Range]:
        """Where these blocks lie in the file, if that is known."""
        return []

    def expect(self, names: Iterable[str], start: int, stop: int) -> None:
        """Start to fetch these entries of a remote file. Any fault shows when they are read."""
        if self.remote is None:
            return
        ranges = []
        for name in (pending := [name for name in names if name in self.names]):
            with suppress(Exception):
                if members := self.members(name):
                    pending += members.values()
                else:
                    ranges += self._ranges(name, self._spanning(name, start, stop))
        self.remote.expect(ranges)

    def _spanning(self, name: str, start: int, stop: int) -> range:
        edges = self.edges(name)
        return range(int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop)))

    def events_digest(self) -> str:
        """Equal for two files only if they store the same events. It reads all of them."""
        digest = hashlib.sha256(repr(list(self.names)).encode())
        with self.reading("its events"):
            for piece in self._stored_events():
                digest.update(piece)
        return digest.hexdigest()

    @cached_property
    def structure(self) -> Hashable:
        """Equal for two files only if their branches have the same names, types and titles."""
        return object()

    def flush(self) -> None:  # noqa: B027
        """Let a cache keep what has been learnt of the file."""

    def opened(self) -> "Source":
        """The format's own source, which holds the library's handle on the file."""
        return self

    def derived(self, name: str, work_out: Callable[["Source"], Any]) -> Any:
        """JSON that follows from `structure` alone, and that a cache may keep under `name`."""
        return work_out(self)

    def members(self, name: str) -> dict[str, str]:
        """The branch of each member of a split object; empty for any other branch."""
        return {}

    def first_length(self, name: str) -> int:
        if name not in self._first_lengths:
            first = as_awkward(self.read(name, 0, min(self.num_entries, 1)))
            self._first_lengths[name] = len(first[0]) if len(first) else 0
        return self._first_lengths[name]

    def counter(self, name: str) -> str:
        """A name shared by the branches whose lists have the same lengths as this one's."""
        return name

    def runs_totals(self) -> RunsTotals | None:
        return None

    def before_cuts(self) -> RunsTotals | None:
        """In a part of a skim, the sums over the events that it was cut from."""
        return None

    def luminosity_sections(self) -> np.ndarray | None:
        """Distinct rows of (run, section), or None where the file does not say."""
        if "run" not in self.names or "luminosityBlock" not in self.names:
            return None
        columns = [self.read(name, 0, self.num_entries) for name in ("run", "luminosityBlock")]
        return distinct_pairs(*map(np.asarray, columns))

    def read(self, name: str, start: int, stop: int, offsets: np.ndarray | None = None) -> Column:
        """Entries `start` to `stop` of a branch. Known `offsets` are not worked out again."""
        if name not in self.names:
            raise InputError(f"{self.path} has no branch {name}{choices_for(name, self.names)}")
        with self.reading(f"branch {name}"):
            if members := self.members(name):
                fields = {key: self.read(path, start, stop) for key, path in members.items()}
                return ak.zip({key: as_awkward(fields[key]) for key in fields}, depth_limit=1)
            blocks = [self._no_rows(name)] if start == stop else self._covering(name, start, stop)
            return joined(blocks, stop - start, offsets)

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (HcolError, MemoryError):
            raise
        except Exception as error:
            self.failure = read_error(self.path, error, what)
            raise self.failure from cause_to_show(self.path, error)

    def _covering(self, name: str, start: int, stop: int) -> list[Block]:
        edges = self.edges(name)
        if edges[-1] < stop:
            reason = f"it was filled for {edges[-1]:,} of the {self.num_entries:,} events"
            raise BranchError(self.path, name, reason)
        needed = self._spanning(name, start, stop)
        first, end = needed.start, needed.stop
        index, kept = self._unfinished.pop(name, (None, None))
        blocks = [kept] if index == first else []
        if self.remote:
            self.remote.need(self._ranges(name, needed[len(blocks) :]))
        blocks += self._blocks(name, needed[len(blocks) :])
        if stop < edges[end]:
            self._unfinished[name] = (end - 1, blocks[-1])
        starts = edges[first:end].tolist()
        for at in {0, len(blocks) - 1}:
            blocks[at] = rows_of(blocks[at], max(start - starts[at], 0), stop - starts[at])
        return blocks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def distinct_pairs(runs: np.ndarray, sections: np.ndarray) -> np.ndarray:
    packed = np.unique(runs.astype(np.int64) << 32 | sections.astype(np.int64))
    return np.column_stack([packed >> 32, packed & 0xFFFFFFFF])


def block_of(array: ak.Array) -> Block:
    """The plain buffers of an array of numbers or of lists of numbers; any other as it is."""
    layout = array.layout
    if layout.is_numpy and layout.data.ndim == 1:
        return layout.data
    if layout.is_list and layout.content.is_numpy and layout.purelist_depth == 2:
        lists = layout.to_ListOffsetArray64(True)
        return Lists(lists.offsets.data, lists.content.data)
    return array


def as_awkward(column: Column) -> ak.Array:
    if isinstance(column, Jagged):
        offsets, values = ak.index.Index64(column.offsets), ak.contents.NumpyArray(column.values)
        return ak.Array(ak.contents.ListOffsetArray(offsets, values))
    return ak.Array(column)


def rows_of(block: Block, start: int, stop: int) -> Block:
    if isinstance(block, Lists):
        return block._replace(marks=block.marks[start : stop + 1])
    return block[start:stop]


def joined(
    blocks: Sequence[Any], rows: int | None = None, offsets: np.ndarray | None = None
) -> Column:
    if any(isinstance(block, ak.Array) for block in blocks):
        arrays = [b if isinstance(b, ak.Array) else as_awkward(joined([b])) for b in blocks]
        return ak.to_packed(ak.concatenate(arrays) if len(arrays) > 1 else arrays[0])
    if isinstance(blocks[0], np.ndarray):
        values = np.concatenate(blocks, dtype=blocks[0].dtype.newbyteorder("="))
        if rows not in (None, len(values)):
            raise ValueError(f"it has {len(values)} entries where {rows} are expected")
        return values
    pieces = [values[marks[0] // unit : marks[-1] // unit] for marks, values, unit in blocks]
    values = np.concatenate(pieces, dtype=pieces[0].dtype.newbyteorder("="))
    if offsets is None:
        offsets = _offsets(blocks)
    # Kernels index without bounds checks, so a damaged file must stop here.
    if offsets[-1] != len(values) or rows not in (None, len(offsets) - 1):
        raise ValueError("its lists do not have the lengths that the file declares")
    return Jagged(offsets, values)


def _offsets(blocks: Sequence[Lists]) -> np.ndarray:
    edges = np.cumsum([0, *(len(block.marks) - 1 for block in blocks)])
    offsets = np.zeros(edges[-1] + 1, np.int64)
    for (start, stop), (marks, _, unit) in zip(pairwise(edges), blocks, strict=True):
        shift = offsets[start] - marks[0] // unit
        # Widened as it is copied, which is faster than in the same step as the arithmetic.
        ends = offsets[start + 1 : stop + 1]
        ends[:] = marks[1:] if unit == 1 else marks[1:] // unit
        if shift:
            ends += shift
    if (offsets[1:] < offsets[:-1]).any():
        raise ValueError("it has lists of negative length")
    return offsets


class FileBranches(Branches):
    """Entries `start` to `stop` of an open file."""

    def __init__(self, source: Source, origin: Origin, start: int, stop: int) -> None:
        self.source, self.origin, self.start, self.stop = source, origin, start, stop
        self._columns: dict[str, Column] = {}
        self._offsets: dict[str, np.ndarray] = {}

    @property
    def names(self) -> Collection[str]:
        return self.source.names

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def names_read(self) -> list[str]:
        return list(self._columns)

    def entries(self) -> np.ndarray:
        return np.arange(self.start, self.stop)

    def flat(self, name: str) -> np.ndarray:
        return self._column_of_kind(name, np.ndarray, "one number")

    def jagged(self, name: str) -> Jagged:
        return self._column_of_kind(name, Jagged, "a list of numbers")

    def array(self, name: str) -> ak.Array:
        return as_awkward(self._column(name))

    def title(self, name: str) -> str:
        with self.source.reading(f"branch {name}"):
            return self.source.title(name)

    def first_length(self, name: str) -> int:
        return self.source.first_length(name)

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            counter = self.source.counter(name) if name in self.names else name
            column = self.source.read(name, self.start, self.stop, self._offsets.get(counter))
            if isinstance(column, Jagged):
                self._offsets[counter] = column.offsets
            self._columns[name] = column
        return self._columns[name]

    def _column_of_kind(self, name: str, kind: type, words: str) -> Any:
        column = self._column(name)
        if not isinstance(column, kind):
            raise InputError(
                f"{self.origin.path}: branch {name} should hold {words} per event, "
                f"but holds {as_awkward(column).type.content}"
            )
        return column


def open_source(path: str, tree: str | None = None) -> Source:
    """Open a TTree, an RNTuple or a Parquet file, at a path or an fsspec URL."""
    try:
        with ExitStack() as unless_kept:
            stream = unless_kept.enter_context(open_bytes(path))
            magic = stream.read(4)
            source: Source | None = None
            if magic == b"root":
                from hcol.columns.io.root import open_root

                source = open_root(path, tree, stream if isinstance(stream, RemoteFile) else None)
            elif magic == b"PAR1":
                from hcol.columns.io.parquet import ParquetSource

                source = ParquetSource(path, stream)
            if source:
                source.remote = stream if isinstance(stream, RemoteFile) else None
                if source.remote or magic == b"PAR1":
                    unless_kept.pop_all()
                return source
    except (HcolError, MemoryError):
        raise
    except Exception as error:
        raise read_error(path, error) from cause_to_show(path, error)
    raise ReadError(path, "it is neither a ROOT nor a Parquet file" if magic else "it is empty")
