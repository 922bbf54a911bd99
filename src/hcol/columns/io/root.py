"""TTrees and RNTuples as a `Source`, which `sources.open_source` gives for any ROOT file.

This module keeps to uproot's public interface. All else is in `uproot_internals`.
"""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any

import numpy as np
import uproot

from hcol.columns.io.locations import BranchError, ReadError, one_line
from hcol.columns.io.remote import Range, RemoteFile
from hcol.columns.io.sources import Block, Lists, RunsTotals, Source, block_of, distinct_pairs
from hcol.columns.io.uproot_internals import (
    basket_arrays,
    branches_by_name,
    lookalikes,
    open_rntuple,
    read_basket,
    structure_of,
)
from hcol.errors import InputError

#: In a part of a skim, the sums over the events before its cuts.
SKIM_TREE = "hcolSkim"
_USUAL_TREES = ("Events", "Delphes", "events")
# NanoAOD's other trees: a file that has only these has lost its events.
_SIDE_TREES = {"Runs", "LuminosityBlocks", "MetaData", "ParameterSets", SKIM_TREE}
_TREE_CLASSES = {"TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"}
# ROOT's code for the type of a TObject's `fBits`, and the bit that says a TRef points to it.
_OBJECT_BITS, _IS_REFERENCED = 15, 0x10
_KEY_LENGTH = slice(14, 16)
_BASKETS_AT_ONCE = 64


def open_root(path: str, tree: str | None, remote: RemoteFile | None) -> Source:
    # Plain reads: a memory map grows the resident set, and a failing disk crashes it.
    handler = uproot.ObjectSource if remote else uproot.MultithreadedFileSource
    directory = uproot.open(
        remote or {path: None}, handler=handler, use_threads=False, array_cache=None
    )
    try:
        stated_size = directory.file.fEND
        size = remote.size if remote else directory.file.source.num_bytes
        if size < stated_size:
            raise ReadError(path, f"it is truncated, to {size:,} of {stated_size:,} bytes")
        classes = directory.classnames(cycle=False)
        if tree and ";" in tree and tree not in directory:
            raise InputError(f"{path} has no tree {tree!r}; it has {', '.join(directory.keys())}")
        tree = _choose_tree(
            path, [name for name in classes if classes[name] in _TREE_CLASSES], tree
        )
        is_rntuple = classes[tree.partition(";")[0]] == "ROOT::RNTuple"
        return (RNTupleSource if is_rntuple else TTreeSource)(path, directory, tree)
    except BaseException:
        directory.close()
        raise


def _choose_tree(path: str, trees: list[str], wanted: str | None) -> str:
    candidates = [name for name in trees if name not in _SIDE_TREES]
    if wanted and wanted.strip("/").partition(";")[0] in trees:
        return wanted.strip("/")
    if not candidates:
        raise ReadError(path, "it holds no tree of events")
    if wanted:
        raise InputError(f"{path} has no tree {wanted!r}; it has {', '.join(trees)}")
    candidates = [name for name in _USUAL_TREES if name in trees][:1] or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{path} has several trees ({', '.join(candidates)}): name one, as FILE.root:TREE"
        )
    return candidates[0]


class RootSource(Source):
    def __init__(self, path: str, directory: Any, tree: str) -> None:
        super().__init__(path)
        self.directory, self.tree = directory, tree
        self.file_id = str(directory.file.uuid)

    def close(self) -> None:
        self.directory.close()

    def runs_totals(self) -> RunsTotals | None:
        with self.reading("the Runs tree"):
            # Some NanoAOD versions end these names with an underscore.
            for end in ("", "_"):
                if columns := self._side_tree("Runs", f"genEventSumw{end}", f"genEventCount{end}"):
                    return RunsTotals(float(columns[0].sum(dtype=float)), int(columns[1].sum()))
        return None

    def before_cuts(self) -> RunsTotals | None:
        with self.reading(f"the {SKIM_TREE} tree"):
            columns = self._side_tree(SKIM_TREE, "sumWeights", "events")
        return RunsTotals(float(columns[0].sum()), int(columns[1].sum())) if columns else None

    def luminosity_sections(self) -> np.ndarray | None:
        # That tree also lists the sections in which no event was kept.
        with self.reading("the LuminosityBlocks tree"):
            columns = self._side_tree("LuminosityBlocks", "run", "luminosityBlock")
        return distinct_pairs(*columns) if columns else super().luminosity_sections()

    def _side_tree(self, tree: str, *names: str) -> list[np.ndarray]:
        """These branches, if they are there and are NanoAOD's plain numbers."""
        if tree not in self.directory or self.directory.classname_of(tree) not in _TREE_CLASSES:
            return []
        side = self.directory[tree]
        if not set(names) <= set(side.keys()):
            return []
        columns = [block_of(side[name].array()) for name in names]
        numbers = [column for column in columns if isinstance(column, np.ndarray)]
        return numbers if len(numbers) == len(names) else []

    def _stored(self, ranges: list[tuple[int, int]]) -> list[Any]:
        """Each range of the file's bytes."""
        if self.remote:
            self.remote.need(ranges)
        return [self.directory.file.source.chunk(start, stop) for start, stop in ranges]


