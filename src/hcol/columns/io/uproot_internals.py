"""The only module that relies on how uproot works inside. `root` reads files through it.

It makes two things faster, by changing only the objects of the files that hcol opens:

- ZLIB and LZMA are inflated by libdeflate and a recent liblzma, in about half of uproot's time.
- uproot parses every branch on opening a tree, which for NanoAOD's 1,500 takes as long as reading
  half a million events. Here uproot's own models do the same work, for the few that are read.
"""

import re
import struct
import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any

import imagecodecs
import numpy as np
import uproot
from uproot.compression import decompress
from uproot.models.TBasket import Model_TBasket
from uproot.source.chunk import Chunk

from hcol.columns.branches import ByPath

# A TObject's version, unique ID and bits.
_TOBJECT_BYTES = 10
# What comes before an object's members: the count of its bytes, and its version.
_HEADER_BYTES = 6
_WORD = struct.Struct(">I")
_COUNTED, _NEW_CLASS, _CLASS_BIT = 0x40000000, 0xFFFFFFFF, 0x80000000
# What decides how uproot reads a branch and a leaf, with the file's descriptions of its classes.
_CLASS_MEMBERS = ("fClassName", "fParentName", "fClonesName", "fClassVersion", "fCheckSum")
_BRANCH_MEMBERS = ("fTitle", "fID", "fType", "fStreamerType", *_CLASS_MEMBERS)
_LEAF_MEMBERS = ("fName", "fTitle", "fLen", "fLenType", "fIsUnsigned", "fType")
# The start of a key: its size with the object as stored, the object's size, and its own size.
_KEY = struct.Struct(">i2xi4xh")
# Before each compressed block: the codec in 3 bytes, then its sizes as stored and when inflated.
_BLOCK_HEADER_BYTES = 9
_DECODERS = {b"ZL": "deflate_decode", b"XZ": "lzma_decode"}
_ALIGNMENT = 16
_NUMBER_LEAVES = {f"TLeaf{code}" for code in "OBSIGLFD"}
_FIXED_SIZE = re.compile(rb"\[\d")


def _inflated(chunk: Chunk, size: int, stored: slice = slice(0, None)) -> Chunk | None:
    """The chunk with its `stored` part inflated to `size` bytes. None leaves that to uproot."""
    raw = chunk.raw_data
    blocks, at = memoryview(raw[stored]), stored.start
    if len(blocks) == size or bytes(blocks[:2]) not in _DECODERS:
        return None
    # The inflated bytes are aligned, and one spare byte lets liblzma go on to the checksum.
    out = np.empty(-at % _ALIGNMENT + at + size + 1, np.uint8)[-at % _ALIGNMENT :]
    out[:at] = raw[:at]
    while blocks and at < len(out) - 1:
        decode = getattr(imagecodecs, _DECODERS[bytes(blocks[:2])])
        end = _BLOCK_HEADER_BYTES + int.from_bytes(blocks[3:6], "little")
        expected = int.from_bytes(blocks[6:9], "little")
        found = len(decode(blocks[_BLOCK_HEADER_BYTES:end], out=out[at : at + expected + 1]))
        if found != expected or end > len(blocks):
            raise ValueError("a compressed block does not have the size that it declares")
        blocks, at = blocks[end:], at + found
    if at != len(out) - 1:
        raise ValueError(f"it inflates to {at - stored.start:,} bytes where {size:,} are expected")
    return Chunk.wrap(chunk.source, out[:-1])


def _plain(chunk: Chunk, size: int) -> Chunk:
    """The `size` bytes that a chunk stands for, from position 0, however it is compressed."""
    if (length := chunk.stop - chunk.start) == size:
        return Chunk.wrap(chunk.source, chunk.raw_data)
    return _inflated(chunk, size) or decompress(chunk, uproot.Cursor(chunk.start), {}, length, size)


def read_basket(branch: uproot.TBranch, index: int, chunk: Chunk) -> Model_TBasket:
    """The basket whose key and bytes, as stored, are `chunk`."""
    stored_bytes, size, key_bytes = _KEY.unpack_from(chunk.raw_data)
    if plain := _inflated(chunk, size, slice(key_bytes, stored_bytes)):
        # By this size in its key, uproot takes the basket for one that was never compressed.
        _WORD.pack_into(plain.raw_data, 0, key_bytes + size)
        chunk = plain
    cursor, file = uproot.Cursor(chunk.start), branch.file
    return Model_TBasket.read(chunk, cursor, {"basket_num": index}, file, file, branch)


