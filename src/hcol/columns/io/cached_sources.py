"""A `Source` that answers from the column cache, and opens its file only for what is not there.

Each path has a group of entries in `cache_store`. Their names start with a hash of the file's
version, so that what came from another version is never found:

- `HASH-about` holds the file's outline and the names of its branches;
- `HASH-check-…` and `HASH-facts-…` hold what has been asked about it, the first by a run's check;
- `HASH-START-STOP` holds those entries of one branch.
"""

import hashlib
import os
import sys
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, KeysView
from functools import cached_property
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

import hcol
from hcol.columns.branches import Jagged
from hcol.columns.io.cache_store import Store
from hcol.columns.io.locations import ReadError, is_remote, is_url, stamp_of
from hcol.columns.io.sources import (
    Block,
    Column,
    Lists,
    RunsTotals,
    Source,
    joined,
    open_source,
    rows_of,
)

_OUTLINE = ("format", "tree", "file_id", "stored_bytes", "num_entries", "skim_note")
# How long a file's time may stand still, where it has fractions of a second and where it has none.
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


class Holding(NamedTuple):
    """What a cache has of a path, in any version. It guides where tasks go, and nothing else."""

    is_checked: bool
    #: The first entry, the end, and how many branches, of each run of entries.
    spans: frozenset[tuple[int, int, int]]


def group_of(path: str) -> str:
    """A hash, so that a URL's token is not stored. Its query counts, as it may name the file."""
    return _hash(path if is_url(path) else os.path.abspath(path))  # noqa: PTH100


def holdings(store: Store, groups: Collection[str]) -> dict[str, Holding]:
    found = {}
    for group in set(store.groups()).intersection(groups):
        names = store.names(group)
        spans = Counter((start, stop) for _, start, stop in _spans(names))
        is_checked = any("-check-" in name for name in names)
        found[group] = Holding(is_checked, frozenset((*span, n) for span, n in spans.items()))
    return found


def open_cached(store: Store, path: str, tree: str | None) -> Source:
    """The file through the cache; or as it is, if nothing would show that it had changed."""
    version = None if _is_read_in_users_ways() else _version(path)
    return open_source(path, tree) if version is None else CachedSource(store, path, tree, version)


def _is_read_in_users_ways() -> bool:
    if "uproot" not in sys.modules:
        return False
    from hcol.columns.io.uproot_internals import has_custom_interpretations

    return has_custom_interpretations()


