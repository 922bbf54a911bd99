"""Awkward's layouts as the columns that a function of one event reads.

Nothing is read or copied until the compiled code needs a buffer. Masks and slices stay as the
indices that awkward holds them as, which the compiled code follows.
"""

import inspect
from functools import cached_property, lru_cache
from typing import Any, cast

import awkward as ak
import numpy as np
from awkward import contents

from hcol.columns.buffers import to_gpu, to_host
from hcol.kernels.device import Buffer, array_module
from hcol.kernels.events.cartesian import cartesian
from hcol.kernels.events.objects import CARTESIAN, coordinates
from hcol.kernels.events.outside import MISSING, Column
from hcol.kernels.events.values import NUMBERS

_POLAR = ("pt", "phi", "eta", "mass")
_KINEMATICS = (
    "vector.",
    "coffea.nanoevents.methods.vector.",
    "coffea.nanoevents.methods.candidate.",
)
_NUMBER_TYPES = {dtype: dtype.type for dtype in (np.dtype(cast(Any, each)) for each in NUMBERS)}


class LayoutColumns:
    """The columns of one array of events. A layout that two paths lead to is one column."""

    def __init__(self, events: ak.Array, device: str) -> None:
        self.behavior, self.attrs, self.device = events.behavior, events.attrs, device
        self._known: dict[int, tuple[contents.Content, Column]] = {}

    def of(self, layout: Any, title: str) -> Column:
        if (known := self._known.get(id(layout))) is None:
            known = self._known[id(layout)] = layout, self._new(layout, title)
        return known[1]

    def _new(self, layout: Any, title: str) -> Column:
        if layout.is_option and isinstance(layout, contents.UnmaskedArray):
            return self.of(layout.content, title)
        if layout.is_unknown:
            return self.of(layout.to_NumpyArray(np.float64), title)
        if layout.is_numpy and layout.purelist_depth > 1:
            return self.of(layout.to_RegularArray(), title)
        if layout.is_record:
            return _Records(self, layout, title, serial=len(self._known))
        return _Plain(self, layout, title)

    def forget(self) -> None:
        """Columns refer back to this, so their buffers would otherwise wait for a collection."""
        self._known.clear()


class _Plain(Column):
    def __init__(self, columns: LayoutColumns, layout: Any, title: str) -> None:
        self._columns, self._layout, self.title = columns, layout, title
        self._buffers: dict[str, Buffer] = {}
        if layout.is_numpy:
            kind = _NUMBER_TYPES.get(dtype := layout.dtype) or _NUMBER_TYPES.get(
                dtype.newbyteorder()
            )
            self.form = ("numbers", kind) if kind else ("unusable", str(dtype))
        elif layout.parameter("__array__") in ("string", "bytestring"):
            self.form = "unusable", "text"
        elif layout.is_list:
            self.form = ("lists",)
        elif layout.is_union:
            self.form = "union", len(layout.contents)
        else:
            self.form = "indexed", layout.is_option

    def child(self, name: int) -> Column:
        layout = self._layout
        return self._columns.of(
            layout.content(name) if layout.is_union else layout.content, self.title
        )

    def buffer(self, name: str) -> Buffer:
        if name not in self._buffers:
            self._buffers[name] = self._read(name)
        return self._buffers[name]

    def _read(self, name: str) -> Buffer:
        layout = self._layout
        if name == "values":
            stored, dtype = layout.data, self.form[1]
        else:
            if name == "index" and not hasattr(layout, "index"):
                layout = layout.to_IndexedOptionArray64()
            stored, dtype = getattr(layout, name).data, np.int8 if name == "tags" else np.int64
        stored = stored.materialize() if hasattr(stored, "materialize") else stored
        if self._columns.device == "cpu":
            stored = np.ascontiguousarray(to_host(stored), dtype)
            return stored if stored.flags.aligned else stored.copy()
        return array_module(uploaded := to_gpu(stored)).ascontiguousarray(uploaded, dtype)


def _numbers(column: Any) -> Buffer:
    if column.form[0] == "numbers":
        return column.buffer("values")
    return _numbers(column.child(0))[column.buffer("index")]


@lru_cache(maxsize=256)
def _places_and_coordinates(fields: tuple[str, ...]) -> tuple[dict[str, int], dict[str, str]]:
    places = {name: place for place, name in reversed(list(enumerate(fields)))}
    return places, coordinates(places.__contains__)


def _is_plain(layout: Any) -> bool:
    """Whether it has one number at each place."""
    inner = layout.content if layout.is_indexed and not layout.is_option else layout
    return inner.is_numpy and inner.purelist_depth == 1


class _Records(Column):
    def __init__(self, columns: LayoutColumns, layout: Any, title: str, serial: int) -> None:
        self._columns, self._layout, self.title = columns, layout, title
        self.fields = tuple(layout.fields)
        self._places, self._stored = _places_and_coordinates(self.fields)
        is_polar = tuple(self._stored) == _POLAR and all(
            _is_plain(self._field(name)) for name in self._stored.values()
        )
        self.form = "records", serial, is_polar

    def _field(self, name: str) -> Any:
        # `content(name)` would cut it to the records' length, which may read a column.
        # The records that hcol builds can give one field without making all the others.
        field = getattr(self._layout, "uncut_field", None) or self._layout.contents.__getitem__
        return field(self._places[name])

    def child(self, name: str) -> Column:
        return self._columns.of(self._field(name), f"{self.title}.{name}")

    def buffer(self, name: str) -> Buffer:
        return self._cartesian[CARTESIAN.index(name)]

    @cached_property
    def _cartesian(self) -> tuple[Buffer, ...]:
        polar = [_numbers(self.child(self._stored[name])) for name in ("pt", "eta", "phi", "mass")]
        return cartesian(*(each[: min(map(len, polar))] for each in polar))

    @cached_property
    def _class(self) -> type:
        name = self._layout.parameter("__record__")
        found = (self._columns.behavior or {}).get(name) or ak.behavior.get(name)
        return found if isinstance(found, type) and issubclass(found, ak.Record) else ak.Record

    def behaviour(self, name: str) -> str | tuple[str, Any]:
        for owner in self._class.__mro__:
            if name in owner.__dict__:
                break
        else:
            return "field" if name in self._places else "absent"
        member, home = vars(owner)[name], f"{owner.__module__}."
        if name == "fields":
            return "fields"
        if home.startswith((*_KINEMATICS, "awkward.")):
            return "kinematics"
        if home.startswith("coffea.") and isinstance(member, property):
            return self._of_all(name)
        if isinstance(member, property):
            return "property", member.fget
        if inspect.isfunction(member):
            return "method", member
        return "value", getattr(self._class, name, MISSING)

    def _of_all(self, name: str) -> str | tuple[str, Any]:
        """coffea's properties, such as `matched_jet`, are worked out for all objects at once."""
        columns = self._columns
        try:
            found = getattr(
                ak.Array(self._layout, behavior=columns.behavior, attrs=columns.attrs), name
            )
        except AttributeError:
            return "absent"
        if isinstance(found, ak.Array):
            return "column", columns.of(found.layout, f"{self.title}.{name}")
        return "value", found
