"""Joining a skim's many small parts into files of a useful size, on the workers.

A joined part keeps each chunk's rows and note. A rerun takes it apart again, so that finished
chunks are reused although their rows are stored only once.
"""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hcol.borrowing import beside
from hcol.columns.io.parquet import SKIM_KEY
from hcol.engine.skims.parts import (
    Part,
    has_checksum,
    stage_arrow,
    stage_tables,
    staged_path,
    stored_path,
)
from hcol.files import at_hand, discard

#: A table of a dataset with no more parts than this keeps them as they are.
FEW_PARTS = 100
JOINED_BYTES = 64 << 20
#: The most parts in one, so that the work is shared out even where they are tiny.
_MOST_JOINED = 1000
MARK = "joined"
_SUMS = ("runs", "before_cuts")


def in_batches(parts: Sequence[Part]) -> list[list[Part]]:
    """All the parts, each dataset's in order. A batch of several is to be joined."""
    by_folder: dict[tuple[str, str], list[Part]] = defaultdict(list)
    for part in parts:
        by_folder[part.table, part.dataset].append(part)
    batches: list[list[Part]] = []
    for own in by_folder.values():
        most = _MOST_JOINED if len(own) > FEW_PARTS and own[0].path.endswith(".parquet") else 1
        size = JOINED_BYTES
        for part in own:
            if size + part.size > JOINED_BYTES or len(batches[-1]) >= most:
                batches.append([])
                size = 0
            batches[-1].append(part)
            size += part.size
    return batches


def join(out: Path, batch: Sequence[Part]) -> list[Part]:
    """One part for each run of parts that have the same columns."""
    files = {part: at_hand(beside(out, stored_path, out, part.path)) for part in batch}
    described = {}
    for part, file in files.items():
        with _opened(file) as opened:
            described[part] = _schema_and_note(opened)

    def kind(part: Part) -> Any:
        schema, note = described[part]
        rest = {key: value for key, value in note.items() if key not in (*_SUMS, "part")}
        return schema.serialize(), rest, [note.get(key) is None for key in _SUMS]

    def tables(run: list[Part]) -> Iterator[pa.Table]:
        for part in run:
            if part.rows:
                with _opened(files[part]) as opened:
                    yield opened.read(use_threads=False).cast(described[part][0])

    joined = []
    for run in (list(each) for _, each in groupby(batch, kind)):
        (schema, note), notes = described[run[0]], [described[part][1] for part in run]
        sums = {key: _total([each[key] for each in notes]) for key in _SUMS if note.get(key)}
        held = [[part.rows, each] for part, each in zip(run, notes, strict=True)]
        digest = hashlib.sha256(repr([part.path for part in run]).encode()).hexdigest()[:12]
        path = f"{run[0].path.removesuffix('.parquet')}-{MARK}-{digest}.parquet"
        rows, size, checksum = stage_tables(
            out, path, schema, tables(run), note | sums | {MARK: held}
        )
        if beside(out, has_checksum, out / path, checksum):
            # So that its time stays, and later work on it is reused.
            discard(staged_path(out, path))
        joined.append(run[0]._replace(path=path, rows=rows, size=size))
    return joined


def take_apart(out: Path, path: str) -> None:
    """Stage a joined part's chunks again. Any that is not then as it was written is done anew."""
    damaged = OSError, pa.ArrowException, KeyError, ValueError
    with suppress(*damaged), _opened(at_hand(out / path)) as opened:
        schema, note = _schema_and_note(opened)
        groups = iter(range(opened.num_row_groups))
        for rows, own in note[MARK]:
            tables = [schema.empty_table()]
            while sum(map(len, tables)) < rows:
                tables.append(opened.read_row_group(next(groups), use_threads=False).cast(schema))
            stage_arrow(out, own["part"], pa.concat_tables(tables).combine_chunks(), own)


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    with file.open("rb") as stream:
        yield pq.ParquetFile(stream, page_checksum_verification=True)


def _schema_and_note(file: pq.ParquetFile) -> tuple[pa.Schema, dict[str, Any]]:
    """The schema as it was written. Parquet gives a list's items another name."""
    stored = file.metadata.metadata
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored[b"ARROW:schema"])))
    return schema.remove_metadata(), json.loads(stored[SKIM_KEY])


def _total(pairs: Sequence[Sequence[Any]]) -> list[Any]:
    return [float(np.sum([weight for weight, _ in pairs])), sum(count for _, count in pairs)]
