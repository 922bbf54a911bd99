"""Lists of records as offsets and NumPy columns, free of awkward's cost per operation."""

from collections.abc import Sequence
from typing import NamedTuple

import awkward as ak
import numpy as np

from hcol.kernels.offsets import offsets_of


class Records(NamedTuple):
    """Row `i` has the entries `offsets[i]:offsets[i + 1]` of each column."""

    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    def rows(self, rows: np.ndarray) -> "Records":
        offsets, entries = gather_rows(self.offsets, rows)
        return Records(offsets, {name: column[entries] for name, column in self.columns.items()})

    def to_awkward(self) -> ak.Array:
        """The same buffers, not a copy."""
        contents = [ak.contents.NumpyArray(column) for column in self.columns.values()]
        records = ak.contents.RecordArray(contents, list(self.columns))
        return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), records))


def concatenate(parts: Sequence[Records]) -> Records:
    """The rows of each in turn."""
    counts = np.concatenate([np.diff(part.offsets) for part in parts])
    columns = {
        name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns
    }
    return Records(offsets_of(counts), columns)


def merge_rows(parts: Sequence[Records]) -> Records:
    """Row `i` holds the entries of row `i` of each in turn."""
    rows = len(parts[0].offsets) - 1
    row_by_row = np.arange(len(parts) * rows).reshape(len(parts), rows).T.ravel()
    offsets, columns = concatenate(parts).rows(row_by_row)
    return Records(np.ascontiguousarray(offsets[:: len(parts)]), columns)


def offsets_after(offsets: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The offsets once only the entries at the ascending positions `kept` are left."""
    return np.searchsorted(kept, offsets)


def row_of_each(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def gather_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of these rows laid end to end, and the position that each entry comes from."""
    counts = offsets[rows + 1] - offsets[rows]
    gathered = offsets_of(counts)
    return gathered, np.arange(gathered[-1]) + np.repeat(offsets[rows] - gathered[:-1], counts)
