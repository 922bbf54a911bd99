"""Writing events to a ROOT TTree as they come, in baskets large enough to read quickly."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from hcol.columns.records import Records, concatenate
from hcol.files import atomic_path

_FLUSH_BYTES = 16 << 20


class TreeWriter:
    """A list of records named `Muon` becomes the branches `nMuon`, `Muon_pt` and so on."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._events: Any = None
        self._flat: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._lists: defaultdict[str, list[Records]] = defaultdict(list)
        self._held_bytes = 0

    def add_events(
        self, flat: Mapping[str, np.ndarray], lists: Mapping[str, Records], rows: np.ndarray
    ) -> None:
        """Add these rows of the columns."""
        for name, column in flat.items():
            self._flat[name].append(column[rows])
            self._held_bytes += len(rows) * column.itemsize
        for name, records in lists.items():
            kept = records.rows(rows)
            self._lists[name].append(kept)
            self._held_bytes += sum(part.nbytes for part in (kept.offsets, *kept.columns.values()))
        if self._held_bytes > _FLUSH_BYTES:
            self.flush()

    def flush(self) -> None:
        flat = {name: np.concatenate(parts) for name, parts in self._flat.items()}
        lists = {name: concatenate(parts).to_awkward() for name, parts in self._lists.items()}
        if self._events is None:
            types = {name: column.dtype for name, column in flat.items()}
            types |= {name: records.type.content for name, records in lists.items()}
            self._events = self._file.mktree("Events", types)
        if self._held_bytes and len(flat["event"]):
            self._events.extend(flat | lists)
        self._flat.clear()
        self._lists.clear()
        self._held_bytes = 0

    def add_run(self, **values: np.generic) -> None:
        tree = self._file.mktree("Runs", {name: value.dtype for name, value in values.items()})
        tree.extend({name: np.array([value]) for name, value in values.items()})


@contextmanager
def write_trees(path: Path) -> Iterator[TreeWriter]:
    """The file appears at `path` only if the block succeeds."""
    with (
        atomic_path(path) as partial,
        partial.open("w+b") as stream,
        # uproot's default UUID holds the machine's network address.
        uproot.recreate(stream, compression=uproot.ZSTD(1), uuid_function=uuid.uuid4) as file,
    ):
        writer = TreeWriter(file)
        yield writer
        writer.flush()
