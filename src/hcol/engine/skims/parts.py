"""The files of a skim, which workers write out of sight."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hcol.columns.io.parquet import SKIM_KEY
from hcol.errors import InputError
from hcol.files import atomic_path

FORMAT_VERSION = 1
#: The folder, inside a skim, of its checkpoints and of parts that are not yet published.
WORK_FOLDER = ".hcol"
STAGED_SUFFIX = ".hcol-part"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w+-]{0,79}", re.ASCII)


class Part(NamedTuple):
    """What one chunk, or several that were joined, gave to one table."""

    table: str
    dataset: str
    #: Relative to the skim.
    path: str
    rows: int
    #: In bytes.
    size: int
    #: Whether it holds data whose events can be recognised in other files.
    numbered: bool


def safe_name(name: str) -> str:
    """One harmless path component for each name. Plain names stay as they are.

    >>> safe_name("ggH"), safe_name("../DY jets")
    ('ggH', 'DY_jets.1eae29652a')
    """
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9+-]+", "_", name).strip("_+-")[:60] or "unnamed"
    return f"{readable}.{hashlib.sha256(ascii(name).encode()).hexdigest()[:10]}"


def part_path(table: str, dataset: str, chunk_name: str, ending: str = "parquet") -> str:
    """Where a part goes, relative to the skim."""
    folders = [*map(safe_name, table.split("/")), safe_name(dataset)]
    # A chunk's name ends with its last entry, which would count blinded events wherever listed.
    digest = hashlib.sha256(chunk_name.encode()).hexdigest()[:8]
    return "/".join([*folders, f"part-{chunk_name.rpartition('-')[0]}-{digest}.{ending}"])


def staged_path(out: Path, part: str) -> Path:
    digest = hashlib.sha256(part.encode()).hexdigest()[:32]
    return out / WORK_FOLDER / (digest + STAGED_SUFFIX)


def stored_path(out: Path, part: str) -> Path:
    """Where a part is now, published or not."""
    staged = staged_path(out, part)
    return staged if staged.exists() else out / part


def stage_part(
    out: Path, part: str, name: str, columns: Mapping[str, Any], note: Mapping[str, Any]
) -> tuple[int, int, int]:
    """Write a table, with a note of what it was cut from. Give its rows, size and checksum."""
    lengths = {column: len(values) for column, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns of the table {name!r} differ in length: {lengths}")
    if not part.endswith(".root"):
        arrays = {column: _to_arrow(values) for column, values in columns.items()}
        titles = note.get("titles", {})
        fields = [
            pa.field(key, array.type, metadata={"title": titles[key]} if key in titles else None)
            for key, array in arrays.items()
        ]
        return stage_arrow(out, part, pa.table(arrays, pa.schema(fields)), note)
    from hcol.engine.skims.root_parts import write_root

    with atomic_path(staged_path(out, part)) as partial:
        write_root(partial, columns, _placed(note, part))
        return max(lengths.values()), *_size_and_checksum(partial)


def stage_arrow(
    out: Path, part: str, table: pa.Table, note: Mapping[str, Any]
) -> tuple[int, int, int]:
    return stage_tables(out, part, table.schema, [table], note)


def stage_tables(
    out: Path, part: str, schema: pa.Schema, tables: Iterable[pa.Table], note: Mapping[str, Any]
) -> tuple[int, int, int]:
    """One after another, with only one in memory."""
    schema, rows = schema.with_metadata({SKIM_KEY: json.dumps(_placed(note, part))}), 0
    # Measured numbers seldom repeat, so dictionaries and statistics only cost time.
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with atomic_path(staged_path(out, part)) as partial:
        with (
            partial.open("wb") as stream,
            pq.ParquetWriter(stream, schema, compression="zstd", **options) as writer,
        ):
            for table in tables:
                writer.write_table(table)
                rows += len(table)
        return rows, *_size_and_checksum(partial)


def _placed(note: Mapping[str, Any], part: str) -> dict[str, Any]:
    kept = {key: value for key, value in note.items() if key != "titles"}
    return kept | {"format_version": FORMAT_VERSION, "part": part}


def _size_and_checksum(file: Path) -> tuple[int, int]:
    written = file.read_bytes()
    return len(written), zlib.crc32(written)


def _to_arrow(values: Any) -> Any:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iuf":
        # `pa.array` would import pandas, which takes longer than a first chunk.
        buffer = pa.py_buffer(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
    return ak.to_arrow(ak.to_packed(ak.to_backend(values, "cpu")), extensionarray=False)


def is_stored(out: Path, part: str, checksum: int) -> bool:
    return has_checksum(stored_path(out, part), checksum)


def has_checksum(file: Path, checksum: int) -> bool:
    try:
        return zlib.crc32(file.read_bytes()) == checksum
    except FileNotFoundError:
        return False


def claimed_place(file: Path) -> str | None:
    """Where in its skim a part says that it belongs; None for any other file."""
    try:
        with file.open("rb") as stream:
            if file.suffix == ".root":
                from hcol.engine.skims.root_parts import read_note

                return read_note(stream)["part"]
            return json.loads((pq.read_metadata(stream).metadata or {})[SKIM_KEY])["part"]
    except Exception:  # It is anything at all that has a part's name.
        return None
