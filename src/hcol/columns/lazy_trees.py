"""A TTree's branches by name, each parsed only when it is first used.

uproot parses every branch on opening a tree, which for NanoAOD's 1,500 takes as long as reading
half a million events. Here uproot's own models do the same work, for the few that are read.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Any

import uproot
from uproot.deserialization import numbytes_version

# A TObject's version, unique ID and bits.
_TOBJECT_BYTES = 10


def branches_by_name(directory: Any, tree: str) -> tuple[Any, Mapping[str, Any]]:
    """The tree, and its branches at any depth. The first of a repeated name counts."""
    try:
        lazy = _LazyBranches(directory.key(tree))
    except (_NotFlat, uproot.DeserializationError):
        branches: dict[str, Any] = {}
        for branch in directory[tree].itervalues():
            branches.setdefault(branch.name, branch)
        return directory[tree], branches
    return lazy.tree, lazy


class _NotFlat(Exception):
    """The tree has branches of C++ objects, which refer to each other in too many ways."""


class _Skipped:
    """Stands for a TBranch of which only the name was read."""

    def __init__(self, name: str, cursor: Any) -> None:
        self.name, self.cursor = name, cursor

    @classmethod
    def read(cls, chunk: Any, cursor: Any, context: Any, *owners: Any) -> "_Skipped":
        start = cursor.copy()
        size = numbytes_version(chunk, cursor, context)[0]
        numbytes_version(chunk, cursor, context)
        cursor.skip(_TOBJECT_BYTES)
        name = cursor.string(chunk, context)
        if size is None or not name:
            raise _NotFlat
        cursor.move_to(start.index + size)
        return cls(name, start)

    def member(self, name: str) -> str:
        return self.name


class _SkippingFile:
    """A file that gives `_Skipped` as the model of a TBranch."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def class_named(self, name: str, version: int | None = None) -> Any:
        if name.startswith("TBranch") and name != "TBranch":
            raise _NotFlat
        return _Skipped if name == "TBranch" else self._file.class_named(name, version)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _References(dict[int, Any]):
    """Objects and classes by position. Asking for one in a skipped branch parses that branch."""

    branches: "_LazyBranches | None" = None

    def __contains__(self, position: Any) -> bool:
        if self.branches is not None and not super().__contains__(position):
            self.branches.parse_around(position)
        return super().__contains__(position)


class _LazyBranches(Mapping[str, Any]):
    def __init__(self, key: Any) -> None:
        self._file = key.file
        self._chunk, start = key.get_uncompressed_chunk_cursor()
        references = _References()
        cursor = uproot.Cursor(start.index, start.origin, references)
        model = self._file.class_named(key.fClassName)
        self._context = context = {"breadcrumbs": (), "TKey": key}
        skipping = _SkippingFile(self._file)
        self.tree = model.read(self._chunk, cursor, context, skipping, self._file, key)

        self._slots = self.tree.member("fBranches")._data
        self._positions = [skipped.cursor.displacement() for skipped in self._slots]
        self._numbers: dict[str, int] = {}
        for number, skipped in enumerate(self._slots):
            self._numbers.setdefault(skipped.name, number)
        for position, value in references.items():
            if value is _Skipped:
                references[position] = self._file.class_named("TBranch")
        references.branches = self

    def parse_around(self, position: int) -> None:
        self._parsed(max(bisect_right(self._positions, position) - 1, 0))

    def _parsed(self, number: int) -> Any:
        if isinstance(skipped := self._slots[number], _Skipped):
            # Emptied first, so that a reference into this same branch does not parse it again.
            self._slots[number] = None
            try:
                self._slots[number] = self._file.class_named("TBranch").read(
                    self._chunk,
                    skipped.cursor.copy(),
                    dict(self._context),
                    self._file,
                    self._file,
                    self.tree,
                )
            finally:
                if self._slots[number] is None:
                    self._slots[number] = skipped
        return self._slots[number]

    def __getitem__(self, name: str) -> Any:
        return self._parsed(self._numbers[name])

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)
