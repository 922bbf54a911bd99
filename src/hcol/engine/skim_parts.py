"""The Parquet files of a skim: written out of sight by workers, and published when all is done."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hcol.columns.parquet_source import SKIM_KEY
from hcol.errors import InputError
from hcol.files import atomic_path

FORMAT_VERSION = 1
#: The folder, inside a skim, of its checkpoints and of parts that are not yet published.
WORK_FOLDER = ".hcol"
STAGED_SUFFIX = ".hcol-part"
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w+-]{0,79}", re.ASCII)


def safe_name(name: str) -> str:
    """One harmless path component for each name. Plain names stay as they are.

    >>> safe_name("ggH"), safe_name("../DY jets")
    ('ggH', 'DY_jets.1eae29652a')
    """
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9+-]+", "_", name).strip("_+-")[:60] or "unnamed"
    return f"{readable}.{hashlib.sha256(ascii(name).encode()).hexdigest()[:10]}"


def part_path(table: str, dataset: str, chunk_name: str) -> str:
    """Where a part goes, relative to the skim."""
    folders = [*map(safe_name, table.split("/")), safe_name(dataset)]
    return "/".join([*folders, f"part-{chunk_name}.parquet"])


def staged_path(out: Path, part: str) -> Path:
    digest = hashlib.sha256(part.encode()).hexdigest()[:32]
    return out / WORK_FOLDER / (digest + STAGED_SUFFIX)


def stage_part(out: Path, part: str, name: str, columns: Mapping[str, Any]) -> tuple[int, int]:
    """Write a table, and give its rows and its checksum."""
    lengths = {column: len(values) for column, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns of the table {name!r} differ in length: {lengths}")
    note = json.dumps({"format_version": FORMAT_VERSION, "part": part})
    arrays = {column: _to_arrow(values) for column, values in columns.items()}
    table = pa.table(arrays, metadata={SKIM_KEY: note})
    with atomic_path(staged_path(out, part)) as partial:
        # Measured numbers seldom repeat, so dictionaries and statistics only cost time.
        with partial.open("wb") as stream:
            pq.write_table(
                table,
                stream,
                compression="zstd",
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            )
        return table.num_rows, zlib.crc32(partial.read_bytes())


def _to_arrow(values: Any) -> Any:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iuf":
        # `pa.array` would import pandas, which takes longer than a first chunk.
        buffer = pa.py_buffer(np.ascontiguousarray(values, values.dtype.newbyteorder("=")))
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])
    return ak.to_arrow(ak.to_packed(ak.to_backend(values, "cpu")), extensionarray=False)


def has_part(out: Path, part: str, checksum: int) -> bool:
    for path in (staged_path(out, part), out / part):
        with suppress(FileNotFoundError):
            return zlib.crc32(path.read_bytes()) == checksum
    return False


def own_parts(out: Path, but: Iterable[str] = ()) -> Iterator[Path]:
    """The parts that hcol published here. Each names its own place; a user's copy does not."""
    kept = set(but)
    for path in list(out.rglob("part-*.parquet")):
        if (part := path.relative_to(out).as_posix()) not in kept and _claimed_place(path) == part:
            yield path


def _claimed_place(path: Path) -> str | None:
    try:
        return json.loads((pq.read_metadata(path).metadata or {})[SKIM_KEY])["part"]
    except (OSError, ValueError, KeyError):
        return None


def publish(out: Path, parts: list[str]) -> None:
    """Make `parts` the only ones of hcol's in the skim."""
    for stale in own_parts(out, but=parts):
        stale.unlink()
        with suppress(OSError):
            for folder in stale.relative_to(out).parents[:-1]:
                (out / folder).rmdir()
    # One request for each part, since on a shared file system each is a round trip.
    for name in {part.rpartition("/")[0] for part in parts}:
        (out / name).mkdir(parents=True, exist_ok=True)
    staged = set((out / WORK_FOLDER).iterdir())
    for part in parts:
        if (path := staged_path(out, part)) in staged:
            path.replace(out / part)
