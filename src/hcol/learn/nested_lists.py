"""Users' arrays of any kind as the sizes of their lists and one flat NumPy array.

Each of awkward's own operations takes longer than a small network does on one jet, and a tagger
has dozens of variables. So their layouts are walked here directly.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import awkward as ak
import numpy as np

from hcol.errors import InputError
from hcol.kernels.device import on_gpu


class NestedLists(NamedTuple):
    """Levels of lists around rows of numbers.

    Attributes:
        sizes: The size of each list, for each level from the outermost.
        values: The rows of the innermost lists, end to end. It may have further, regular axes.
        missing: For each level and then for `values`, which entries were None, or None if none was.
            A missing list is empty, and a missing row is zero.
    """

    sizes: tuple[np.ndarray, ...]
    values: np.ndarray
    missing: tuple[np.ndarray | None, ...]

    @classmethod
    def of(cls, array: Any, name: str) -> "NestedLists":
        """From an awkward array, an array or tensor, or lists. Tuples become the last axis."""
        try:
            return _read(array)
        except _Records:
            raise InputError(
                f"{name} must be numbers, not records: put the fields in the model's order, with "
                "ak.zip((first, second, ...))"
            ) from None
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from error

    @property
    def length(self) -> int:
        """The length of the outermost axis."""
        return len(self.sizes[0] if self.sizes else self.values)

    @property
    def ndim(self) -> int:
        return len(self.sizes) + self.values.ndim

    @property
    def is_void(self) -> bool:
        """Whether there is no number to show how deep the lists go."""
        absent = self.missing[-1]
        return not len(self.values) or (absent is not None and bool(absent.all()))

    def shaped(self, levels: int, ndim: int, name: str, shape: str) -> "NestedLists":
        """The same with `levels` of lists and `ndim` axes, or an error that asks for `shape`."""
        lists = self
        if len(lists.sizes) == levels and levels + lists.values.ndim == ndim:
            return lists
        if lists.ndim < ndim and lists.is_void:
            shape_of_values = lists.values.shape + (0,) * (ndim - lists.ndim)
            lists = lists._replace(values=np.empty(shape_of_values, lists.values.dtype))
        if lists.ndim != ndim:
            raise InputError(f"{name} must be {shape}")
        while len(lists.sizes) < levels:
            lists = lists._opened()
        while len(lists.sizes) > levels:
            absent = lists.missing[-2]
            widths = lists.sizes[-1] if absent is None else lists.sizes[-1][~absent]
            if len(widths) and widths.min() != widths.max():
                raise InputError(f"{name} must be {shape}, with equally many numbers in each row")
            lists = lists._closed(int(widths[0]) if len(widths) else 0)
        return lists

    def inner(self) -> "NestedLists":
        """The entries of the outermost lists, end to end."""
        return NestedLists(self.sizes[1:], self.values, self.missing[1:])

    def incomplete(self) -> np.ndarray | None:
        """Which entries of the outermost axis are None or hold one, or None if none does."""
        found, level = self.missing[-1], len(self.sizes)
        while level:
            level -= 1
            within, found = found, self.missing[level]
            if within is not None:
                owners = lists_holding(self.sizes[level], within)
                found = owners if found is None else found | owners
        return found

    def floats(self) -> np.ndarray:
        """`values` as float32, with NaN in the missing rows."""
        values, absent = self.values, self.missing[-1]
        if values.dtype != np.float32 or absent is not None:
            with np.errstate(over="ignore"):
                values = values.astype(np.float32)
            if absent is not None:
                values[absent] = np.nan
        return np.ascontiguousarray(values)

    def _opened(self) -> "NestedLists":
        rows, width, *rest = self.values.shape
        values = self.values.reshape(rows * width, *rest)
        return NestedLists((*self.sizes, np.full(rows, width)), values, (*self.missing, None))

    def _closed(self, width: int) -> "NestedLists":
        absent, holes = self.missing[-2:]
        rows = len(self.sizes[-1]) if absent is None else int((~absent).sum())
        values = self.values.reshape(rows, width, *self.values.shape[1:])
        if holes is not None:
            holes = holes.reshape(rows, width).sum(axis=1) > 0
        if absent is not None:
            values, holes = _spread(values, holes, ~absent)
        return NestedLists(self.sizes[:-1], values, (*self.missing[:-2], holes))

    def _among_missing(self, present: np.ndarray) -> Self:
        outermost, absent = _spread((*self.sizes, self.values)[0], self.missing[0], present)
        missing = (absent, *self.missing[1:])
        if self.sizes:
            return self._replace(sizes=(outermost, *self.sizes[1:]), missing=missing)
        return self._replace(values=outermost, missing=missing)


def lists_holding(sizes: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Which of the lists with these sizes hold a marked entry."""
    found = np.zeros(len(sizes), bool)
    found[sizes.cumsum().searchsorted(np.flatnonzero(marked), side="right")] = True
    return found


