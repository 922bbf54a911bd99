"""TTrees and RNTuples, read through uproot."""

import queue
from collections.abc import Collection
from functools import cache, cached_property
from typing import Any

import imagecodecs
import numpy as np
import uproot

from hcol.columns.lazy_trees import branches_by_name
from hcol.columns.locations import ReadError, is_url
from hcol.columns.sources import Block, Lists, RunsTotals, Source, block_of, distinct_pairs
from hcol.errors import InputError


def _decompress_xz(data: Any, size: int) -> Any:
    # The spare byte lets liblzma go on to the checksum. uproot checks the length.
    return imagecodecs.lzma_decode(data, out=size + 1)


# libdeflate halves the time of ZLIB. `uproot.ZLIB.library` reaches only the writer.
uproot.compression._decompress_ZLIB.library = "deflate"
# uproot's liblzma is 5.2, and 5.8 takes little over half its time.
uproot.compression._decompress_LZMA.decompress = _decompress_xz
# It runs its regular expressions on the same few names for every branch of every file.
uproot.model.classname_regularize = cache(uproot.model.classname_regularize)

_USUAL_TREES = ("Events", "Delphes", "events")
# NanoAOD's other trees: a file that has only these has lost its events.
_SIDE_TREES = {"Runs", "LuminosityBlocks", "MetaData", "ParameterSets"}
_TREE_CLASSES = {"TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"}


def open_directory(path: str, **options: Any) -> Any:
    if not is_url(path):
        # Plain reads: a memory map grows the resident set, and a failing disk crashes it.
        options |= {"handler": uproot.MultithreadedFileSource, "use_threads": False}
    return uproot.open({path: None}, array_cache=None, **options)


def open_root(path: str, tree: str | None) -> Source:
    directory = open_directory(path)
    try:
        stated_size, size = directory.file.fEND, directory.file.source.num_bytes
        if size < stated_size:
            raise ReadError(path, f"it is truncated, to {size:,} of {stated_size:,} bytes")
        classes = directory.classnames(cycle=False)
        tree = _choose_tree(
            path, [name for name in classes if classes[name] in _TREE_CLASSES], tree
        )
        kind = RNTupleSource if classes[tree] == "ROOT::RNTuple" else TTreeSource
        return kind(path, directory, tree)
    except BaseException:
        directory.close()
        raise


def _choose_tree(path: str, trees: list[str], wanted: str | None) -> str:
    candidates = [name for name in trees if name not in _SIDE_TREES]
    if wanted and wanted.strip("/") in trees:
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

    def luminosity_sections(self) -> np.ndarray | None:
        # That tree also lists the sections in which no event was kept.
        with self.reading("the LuminosityBlocks tree"):
            columns = self._side_tree("LuminosityBlocks", "run", "luminosityBlock")
        return distinct_pairs(*columns) if columns else super().luminosity_sections()

    def _side_tree(self, tree: str, *names: str) -> list[np.ndarray]:
        if tree not in self.directory or not set(names) <= set(self.directory[tree].keys()):
            return []
        return [np.asarray(self.directory[tree][name].array()) for name in names]


class TTreeSource(RootSource):
    """Nested branches go by their own names, such as `Muon.PT`."""

    format = "TTree"

    def __init__(self, path: str, directory: Any, tree: str) -> None:
        super().__init__(path, directory, tree)
        events, self._branches = branches_by_name(directory, tree)
        self.num_entries = int(events.num_entries)
        self.names = self._branches.keys()
        self._edges: dict[str, np.ndarray] = {}

    def edges(self, name: str) -> np.ndarray:
        if name not in self._edges:
            self._edges[name] = np.array(self._branches[name].entry_offsets, np.int64)
        return self._edges[name]

    def bytes_per_event(self, names: Collection[str]) -> float:
        total = sum(self._branches[name].member("fTotBytes") for name in names)
        return total / max(self.num_entries, 1)

    def counter(self, name: str) -> str:
        with self.reading(f"branch {name}"):
            branch = self._branches[name]
            counter = None if _list_dtype(branch.interpretation) is None else branch.count_leaf
            return name if counter is None else f"[{id(counter)}]"

    def _no_rows(self, name: str) -> Block:
        return block_of(self._branches[name].array(entry_start=0, entry_stop=0))

    def _blocks(self, name: str, indices: range) -> list[Block]:
        branch, edges = self._branches[name], self.edges(name)
        if (dtype := _number_dtype(branch.interpretation)) is not None:
            return [basket.data.view(dtype) for basket in self._baskets(branch, indices)]
        if (dtype := _list_dtype(branch.interpretation)) is not None:
            baskets = self._baskets(branch, indices)
            if all(basket.byte_offsets is not None for basket in baskets):
                return [Lists(b.byte_offsets, b.data.view(dtype), dtype.itemsize) for b in baskets]
        return [
            block_of(branch.array(entry_start=edges[i], entry_stop=edges[i + 1])) for i in indices
        ]

    def _baskets(self, branch: Any, indices: range) -> list[Any]:
        if not is_url(self.path) or len(indices) < 2 or branch.embedded_baskets:
            return [branch.basket(index) for index in indices]
        # One request for them all, since each costs a round trip.
        seeks, sizes = branch.member("fBasketSeek"), branch.member("fBasketBytes")
        ranges = [(int(seeks[index]), int(seeks[index] + sizes[index])) for index in indices]
        file = self.directory.file
        chunks = {chunk.start: chunk for chunk in file.source.chunks(ranges, queue.Queue())}
        read = uproot.models.TBasket.Model_TBasket.read
        return [
            read(chunks[start], uproot.Cursor(start), {"basket_num": index}, file, file, branch)
            for index, (start, _) in zip(indices, ranges, strict=True)
        ]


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
        self._events = directory[tree]
        self.num_entries = int(self._events.num_entries)
        # uproot's `keys` takes time that grows as the square of the number of fields.
        self._fields = {field.path: field for field in self._events.all_fields if field.path}
        self.names = self._fields.keys()

    @cached_property
    def _cluster_edges(self) -> np.ndarray:
        starts = [cluster.num_first_entry for cluster in self._events.cluster_summaries]
        return np.array([*starts, self.num_entries], np.int64)

    def edges(self, name: str) -> np.ndarray:
        return self._cluster_edges

    def bytes_per_event(self, names: Collection[str]) -> float:
        # Fields do not record their sizes; this is their share of a file compressed fourfold.
        share = len(names) / max(len(self.names), 1)
        return 4 * share * self.directory.file.fEND / max(self.num_entries, 1)

    def _no_rows(self, name: str) -> Block:
        return block_of(self._fields[name].array(entry_start=0, entry_stop=0))

    def _blocks(self, name: str, indices: range) -> list[Block]:
        field, edges = self._fields[name], self._cluster_edges.tolist()
        return [
            block_of(field.array(entry_start=edges[i], entry_stop=edges[i + 1])) for i in indices
        ]