def basket_arrays(branch: uproot.TBranch, baskets: list[Model_TBasket]) -> list[Any]:
    """Each basket as an awkward array, whatever objects it holds."""
    # Where uproot keeps the program that it writes to read objects. A basket does not make it.
    branch.context["forth"] = threading.local()
    return [basket.array() for basket in baskets]


def open_rntuple(directory: uproot.ReadOnlyDirectory, name: str) -> Any:
    """The RNTuple, whose pages hcol inflates."""
    ntuple = directory[name]
    source = ntuple.file.source

    def read_locator(place: Any, size: int) -> tuple[Chunk, uproot.Cursor]:
        stored = source.chunk(place.offset, place.offset + place.num_bytes)
        return _plain(stored, max(size, place.num_bytes)), uproot.Cursor(0)

    ntuple.read_locator = read_locator
    _list_subfields(ntuple)
    return ntuple


def _list_subfields(ntuple: Any) -> None:
    """In one pass, where uproot would look through all the fields for those of each."""
    fields, children = ntuple.all_fields, defaultdict(list)
    for number, record in enumerate(ntuple.field_records):
        if record.parent_field_id != number:
            children[record.parent_field_id].append(fields[number])
    # A field comes after its parent, and one without a name stands for its own subfields.
    for number in reversed(range(len(fields))):
        groups = (child.fields if child.is_anonymous else [child] for child in children[number])
        fields[number]._fields = [field for group in groups for field in group]


def branches_by_name(directory: Any, tree: str) -> tuple[Any, Mapping[str, Any]]:
    """The tree, and its branches at any depth. The first of a repeated path counts."""
    key = directory.key(tree)
    _remember_classes(key.file)
    start = key.data_cursor.index
    stored = key.file.source.chunk(start, start + key.data_compressed_bytes)
    header = _plain(stored, key.data_uncompressed_bytes)
    key.get_uncompressed_chunk_cursor = lambda: (header, uproot.Cursor(0, -key.fKeylen))
    try:
        lazy = _LazyBranches(key)
    except (_NotFlat, uproot.DeserializationError):
        branches: dict[str, Any] = {}
        events = key.get()
        for path, branch in events.iteritems():
            branches.setdefault(path, branch)
        return events, ByPath(branches)
    return lazy.tree, lazy


def _remember_classes(file: uproot.ReadOnlyFile) -> None:
    """Spare this file the regular expressions that uproot runs on each class of each branch."""
    file.class_named, remove = cache(file.class_named), file.remove_class_definition

    def remove_class_definition(name: str) -> None:
        remove(name)
        file.class_named.cache_clear()

    file.remove_class_definition = remove_class_definition


def structure_of(tree: Any, branches: Mapping[str, Any]) -> Hashable:
    """The names, titles and types of what `branches_by_name` gave, and nothing of its events."""
    if isinstance(branches, _LazyBranches):
        return tree.title, tuple(map(branches.description, range(len(branches.starts))))
    classes = sorted(
        (name, version, streamer.member("fCheckSum"))
        for name, versions in tree.file.streamers.items()
        for version, streamer in versions.items()
    )
    described = tuple((path, _description(branch)) for path, branch in tree.iteritems())
    return tree.title, tuple(classes), described


def has_custom_interpretations() -> bool:
    """Whether the program has told uproot its own way to read some branches."""
    return bool(uproot.interpretation.identify._registered_interpretations)


def lookalikes(branches: Mapping[str, Any]) -> dict[str, tuple[str, str]] | None:
    """For each branch, its title and the first branch of its type; None unless the tree is flat.

    Only plain numbers, and lists of them, are known to be alike without being parsed.
    """
    if not isinstance(branches, _LazyBranches) or len(branches) != len(branches.starts):
        return None
    if has_custom_interpretations() or None in branches.outlines:
        return None
    firsts: dict[Hashable, str] = {}
    found = {}
    for name, (names, leaf_names, kind) in zip(branches, branches.outlines, strict=True):
        is_plain = kind[0] in _NUMBER_LEAVES and kind[1] == 1 and not _FIXED_SIZE.search(leaf_names)
        found[name] = _title_in(names), firsts.setdefault(kind, name) if is_plain else name
    return found


def _title_in(names: bytes) -> str:
    """Each text follows its length, which takes one byte, or five if it is 255 or more."""
    at = 1 + names[0] if names[0] < 255 else 5 + _word(names, 1)
    return names[at + (1 if names[at] < 255 else 5) :].decode(errors="surrogateescape")


def _description(branch: Any) -> Hashable:
    leaves = tuple(
        (leaf.classname, leaf.member("fLeafCount") is None, *_members(leaf, _LEAF_MEMBERS))
        for leaf in branch.member("fLeaves")
    )
    return branch.name, branch.classname, _members(branch, _BRANCH_MEMBERS), leaves