def same_sizes(first: np.ndarray, second: np.ndarray) -> bool:
    # As bytes, which for a single jet is ten times as fast as NumPy's comparison.
    return first.tobytes() == second.tobytes()


def on_host(array: Any) -> Any:
    """A tensor or an array on a GPU as a NumPy array. Anything else is left as it is."""
    if type(array).__module__.startswith("torch"):
        return array.numpy(force=True)
    return array.get() if on_gpu(array) else array


class _Records(Exception):
    pass


def _read(array: Any) -> NestedLists:
    if isinstance(array, ak.Array):
        layout = array.layout
        return _walk(layout if layout.backend.name == "cpu" else layout.to_backend("cpu"))
    if isinstance(array, NestedLists):
        return array
    if isinstance(array, list | tuple):
        return _joined(array) or _read(ak.Array(list(array)))
    if isinstance(array, np.ma.MaskedArray | ak.contents.Content | dict):
        return _read(ak.Array(array))
    values = np.asarray(on_host(array))
    if values.dtype.hasobject and values.ndim == 1:  # uproot's jagged arrays under library="np"
        return _read(list(values))
    if values.dtype.hasobject and values.ndim:  # a data frame with columns of several types
        values = values.astype(np.float64)
    return _numbers(values)


def _numbers(values: np.ndarray) -> NestedLists:
    return NestedLists((), _checked(values), (None,))


def _checked(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise TypeError(f"it holds {values.dtype}" if values.ndim else "it is a single value")
    return values


def _joined(events: Sequence[Any]) -> NestedLists | None:
    """From an array for each event, which awkward would copy one number at a time."""
    if not events or not all(getattr(event, "ndim", 0) for event in events):
        return None
    arrays = [on_host(event) for event in events]
    if any(type(array) is not np.ndarray or array.dtype.hasobject for array in arrays):
        return None
    filled = [array for array in arrays if len(array)] or arrays[:1]
    if len({array.shape[1:] for array in filled}) > 1:
        return None
    values = _checked(filled[0] if len(filled) == 1 else np.concatenate(filled))
    return NestedLists((np.array([len(array) for array in arrays]),), values, (None, None))


def _walk(layout: Any) -> NestedLists:
    if layout.is_numpy:
        if layout.parameter("__array__"):
            raise TypeError("it holds text")
        return _numbers(np.asarray(layout.data))
    if layout.is_regular:
        count, size = layout.length, layout.size
        return _walk_lists(layout.content, 0, count * size, np.full(count, size), size)
    if layout.is_list:
        has_offsets = isinstance(layout, ak.contents.ListOffsetArray)
        lists = layout if has_offsets else layout.to_ListOffsetArray64(True)
        offsets = np.asarray(lists.offsets.data, np.int64)
        sizes = offsets[1:] - offsets[:-1]
        return _walk_lists(lists.content, offsets.item(0), offsets.item(-1), sizes)
    if layout.is_option:
        present, inner = np.asarray(layout.mask_as_bool(True)), _walk(layout.project())
        return inner if present.all() else inner._among_missing(present)
    if layout.is_indexed:
        return _walk(layout.project())
    if layout.is_unknown:
        return _numbers(np.empty(0, np.float32))
    if layout.is_record:
        if not layout.is_tuple:
            raise _Records
        return _stacked([_walk(layout[field]) for field in layout.fields])
    merged = type(layout).simplified(layout.tags, layout.index, layout.contents, mergebool=True)
    if not merged.is_union:
        return _walk(merged)
    raise TypeError("its entries are of several kinds")


def _walk_lists(
    content: Any, start: int, stop: int, sizes: np.ndarray, width: int | None = None
) -> NestedLists:
    """Lists over `content[start:stop]`. Regular ones, which have a `width`, become an axis."""
    if content.is_numpy and not content.parameters:
        found = NestedLists((sizes,), _checked(np.asarray(content.data))[start:stop], (None, None))
    else:
        inner = _walk(content[start:stop] if start or stop != content.length else content)
        found = NestedLists((sizes, *inner.sizes), inner.values, (None, *inner.missing))
    return found if width is None or len(found.sizes) > 1 else found._closed(width)


def _stacked(fields: list[NestedLists]) -> NestedLists:
    if not fields or any(field.ndim != 1 for field in fields):
        raise TypeError("each field of its tuples must be one number")
    holes = [field.missing[0] for field in fields if field.missing[0] is not None]
    values = np.stack([field.values for field in fields], axis=1)
    return NestedLists((), values, (np.any(holes, axis=0) if holes else None,))


def _spread(
    rows: np.ndarray, absent: np.ndarray | None, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` at the places that are `present` with zeros between, and all that are then absent."""
    spread, missing = np.zeros((len(present), *rows.shape[1:]), rows.dtype), ~present
    spread[present] = rows
    if absent is not None:
        missing[present] = absent
    return spread, missing