class TTreeSource(RootSource):
    format = "TTree"

    def __init__(self, path: str, directory: Any, tree: str) -> None:
        super().__init__(path, directory, tree)
        self._events, self._branches = branches_by_name(directory, tree)
        self.num_entries = int(self._events.num_entries)
        self.stored_bytes = int(self._events.member("fZipBytes"))
        self.names = self._branches.keys()
        self._edges: dict[str, np.ndarray] = {}

    @cached_property
    def structure(self) -> Hashable:
        with self.reading("its index"):
            # podio keeps its collections' types in a tree of their own.
            if "podio_metadata" in self.directory:
                return object()
            return structure_of(self._events, self._branches)

    def title(self, name: str) -> str:
        return self._branches[name].title

    def specimens(self) -> tuple[str, dict[str, tuple[str, Any]]] | None:
        """A flat tree's title, and for each branch its title and a parsed branch of its type."""
        if (alike := lookalikes(self._branches)) is None:
            return None
        found = {name: (title, self._branches[first]) for name, (title, first) in alike.items()}
        return self._events.title, found

    def members(self, name: str) -> dict[str, str]:
        branch = self._branches[name]
        if not len(branch.branches) or not isinstance(branch.interpretation, uproot.AsGrouped):
            return {}
        steps = [branch]
        while steps[0].parent is not self._events:
            steps.insert(0, steps[0].parent)
        path = "/".join(step.name for step in steps)
        return {member: f"{path}/{member}" for member in branch.interpretation.subbranches}

    def edges(self, name: str) -> np.ndarray:
        if name not in self._edges:
            if members := self.members(name):
                self._edges[name] = reduce(np.intersect1d, map(self.edges, members.values()))
            else:
                self._edges[name] = np.array(self._branches[name].entry_offsets, np.int64)
        return self._edges[name]

    def bytes_per_event(self, names: Collection[str]) -> float:
        branches = [self._branches[name] for name in names]
        total = sum(part.member("fTotBytes") for b in branches for part in (b, *b.itervalues()))
        return total / max(self.num_entries, 1)

    def counter(self, name: str) -> str:
        with self.reading(f"branch {name}"):
            branch = self._branches[name]
            counter = None if _list_dtype(branch.interpretation) is None else branch.count_leaf
            return name if counter is None else f"[{counter.cursor.index}]"

    def _no_rows(self, name: str) -> Block:
        with self._interpreting(name):
            return block_of(self._branches[name].array(entry_start=0, entry_stop=0))

    def _blocks(self, name: str, indices: range) -> list[Block]:
        branch = self._branches[name]
        baskets = self._baskets(branch, indices)
        if branch.member("fStreamerType", none_if_missing=True) == _OBJECT_BITS:
            in_lists = isinstance(branch.interpretation, uproot.AsJagged)
            return [_object_bits(basket, in_lists) for basket in baskets]
        if (dtype := _number_dtype(branch.interpretation)) is not None:
            return [basket.data.view(dtype) for basket in baskets]
        dtype = _list_dtype(branch.interpretation)
        if dtype is not None and all(basket.byte_offsets is not None for basket in baskets):
            return [Lists(b.byte_offsets, b.data.view(dtype), dtype.itemsize) for b in baskets]
        with self._interpreting(name):
            arrays = basket_arrays(branch, baskets)
            if list(map(len, arrays)) != [basket.num_entries for basket in baskets]:
                raise ValueError("it finds the wrong number of entries")
        return list(map(block_of, arrays))

    @contextmanager
    def _interpreting(self, name: str) -> Iterator[None]:
        """For work on bytes that have already arrived and been inflated without fault."""
        # Objects are described in another part of the file, which may yet fail to be read.
        if self._branches[name].classname != "TBranch":
            _ = self.directory.file.streamers
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            reason = f"uproot cannot interpret it: {one_line(error)}"
            raise BranchError(self.path, name, reason) from error

    def _ranges(self, name: str, indices: range) -> list[Range]:
        return _basket_ranges(self._branches[name], indices)

    def _baskets(self, branch: Any, indices: range) -> list[Any]:
        ranges = _basket_ranges(branch, indices)
        chunks = zip(indices, self._stored(ranges), strict=False)
        stored = [read_basket(branch, index, chunk) for index, chunk in chunks]
        return stored + [branch.basket(index) for index in indices[len(ranges) :]]

    def _stored_events(self) -> Iterator[Any]:
        for branch in self._branches.values():
            ranges = _basket_ranges(branch, range(branch.num_baskets))
            for start in range(0, len(ranges), _BASKETS_AT_ONCE):
                for chunk in self._stored(ranges[start : start + _BASKETS_AT_ONCE]):
                    # Not the basket's key, which says when and where it was written.
                    yield chunk.raw_data[int.from_bytes(chunk.raw_data[_KEY_LENGTH]) :]
            yield from (basket.data for basket in branch.embedded_baskets)


