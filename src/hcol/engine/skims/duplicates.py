"""Keeping one copy of each recorded event, since the datasets of different triggers overlap.

The parts' event numbers are dealt out to files by run, and each file is sorted by itself. Memory
therefore holds one such file, and one bit for each row.
"""

import hashlib
import json
import math
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow.parquet as pq

from hcol.columns.branches import Branches, Origin
from hcol.columns.io.parquet import SKIM_KEY
from hcol.engine.processor import ColumnProcessor, Processed, Table
from hcol.engine.skims.parts import (
    WORK_FOLDER,
    Part,
    has_checksum,
    stage_arrow,
    staged_path,
    stored_path,
)
from hcol.errors import InputError
from hcol.files import PARTIAL_SUFFIX
from hcol.kernels.hashing import mix

IDENTITY = ("run", "luminosityBlock", "event")
#: The table with one row for each event. Any other may have several, such as one for each jet.
EVENTS = "events"
#: About how many rows are sorted at once, in 100 bytes each.
BATCH_ROWS = 1_000_000
#: No experiment has so many overlapping datasets.
_MAX_COPIES = 100


@dataclass(frozen=True)
class Thinned:
    """A part less its duplicates, and the weight that they had."""

    part: Part
    weight_dropped: float


class NeedsNumbers(ColumnProcessor):
    """Has the check before any work refuse the files that lack the branches of `IDENTITY`."""

    def columns(self, available: Collection[str], origin: Origin) -> Collection[str]:
        if missing := [name for name in IDENTITY if name not in available]:
            raise refusal_to_join(origin.path, f"has no branch {', '.join(missing)}")
        return IDENTITY

    def is_data(self, available: Collection[str], origin: Origin) -> None:
        return None

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        return Processed({})


def is_surely_data(processor: Any, branches: Branches) -> bool:
    """The default `is_data` is not enough: it would take a skim of simulation for data."""
    if not isinstance(processor, ColumnProcessor):
        return "genWeight" not in branches.names and bool(branches.origin.metadata.get("is_data"))
    verdict = processor.is_data(branches.names, branches.origin)
    if verdict is not None and (
        not verdict or type(processor).is_data is not ColumnProcessor.is_data
    ):
        return bool(verdict)
    return bool(branches.origin.metadata.get("is_data"))


def lacking_numbers(branches: Branches, tables: Mapping[str, Table]) -> str | None:
    """What keeps a chunk's events from being recognised in another file, if anything."""
    for name in IDENTITY:
        # A processor may make numbers up for a file that has none.
        if name not in branches.names:
            return f"has no branch {name}"
        for table, columns in tables.items():
            if name not in columns or not _is_integers(columns[name]):
                return f"gives no column {name} of integers to the processor's table {table!r}"
        if not _is_integers(branches.array(name)):
            return f"has no integers in its branch {name}"
    return None


def _is_integers(column: Any) -> bool:
    """Floats round large event numbers, so that different events would seem the same."""
    return str(ak.type(column).content).startswith(("int", "uint"))


def refusal_to_join(path: str, lack: str) -> InputError:
    return InputError(
        f"{path} {lack}, so the events that its dataset shares with other data would count twice: "
        f"provide {', '.join(IDENTITY)}, or list files that cannot overlap as one dataset"
    )


def without_duplicates(
    out: Path, parts: Sequence[Part], joined: Sequence[Sequence[str]]
) -> dict[Part, Thinned]:
    """Stage a replacement for each part of data that repeats an event of an earlier row.

    Each dataset is judged by itself, or with those that it is `joined` to, in that order.
    """
    place = {name: (group[0], rank) for group in joined for rank, name in enumerate(group)}
    groups: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: place.get(part.dataset, ("", 0))[1]):
        if part.numbered and part.rows:
            groups[part.table, place.get(part.dataset, (part.dataset,))[0]].append(part)
    return {
        part: _thin(out, part, repeats)
        for group in groups.values()
        for part, repeats in _repeats(out, group)
        if repeats.any()
    }