def _version(path: str) -> list[Any] | None:
    """What changes when a file is replaced, as far as that is known without opening it."""
    path = path.removeprefix("file://")
    try:
        if is_remote(path):
            size, mark = stamp_of(path)
            return [size, mark] if size is not None and mark else None
        status = os.stat(path)  # noqa: PTH116
    except Exception:  # Opening the file will say what is wrong.
        return None
    # A change within the same tick of the clock would not show, so the tick is waited out.
    tick = _TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < tick:
        time.sleep((tick - age) / 1e9)
    # The last two show a replacement that keeps the size and the time, as `cp -p` may.
    return [status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns]


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _spans(names: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    for name in names:
        branch, *span = name.split("-")
        if len(span) == 2 and all(map(str.isdecimal, span)):
            yield branch, int(span[0]), int(span[1])


class _Names(KeysView[str]):
    """A nested branch also answers to its whole path, which is not listed."""

    def __init__(self, names: list[str], source: "CachedSource") -> None:
        self._listed, self._source = dict.fromkeys(names), source
        super().__init__(self._listed)

    def __contains__(self, name: object) -> bool:
        if name in self._listed or not (isinstance(name, str) and "/" in name):
            return name in self._listed
        return self._source.fact(f"has {name}", lambda source: name in source.names)


class CachedSource(Source):
    def __init__(self, store: Store, path: str, tree: str | None, version: list[Any]) -> None:
        super().__init__(path)
        self._store, self._group, self._version = store, group_of(path), version
        self._source: Source | None = None
        self._about = self._about_name(tree)
        if found := store.load(self._group, self._about):
            outline, names = found[0]
        else:
            self._source = open_source(path, tree)
            outline, names = self._outline(self._source), list(self._source.names)
            # A run's chunks name the tree that its check found.
            for name in {self._about, self._about_name(self._source.tree)}:
                store.save(self._group, name, [outline, names])
        vars(self).update(zip(_OUTLINE, outline, strict=True))
        self.names = _Names(names, weakref.proxy(self))
        self._key = _hash(hcol.__version__, version, outline)
        self._facts: dict[str, Any] = {}
        self._new_facts: dict[str, Any] = {}
        self._stored_spans: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self._seen: set[str] = set()

    def _about_name(self, tree: str | None) -> str:
        return f"{_hash(hcol.__version__, self._version, tree)}-about"

    @staticmethod
    def _outline(source: Source) -> list[Any]:
        return [getattr(source, name) for name in _OUTLINE]

    def opened(self) -> Source:
        if self._source is None:
            try:
                source = open_source(self.path, self.tree)
                is_same = self._outline(source) == self._outline(self)
                if not is_same or (_version(self.path) or [])[:2] != self._version[:2]:
                    source.close()
                    for name in self._store.names(self._group):
                        self._store.remove(self._group, name)
                    raise ReadError(self.path, "it was replaced during the run, or since the last")
            except ReadError as error:
                self.failure = error
                raise
            self._source = source
        return self._source

    def _from_file(self, ask: Callable[[Source], Any]) -> Any:
        source = self.opened()
        try:
            return ask(source)
        finally:
            self.failure = self.failure or source.failure

    def close(self) -> None:
        self.flush()
        if self._source is not None:
            self._source.close()

    def flush(self) -> None:
        # Each batch is an entry of its own, so that no process overwrites what another has found.
        if facts := self._new_facts:
            self._new_facts = {}
            kind = "check" if "runs_totals" in facts else "facts"
            self._store.save(self._group, f"{self._key}-{kind}-{_hash(facts)}", facts)

    def expect(self, names: Iterable[str], start: int, stop: int) -> None:
        """Only a file that has had to be opened is likely to be read."""
        if self._source is not None:
            self._source.expect(names, start, stop)

    def _look_again(self) -> bool:
        """Take in any entries that have appeared, unless the file has had to be opened anyway."""
        if self._source is not None and self._seen:
            return False
        names = set(self._store.names(self._group)) - self._seen
        self._seen |= names
        for branch, start, stop in _spans(names):
            self._stored_spans[branch].add((start, stop))
        for name in names:
            if name.startswith(self._key) and (found := self._store.load(self._group, name)):
                self._facts |= found[0]
        return bool(names)

    def fact(self, question: str, ask: Callable[[Source], Any]) -> Any:
        """What `ask` says of the file, as JSON."""
        if question not in self._facts:
            self._look_again()
        if question not in self._facts:
            self._facts[question] = self._new_facts[question] = self._from_file(ask)
        return self._facts[question]

    def edges(self, name: str) -> np.ndarray:
        return np.array(self.fact(f"edges {name}", lambda s: s.edges(name).tolist()), np.int64)

    def bytes_per_event(self, names: Collection[str]) -> float:
        question = f"bytes_per_event {_hash(sorted(names))}"
        return self.fact(question, lambda s: float(s.bytes_per_event(names))) if names else 0.0

    def title(self, name: str) -> str:
        return self.fact(f"title {name}", lambda source: source.title(name))

    def members(self, name: str) -> dict[str, str]:
        return self.fact(f"members {name}", lambda source: source.members(name))

    def counter(self, name: str) -> str:
        return self.fact(f"counter {name}", lambda source: source.counter(name))

    def runs_totals(self) -> RunsTotals | None:
        totals = self.fact("runs_totals", lambda source: source.runs_totals())
        return totals and RunsTotals(*totals)

    def before_cuts(self) -> RunsTotals | None:
        totals = self.fact("before_cuts", lambda source: source.before_cuts())
        return totals and RunsTotals(*totals)

    def luminosity_sections(self) -> np.ndarray | None:
        return self._from_file(lambda source: source.luminosity_sections())

    @cached_property
    def structure(self) -> Hashable:
        def hashed(source: Source) -> str:
            if type(source.structure) is object:
                return _hash(self._group, self._key)
            return _hash(source.format, source.structure)

        return self.fact("structure", hashed)

    def derived(self, name: str, work_out: Callable[[Source], Any]) -> Any:
        # In a group of its own, since a dataset's files share it.
        group, entry = str(self.structure), _hash(hcol.__version__, name)
        if found := self._store.load(group, entry):
            return found[0]
        content = self._from_file(work_out)
        self._store.save(group, entry, content)
        return content

    def read(self, name: str, start: int, stop: int, offsets: np.ndarray | None = None) -> Column:
        branch = _hash(self._key, name)
        entry = f"{branch}-{start}-{stop}"
        if found := self._store.load(self._group, entry):
            return _unpacked(*found, offsets)
        column = self._from_pieces(branch, start, stop)
        if column is None and self._look_again():
            column = self._from_pieces(branch, start, stop)
        if column is not None:
            return column
        column = self._from_file(lambda source: source.read(name, start, stop, offsets))
        self._store.save(self._group, entry, *_packed(column))
        self._stored_spans[branch].add((start, stop))
        return column

    def _from_pieces(self, branch: str, start: int, stop: int) -> Column | None:
        """These entries from those of other chunks, as after a change of the chunk size."""
        spans: list[tuple[int, int]] = []
        at = start
        while at < stop or not spans:
            around = [span for span in self._stored_spans[branch] if span[0] <= at < span[1]]
            if not around:
                return None
            spans.append(max(around, key=lambda span: span[1]))
            at = spans[-1][1]
        blocks, at = [], start
        for first, end in spans:
            if not (found := self._store.load(self._group, f"{branch}-{first}-{end}")):
                self._stored_spans[branch].discard((first, end))
                return None
            column = _unpacked(*found, None)
            # Whether a Parquet column may have nulls depends on the entries that are read.
            if self.format == "Parquet" and isinstance(column, ak.Array):
                return None
            block = Lists(*column) if isinstance(column, Jagged) else column
            blocks.append(rows_of(block, at - first, stop - first))
            at = end
        return joined(blocks, stop - start)

    def _blocks(self, name: str, indices: range) -> list[Block]:
        return self.opened()._blocks(name, indices)

    def _no_rows(self, name: str) -> Block:
        return self.opened()._no_rows(name)

    def _stored_events(self) -> Iterator[Any]:
        return self.opened()._stored_events()


def _packed(column: Column) -> tuple[Any, list[np.ndarray]]:
    if isinstance(column, np.ndarray):
        return "numbers", [column]
    if isinstance(column, Jagged):
        counts = np.diff(column.offsets)
        return "lists", [counts.astype(np.min_scalar_type(counts.max(initial=0))), column.values]
    form, length, buffers = ak.to_buffers(column)
    return [form.to_dict(), int(length), list(buffers)], [*map(np.asarray, buffers.values())]


def _unpacked(kind: Any, arrays: list[np.ndarray], offsets: np.ndarray | None) -> Column:
    if kind == "numbers":
        return arrays[0]
    if kind != "lists":
        form, length, keys = kind
        return ak.from_buffers(form, length, dict(zip(keys, arrays, strict=True)))
    counts, values = arrays
    # Kernels index without bounds checks, so offsets are taken only if they fit.
    if offsets is None or offsets[-1] != len(values):
        offsets = np.zeros(len(counts) + 1, np.int64)
        offsets[1:] = counts
        np.cumsum(offsets, out=offsets)
    return Jagged(offsets, values)