def _basket_ranges(branch: Any, indices: range) -> list[tuple[int, int]]:
    """Where these baskets lie, but for any last ones that are embedded in the tree's header."""
    seeks, sizes = branch.member("fBasketSeek"), branch.member("fBasketBytes")
    indices = indices[: max(branch.num_baskets - len(branch.embedded_baskets) - indices.start, 0)]
    return [(int(seeks[index]), int(seeks[index] + sizes[index])) for index in indices]


def _object_bits(basket: Any, in_lists: bool) -> Block:
    """A basket of `fBits`, in which uproot misses the two more bytes of a referenced object."""
    halves = basket.data.view(">u2")
    referenced = (halves & _IS_REFERENCED) != 0
    if not referenced[1::2].any():
        starts = np.arange(0, len(halves), 2)
    elif referenced[1::3].all():
        starts = np.arange(0, len(halves), 3)
    else:
        found, at, steps = [], 0, (2 + referenced[1:]).tolist()
        while at < len(halves):
            found.append(at)
            at += steps[at]
        starts = np.array(found)
    values = halves[starts].astype(np.uint32) << 16 | halves[starts + 1]
    return Lists(starts.searchsorted(basket.byte_offsets // 2), values) if in_lists else values


def _number_dtype(interpretation: Any) -> np.dtype | None:
    """The stored type of a branch of plain numbers."""
    if type(interpretation) is uproot.AsDtype and interpretation.from_dtype.kind in "biuf":
        return interpretation.from_dtype
    return None


def _list_dtype(interpretation: Any) -> np.dtype | None:
    """The stored type of a branch whose baskets are bare lists of numbers, end to end."""
    if isinstance(interpretation, uproot.AsJagged) and not interpretation.header_bytes:
        return _number_dtype(interpretation.content)
    return None


class RNTupleSource(RootSource):
    format = "RNTuple"

    def __init__(self, path: str, directory: Any, tree: str) -> None:
        super().__init__(path, directory, tree)
        self._events = open_rntuple(directory, tree)
        self.num_entries = int(self._events.num_entries)
        # uproot's `keys` takes time that grows as the square of the number of fields.
        self._fields = {field.path: field for field in self._events.all_fields if field.path}
        self.names = self._fields.keys()
        # The pages lie between the header and the footer.
        self.stored_bytes = int(
            self._events.member("fSeekFooter") - self._events.member("fSeekHeader")
        )

    def title(self, name: str) -> str:
        return self._fields[name].description or ""

    def _stored_events(self) -> Iterator[Any]:
        for cluster in self._events.page_link_list:
            for column in cluster:
                places = [page.locator for page in column.pages]
                ranges = [(place.offset, place.offset + place.num_bytes) for place in places]
                yield from (chunk.raw_data for chunk in self._stored(ranges))

    def edges(self, name: str) -> np.ndarray:
        starts = [cluster.num_first_entry for cluster in self._events.cluster_summaries]
        return np.array([*starts, self.num_entries], np.int64)

    def bytes_per_event(self, names: Collection[str]) -> float:
        # Fields do not record their sizes; this is their share of a file compressed fourfold.
        share = len(names) / max(len(self.names), 1)
        return 4 * share * self.directory.file.fEND / max(self.num_entries, 1)

    def _no_rows(self, name: str) -> Block:
        return self._block(name, 0, 0)

    def _blocks(self, name: str, indices: range) -> list[Block]:
        edges = self.edges(name).tolist()
        return [self._block(name, edges[i], edges[i + 1]) for i in indices]

    def _block(self, name: str, start: int, stop: int) -> Block:
        try:
            return block_of(self._fields[name].array(entry_start=start, entry_stop=stop))
        except NotImplementedError as error:
            reason = f"uproot cannot interpret it: {one_line(error)}"
            raise BranchError(self.path, name, reason) from error