def _repeats(out: Path, parts: Sequence[Part]) -> Iterator[tuple[Part, np.ndarray]]:
    """Each part, with which of its rows are repeats."""
    starts = np.array([0, *accumulate(part.rows for part in parts)], np.uint64)
    bits = np.zeros(int(starts[-1]) // 8 + 1, np.uint8)
    with _dealt(out, parts, starts) as batches:
        for batch in batches:
            rows = _later_copies(np.fromfile(batch, np.uint64).reshape(-1, 4), parts, starts)
            np.bitwise_or.at(bits, rows // 8, (128 >> rows % 8).astype(np.uint8))
    for part, start in zip(parts, starts.tolist(), strict=False):
        marks = np.unpackbits(bits[start // 8 : (start + part.rows) // 8 + 1])
        yield part, marks[start % 8 :][: part.rows].view(bool)


@contextmanager
def _dealt(out: Path, parts: Sequence[Part], starts: np.ndarray) -> Iterator[list[Path]]:
    """Files of (run, block, event, row), in order of row, with all copies of an event in one."""
    runs, first, count = _plan(out, parts)
    stem, files = uuid.uuid4().hex, dict[int, Path]()
    work = out / WORK_FOLDER if isinstance(out, Path) else Path(tempfile.gettempdir())
    try:
        for part, start in zip(parts, starts, strict=False):
            numbers = _read(out, part, IDENTITY)
            run = runs.searchsorted(numbers[0])
            batch = first[run] + mix(*numbers) % count[run]
            order = np.argsort(batch, kind="stable")
            rows = np.stack([*numbers, start + np.arange(part.rows, dtype=np.uint64)], 1)[order]
            batches, edges = np.unique(batch[order], return_index=True)
            for number, dealt in zip(batches.tolist(), np.split(rows, edges[1:]), strict=True):
                files[number] = work / f"{stem}-{number}{PARTIAL_SUFFIX}"
                with files[number].open("ab") as stream:
                    stream.write(dealt.tobytes())
        yield list(files.values())
    finally:
        for file in files.values():
            file.unlink(missing_ok=True)


def _plan(out: Path, parts: Sequence[Part]) -> np.ndarray:
    """The runs, the first batch of each, and how many it has. Short runs share a batch."""
    sizes: Counter[int] = Counter()
    for part in parts:
        runs, counts = np.unique(_read(out, part, IDENTITY[:1])[0], return_counts=True)
        sizes.update(dict(zip(runs.tolist(), counts.tolist(), strict=True)))
    plan, batch, filled = [], 0, 0
    for run, size in sorted(sizes.items()):
        if filled + size > BATCH_ROWS:
            batch, filled = batch + 1, 0
        count = math.ceil(size / BATCH_ROWS)
        plan.append((run, batch, count))
        batch, filled = batch + count - 1, filled + size
    return np.array(plan, np.uint64).T


def _later_copies(batch: np.ndarray, parts: Sequence[Part], starts: np.ndarray) -> np.ndarray:
    batch = batch[np.lexsort(batch.T[2::-1])]  # stable, so an event's first copy stays first
    rows, is_first = batch[:, 3], np.r_[True, (batch[1:, :3] != batch[:-1, :3]).any(axis=1)]
    firsts = np.flatnonzero(is_first)
    copies = np.diff(firsts, append=len(batch))
    if parts[0].table != EVENTS:
        owner = starts.searchsorted(rows, "right")
        return rows[owner != np.repeat(owner[firsts], copies)]
    if copies.max() > _MAX_COPIES:
        run, block, event, row = batch[firsts[copies.argmax()]]
        raise InputError(
            f"in the data {parts[starts.searchsorted(row, 'right') - 1].dataset!r}, over "
            f"{_MAX_COPIES} events are run {run}, block {block}, event {event}, so those are "
            "placeholders and not duplicates: fill those branches, or remove them from the files"
        )
    return rows[~is_first]


def _read(out: Path, part: Part, names: Sequence[str]) -> list[np.ndarray]:
    with stored_path(out, part.path).open("rb") as stream, pq.ParquetFile(stream) as file:
        table = file.read(list(names), use_threads=False)
    return [table[name].to_numpy().astype(np.uint64) for name in names]


def _thin(out: Path, part: Part, repeats: np.ndarray) -> Thinned:
    """The part itself is kept: under another list of files, its rows may be the only copies."""
    with stored_path(out, part.path).open("rb") as stream, pq.ParquetFile(stream) as file:
        table = file.read(use_threads=False)
    note = json.loads(table.schema.metadata[SKIM_KEY])
    digest = hashlib.sha256(np.packbits(repeats).tobytes()).hexdigest()[:12]
    path = f"{part.path.removesuffix('.parquet')}-{digest}.parquet"
    rows, size, checksum = stage_arrow(out, path, table.filter(~repeats), note)
    if has_checksum(out / path, checksum):
        staged_path(out, path).unlink()  # so that its time stays, and later work on it is reused
    weight = float(part.rows - rows)
    if part.table == EVENTS and "weight" in table.column_names:
        weight = float(table["weight"].to_numpy()[repeats].sum(dtype=float))
    return Thinned(part._replace(path=path, rows=rows, size=size), weight)
