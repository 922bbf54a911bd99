"""Parquet files with one column per branch, as the `Source` that `sources.open_source` gives."""

import hashlib
import io
import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import cached_property, partial
from itertools import product
from typing import IO, Any

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hcol.columns.io.locations import BranchError, one_line
from hcol.columns.io.remote import Range, RemoteFile
from hcol.columns.io.sources import Block, Lists, RunsTotals, Source, block_of

#: The key, in a Parquet file's metadata, of the JSON that marks it as part of a skim.
SKIM_KEY = b"hcol"
_SAMPLES, _SAMPLE_BYTES = 8, 1 << 16


class ParquetSource(Source):
    format = "Parquet"
    tree = None

    def __init__(self, path: str, stream: IO[bytes]) -> None:
        super().__init__(path)
        self._stream = stream
        self.file = pq.ParquetFile(stream, page_checksum_verification=True)
        self.file_id = _content_id(stream)
        self.stored_bytes = stream.seek(0, io.SEEK_END)
        metadata = self.file.metadata
        self.num_entries = metadata.num_rows
        self._schema = self.file.schema_arrow
        self.names = dict.fromkeys(self._schema.names).keys()
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._edges = np.cumsum([0, *(group.num_rows for group in self._groups)])
        self.skim_note = json.loads((self._schema.metadata or {}).get(SKIM_KEY, b"null"))

    def close(self) -> None:
        self._stream.close()

    def runs_totals(self) -> RunsTotals | None:
        return self._noted("runs")

    def before_cuts(self) -> RunsTotals | None:
        return self._noted("before_cuts")

    def _noted(self, key: str) -> RunsTotals | None:
        noted = (self.skim_note or {}).get(key)
        return noted and RunsTotals(*noted)

    @cached_property
    def structure(self) -> Hashable:
        return self._schema.remove_metadata().serialize().to_pybytes()

    def title(self, name: str) -> str:
        return (self._schema.field(name).metadata or {}).get(b"title", b"").decode()

    def _stored_events(self) -> Iterator[bytes]:
        self._stream.seek(0)
        return iter(partial(self._stream.read, 1 << 24), b"")

    def edges(self, name: str) -> np.ndarray:
        return self._edges

    def bytes_per_event(self, names: Collection[str]) -> float:
        if not self.num_entries:
            return 0
        group, wanted = max(self._groups, key=lambda group: group.num_rows), set(names)
        columns = map(group.column, range(group.num_columns))
        values = sum(c.num_values for c in columns if c.path_in_schema.split(".")[0] in wanted)
        return 8 * values / group.num_rows

    def _ranges(self, name: str, indices: range) -> list[Range]:
        ranges = []
        for index, leaf in product(indices, self._leaves.get(name, ())):
            column = self._groups[index].column(leaf)
            start = column.dictionary_page_offset or column.data_page_offset
            ranges.append((start, start + column.total_compressed_size))
        return ranges

    @cached_property
    def _leaves(self) -> dict[str, list[int]]:
        """The numbers of the stored columns that make up each branch."""
        leaves = defaultdict(list)
        for number, leaf in enumerate(self.file.schema):
            leaves[leaf.path if leaf.path in self.names else leaf.path.split(".")[0]].append(number)
        return leaves

    def _no_rows(self, name: str) -> Block:
        return self._block(name, pa.nulls(0, self._schema.field(name).type))

    def _blocks(self, name: str, indices: range) -> list[Block]:
        tables = (self.file.read_row_group(i, [name], use_threads=False) for i in indices)
        return [self._block(name, table[name].combine_chunks()) for table in tables]

    def _block(self, name: str, array: Any) -> Block:
        try:
            return _block_of_arrow(array)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise BranchError(self.path, name, one_line(error)) from error


def _block_of_arrow(array: Any) -> Block:
    array = _storage(array)
    if _is_numbers(array):
        return array.to_numpy(zero_copy_only=False)
    is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
    if is_list and not array.null_count and _is_numbers(values := _storage(array.values)):
        return Lists(array.offsets.to_numpy(), values.to_numpy(zero_copy_only=False))
    return block_of(ak.from_arrow(array))


def _storage(array: Any) -> Any:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _is_numbers(array: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return not array.null_count and any(is_kind(array.type) for is_kind in kinds)


def _content_id(stream: IO[bytes]) -> str:
    """Parquet has no UUID, so one is made from the size and from samples, both ends included."""
    size = stream.seek(0, io.SEEK_END)
    digest = hashlib.sha256(str(size).encode())
    count = min(_SAMPLES, size // _SAMPLE_BYTES + 1)
    starts = np.linspace(0, max(size - _SAMPLE_BYTES, 0), count).round().astype(int).tolist()
    if isinstance(stream, RemoteFile):
        stream.need((start, start + _SAMPLE_BYTES) for start in starts)
    for start in starts:
        stream.seek(start)
        digest.update(stream.read(_SAMPLE_BYTES))
    return str(uuid.UUID(bytes=digest.digest()[:16]))