def _members(model: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(str(model.member(name, none_if_missing=True)) for name in names)


def _word(data: bytes, at: int) -> int:
    return _WORD.unpack_from(data, at)[0]


def _after(data: bytes, at: int) -> int:
    """The end of the object that starts, with the count of its bytes, at `at`."""
    return at + 4 + (_word(data, at) & ~_COUNTED)


def _names_in(data: bytes, at: int) -> bytes:
    """The name and title of the TNamed at `at`."""
    return data[at + _HEADER_BYTES + _TOBJECT_BYTES : _after(data, at)]


class _NotFlat(Exception):
    """The tree has branches of C++ objects, which refer to each other in too many ways."""


class _Skipped:
    """Stands for a TBranch of which only the name was read."""

    def __init__(self, name: str, cursor: Any) -> None:
        self.name, self.cursor = name, cursor

    @classmethod
    def read(cls, chunk: Any, cursor: Any, context: Any, *owners: Any) -> "_Skipped":
        start, data, at = cursor.copy(), chunk.raw_data, cursor.index
        if not _word(data, at) & _word(data, at + _HEADER_BYTES) & _COUNTED:
            raise _NotFlat
        cursor.skip(2 * _HEADER_BYTES + _TOBJECT_BYTES)
        if not (name := cursor.string(chunk, context)):
            raise _NotFlat
        cursor.move_to(_after(data, at))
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


class _Cursor(uproot.Cursor):
    def classname(self, chunk: Any, context: Any, move: bool = True) -> str:
        """uproot copies all the rest of the tree to find where each name ends."""
        start = self.index - chunk.start
        name, ended, _ = chunk.raw_data[start : start + 64].tobytes().partition(b"\0")
        if not ended:
            return super().classname(chunk, context, move)
        self.skip(move * (len(name) + 1))
        return name.decode(errors="surrogateescape")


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
        cursor = _Cursor(start.index, start.origin, references)
        model = self._file.class_named(key.fClassName)
        self._context = context = {"breadcrumbs": (), "TKey": key}
        skipping = _SkippingFile(self._file)
        self.tree = model.read(self._chunk, cursor, context, skipping, self._file, key)

        self._slots = self.tree.member("fBranches")._data
        self._positions = [skipped.cursor.displacement() for skipped in self._slots]
        self.starts = [skipped.cursor.index for skipped in self._slots]
        self._references = references
        self._numbers: dict[str, int] = {}
        for number, skipped in enumerate(self._slots):
            self._numbers.setdefault(skipped.name, number)
        for position, value in references.items():
            if value is _Skipped:
                references[position] = self._file.class_named("TBranch")
        references.branches = self

    def description(self, number: int) -> Hashable:
        """A branch's name, title and type, which its bytes give far sooner than parsing does."""
        return self.outlines[number] or _description(self._parsed(number))

    @cached_property
    def outlines(self) -> list[Any]:
        return [self._from_bytes(start) for start in self.starts]

    def _from_bytes(self, start: int) -> Hashable | None:
        """None unless this is a TBranch of version 12 or 13 with one leaf and no branches."""
        data, named = self._bytes, start + _HEADER_BYTES
        version = int.from_bytes(data[start + 4 : named])
        if version not in (12, 13):
            return None
        # Past the names, the fill attributes, and the counts of baskets, entries and bytes.
        at = _after(data, _after(data, named)) + 24
        at = (_after(data, at) if version == 13 else at) + 44
        if _word(data, at + _HEADER_BYTES + _TOBJECT_BYTES + 1):
            return None
        # Past the list of branches, to the size of the list of leaves, whose name is empty.
        at = _after(data, at) + _HEADER_BYTES + _TOBJECT_BYTES + 1
        size, _, count, tag = struct.unpack_from(">4I", data, at)
        if size != 1 or not count & _COUNTED or not tag & _CLASS_BIT:
            return None
        at += 16
        if tag == _NEW_CLASS:
            leaf_class = data[at : data.index(0, at)].decode()
            at += len(leaf_class) + 1
        elif (position := tag & ~_CLASS_BIT) in self._references:
            leaf_class = self._references[position].__name__.removeprefix("Model_")
        else:
            return None
        leaf = at + 2 * _HEADER_BYTES
        end = _after(data, leaf)
        length, item_bytes, _, _, unsigned, counter = struct.unpack_from(">3I??I", data, end)
        kind = (leaf_class, length, item_bytes, unsigned, counter != 0)
        return _names_in(data, named), _names_in(data, leaf), kind

    @cached_property
    def _bytes(self) -> bytes:
        return self._chunk.raw_data.tobytes()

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
