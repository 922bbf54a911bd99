"""Lists of records as offsets and NumPy columns, free of awkward's cost per operation."""

from collections.abc import Sequence
from typing import NamedTuple

import awkward as ak
import numpy as np

from hcol.kernels.offsets import offsets_of


class Records(NamedTuple):
    """A list of records for each row, such as the particles of each event, as NumPy columns.

    Attributes:
        offsets: Row `i` has the entries `offsets[i]:offsets[i + 1]` of each column.
        columns: The values of each field, by its name.

    >>> muons = Records(np.array([0, 2, 3]), {"pt": np.array([30.0, 25.0, 7.0])})
    >>> muons.rows(np.array([1])).to_awkward().tolist()
    [[{'pt': 7.0}]]
    """

    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    def rows(self, rows: np.ndarray) -> "Records":
        """A copy of the rows at these positions, in the order given."""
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
    """Find the offsets of lists from which entries have been dropped.

    Args:
        offsets: The offsets of the lists as they were.
        kept: The positions of the entries that are left, in ascending order.

    Returns:
        The offsets that go with `values[kept]`.

    >>> offsets_after(np.array([0, 2, 5]), kept=np.array([1, 2, 4]))
    array([0, 1, 3])
    """
    return np.searchsorted(kept, offsets)


def row_of_each(offsets: np.ndarray) -> np.ndarray:
    """Find which list each entry is in, such as the event of each particle.

    Args:
        offsets: The offsets of the lists, which start at 0.

    Returns:
        The number of its list, for each entry.

    >>> row_of_each(np.array([0, 2, 2, 3]))
    array([0, 0, 2])
    """
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def gather_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pick some lists, and lay them end to end.

    Args:
        offsets: The offsets of all the lists.
        rows: The numbers of the lists that are wanted, in the order wanted.

    Returns:
        The new offsets, and the `positions` for which `values[positions]` goes with them.

    >>> gather_rows(np.array([0, 2, 2, 3]), rows=np.array([2, 0]))
    (array([0, 1, 3]), array([2, 0, 1]))
    """
    counts = offsets[rows + 1] - offsets[rows]
    gathered = offsets_of(counts)
    return gathered, np.arange(gathered[-1]) + np.repeat(offsets[rows] - gathered[:-1], counts)
