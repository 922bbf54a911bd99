"""The values that a correction is looked up at: fields of objects, and branches of their events."""

from copy import copy
from functools import cached_property
from typing import Any, Self

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import beside, flat_buffer, packed_lists, to_host
from hcol.columns.corrections.settings import Where
from hcol.columns.corrections.weight_vectors import ListEntry
from hcol.columns.fields import lists_of, with_fields
from hcol.columns.records import row_of_each
from hcol.errors import InputError
from hcol.kernels.device import array_module

#: What a change of scale multiplies, under the names of coffea, `vector` and Delphes.
_MOMENTUM = ("pt", "PT", "ET", "px", "py", "pz", "energy", "E", "e")
_MASS = ("mass", "Mass", "M", "m")
_OF_FIXED_MASS = ("Muon", "Electron")


class EventValues:
    """Variables with one value for each event."""

    def __init__(self, branches: Branches) -> None:
        self.branches, self._known = branches, dict[str, np.ndarray]()

    def __len__(self) -> int:
        return len(self.branches)

    @cached_property
    def owners(self) -> np.ndarray:
        """The event that each value belongs to."""
        return np.arange(len(self))

    def __call__(self, name: str) -> np.ndarray:
        if name not in self._known:
            is_absolute = name.startswith("abs_") and not self._has(name)
            self._known[name] = abs(self(name[4:])) if is_absolute else self._read(name)
        return self._known[name]

    def within(self, where: Where) -> np.ndarray:
        """Whether every condition holds."""
        holds = np.ones(len(self), bool)
        for name, wanted in where.items():
            values = self(name)
            if not isinstance(wanted, tuple):
                holds &= values == wanted
                continue
            low = int(wanted[0] or 0)
            if values.dtype.kind in "iu" and wanted == (low, high := low + 1):
                raise self.error(
                    f"`where: {{{name}: [{low}, {high}]}}` is a range without its upper end, and "
                    f"not a list: write {low} for that alone, or [{low}, {high + 1}] for both"
                )
            # In float64, as correctionlib compares them with its edges.
            for end, compare in zip(wanted, (np.greater_equal, np.less), strict=True):
                if end is not None:
                    holds &= compare(values, np.float64(end))
        return holds

    def replaced(self, name: str, values: np.ndarray) -> Self:
        other = copy(self)
        other._known = {name: values}
        return other

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.branches.origin.path}: {problem}")

    def _has(self, name: str) -> bool:
        return name in self.branches.names

    def _read(self, name: str) -> np.ndarray:
        if entry := ListEntry.parse(name):
            values = entry.values(self.branches)
        else:
            values = to_host(self.branches.flat(name))
        if not np.isfinite(values).all():
            raise self.error(f"{name} is not finite in some events, so their weights cannot be")
        return values


class ObjectValues(EventValues):
    """Variables with one value for each object. Each object also has those of its event."""

    def __init__(self, events: EventValues, name: str, objects: Any) -> None:
        super().__init__(events.branches)
        self._events, self.name = events, name
        layout = ak.to_layout(objects)
        if layout.length != len(events) or layout.purelist_depth > 2 or not layout.fields:
            raise self.error(
                f"{name} should hold the objects of these {len(events):,} events, but is "
                f"{ak.type(objects)!s:.60}: select the same events in both"
            )
        self._is_single = layout.purelist_depth == 1
        if self._is_single:
            layout = ak.contents.RegularArray(layout, 1)
        self.has_gaps = False
        if layout.is_option:
            self.has_gaps = len(layout.project()) < len(layout)
            layout = ak.fill_none(layout, [], axis=0, highlevel=False)
        self._offsets, self._items = packed_lists(layout, name)
        if self._items.is_option:
            present = self._items.mask_as_bool(valid_when=True)
            self.has_gaps |= not present.all()
            before = array_module(present).zeros(len(present) + 1, np.int64)
            before[1:] = present.cumsum()
            self._offsets, self._items = before[self._offsets], self._items.project()
        self._fields = self._items.fields

    def __len__(self) -> int:
        return self._items.length

    @cached_property
    def owners(self) -> np.ndarray:
        return row_of_each(to_host(self._offsets))

    def has_field(self, name: str) -> bool:
        return name in self._fields

    def scaled(self, factors: np.ndarray, **replaced: np.ndarray) -> Any:
        """The layout of these objects with their momenta multiplied, and other fields replaced."""
        if not self.has_field("pt"):
            raise self.error(f"{self.name} has no field pt to scale")
        changes = {}
        has_fixed_mass = self.name.capitalize() in _OF_FIXED_MASS
        for name in filter(self.has_field, _MOMENTUM + _MASS * (not has_fixed_mass)):
            stored = self._stored(name)
            dtype = np.result_type(stored.dtype, np.float32)
            changes[name] = stored * beside(stored, np.asarray(factors, dtype))
        changes |= {name: beside(self._offsets, values) for name, values in replaced.items()}
        items = with_fields(self._items, changes)
        return items if self._is_single else lists_of(self._offsets, items)

    def _has(self, name: str) -> bool:
        return self.has_field(name) or super()._has(name)

    def _stored(self, field: str) -> Any:
        return flat_buffer(self._items[field], f"{self.name}.{field}")

    def _read(self, name: str) -> np.ndarray:
        if self.has_field(name):
            return to_host(self._stored(name))
        if self.has_field(field := name.removeprefix(f"{self.name}_")):
            return self(field)
        if not ListEntry.parse(name) and not super()._has(name):
            raise self.error(f"{self.name} has no field {name}, and there is no branch {name}")
        return self._events(name)[self.owners]
