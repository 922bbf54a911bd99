"""Applying a study's luminosity mask, triggers, scale factors and systematic variations."""

import hashlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import beside, to_host
from hcol.columns.corrections.lookups import BoundLookup
from hcol.columns.corrections.lumi_mask import LumiMask
from hcol.columns.corrections.settings import DIRECTIONS, CorrectionSettings
from hcol.columns.corrections.weight_vectors import ListEntry
from hcol.columns.layouts.event_model import Events, Layout
from hcol.errors import InputError
from hcol.files import MAX_JSON_BYTES

_OBJECT_VARIABLES = ("pt", "eta", "abs_eta", "phi")


class Chosen(NamedTuple):
    """Objects that a selection kept: their collection, and their positions in its buffers."""

    objects: Any
    positions: np.ndarray
    #: Which of the selected events each belongs to.
    owners: np.ndarray


class Corrections:
    """`CorrectionSettings` made ready to apply. Its files are read once, here."""

    def __init__(self, settings: CorrectionSettings) -> None:
        self.settings = settings
        stored = {path: _read(path) for path in settings.files}
        #: One for each file, which changes with its contents.
        self.digests = [hashlib.sha256(stored[path]).hexdigest() for path in settings.files]
        mask = settings.lumi_mask
        self.lumi_mask = LumiMask(mask, stored[mask]) if mask else None
        self._lookups = {
            name: BoundLookup(factor, stored[factor.file], (factor.up, factor.down))
            for name, factor in settings.scale_factors.items()
        } | {
            name: BoundLookup(shift.lookup, stored[shift.lookup.file])
            for name, shift in settings.shifts.items()
            if shift.lookup
        }

    @property
    def reweights(self) -> bool:
        return bool(self.settings.scale_factors or self.settings.weight_variations)

    def columns(self, layout: Layout) -> list[str]:
        """The branches needed from a file of this layout."""
        names = [*self.settings.triggers, *(layout.section_columns if self.lumi_mask else ())]
        variables = [] if layout.is_data else self._variables()
        return names + [
            entry.branch if (entry := ListEntry.parse(name)) else name for name in variables
        ]

    def conventions(self, first_events: Branches, layout: Layout) -> dict[str, str]:
        """What this file means by each entry of a weight vector that is named by its position."""
        entries = [] if layout.is_data else filter(None, map(ListEntry.parse, self._variables()))
        return dict(ChainMap(*(entry.conventions(first_events) for entry in entries)))

    def _variables(self) -> list[str]:
        """The branches, and entries of branches, that act on simulation."""
        names = []
        for name, lookup in self._lookups.items():
            factor = self.settings.scale_factors.get(name)
            built_in = () if factor and factor.per == "event" else _OBJECT_VARIABLES
            names += [variable for variable in lookup.variables if variable not in built_in]
        for variation in self.settings.weight_variations.values():
            factors = (variation.nominal, variation.up, variation.down)
            names += [factor for factor in factors if isinstance(factor, str)]
        return names

    def filters(self, branches: Branches, layout: Layout) -> dict[str, np.ndarray]:
        """Which events pass `lumi_mask` and which `trigger`, as far as these are declared."""
        passing = {}
        if self.lumi_mask and layout.is_data:
            runs, sections = (to_host(branches.flat(name)) for name in layout.section_columns)
            self.lumi_mask.check_period(runs, branches.origin.path)
            passing["lumi_mask"] = self.lumi_mask.contains(runs, sections)
        elif self.lumi_mask:
            passing["lumi_mask"] = np.ones(len(branches), bool)
        if self.settings.triggers:
            fired = [to_host(branches.flat(name)) for name in self.settings.triggers]
            passing["trigger"] = np.any(fired, axis=0)
        return passing

    def shifted(self, branches: Branches, events: Events) -> Iterator[tuple[str, Events]]:
        """`<name>_up` and `<name>_down` for each shift, with the events as they then are."""
        for name, shift in self.settings.shifts.items():
            collection = f"{shift.objects}s"
            objects = getattr(events, collection)
            size = beside(objects.pt, self._shift_size(name, branches, objects))
            scaled = {"pt", "mass"}.intersection(objects._fields)
            for direction, scale in zip(DIRECTIONS, (1 + size, 1 - size), strict=True):
                moved = objects._replace(**{key: getattr(objects, key) * scale for key in scaled})
                yield f"{name}_{direction}", events._replace(**{collection: moved})

    def _shift_size(self, name: str, branches: Branches, objects: Any) -> np.ndarray:
        shift = self.settings.shifts[name]
        if shift.lookup is None:
            return np.asarray(shift.size, objects.pt.dtype)
        read = partial(_per_object, branches, objects, slice(None))
        size = np.asarray(self._lookups[name].evaluate(read), objects.pt.dtype)
        # Experiments' tables give a source a sign, and 0 where it does not act.
        if (abs(size) >= 1).any():
            raise InputError(
                f"{branches.origin.path}: the shift {name!r} looks up a size of "
                f"{size.flat[abs(size).argmax()]:.4g}, which would leave no momentum in one "
                f"direction: {shift.lookup.correction} must be a relative uncertainty, smaller "
                "than 1, and not a factor"
            )
        return size

    def factors(
        self, branches: Branches, rows: np.ndarray, chosen: Callable[[str], Chosen], *, vary: bool
    ) -> dict[str, Any]:
        """What multiplies the weights of the simulated events at `rows`.

        That is `nominal`, and if `vary`, `<name>_up` and `<name>_down` for each weight variation.
        `chosen("muon")` and `chosen("jet")` give the selected objects of those events.
        """
        factor = partial(self._factor, branches, rows, cache(chosen))
        names = [*self.settings.scale_factors, *self.settings.weight_variations]
        nominal = [factor(name, "nominal") for name in names]
        # The products before and after each factor. Dividing it out, as coffea's Weights does,
        # would fail where it is 0.
        before = list(accumulate(nominal, mul, initial=1.0))
        result = {"nominal": before[-1]}
        if vary:
            after = list(accumulate(reversed(nominal), mul, initial=1.0))[::-1]
            for name in self.settings.weight_variation_names:
                position = names.index(name)
                others = before[position] * after[position + 1]
                for direction in DIRECTIONS:
                    result[f"{name}_{direction}"] = others * factor(name, direction)
        return result

    def _factor(
        self,
        branches: Branches,
        rows: np.ndarray,
        chosen: Callable[[str], Chosen],
        name: str,
        direction: str,
    ) -> Any:
        if name in self.settings.weight_variations:
            source = getattr(self.settings.weight_variations[name], direction)
            return _per_event(branches, rows, source) if isinstance(source, str) else source
        settings = self.settings.scale_factors[name]
        changes = None if direction == "nominal" else getattr(settings, direction)
        if settings.per == "event":
            return self._lookups[name].evaluate(partial(_per_event, branches, rows), changes)
        objects, positions, owners = chosen(settings.per)
        read = partial(_per_object, branches, objects, positions)
        values = self._lookups[name].evaluate(read, changes)
        product = np.ones(len(rows))
        np.multiply.at(product, owners, values)
        return product


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}, named under corrections, cannot be read: {error.strerror}"
        ) from None


def _per_event(branches: Branches, rows: np.ndarray, name: str) -> np.ndarray:
    """A branch, or one entry of a branch of lists, for the events at `rows`."""
    path = branches.origin.path
    entry = ListEntry.parse(name)
    values = entry.values(branches, rows) if entry else to_host(branches.flat(name))[rows]
    values = values.astype(float)
    if not np.isfinite(values).all():
        raise InputError(f"{path}: {name} is not finite in some events, so their weights cannot be")
    return values


def _per_object(
    branches: Branches, objects: Any, positions: np.ndarray | slice, name: str
) -> np.ndarray:
    if name in _OBJECT_VARIABLES:
        values = to_host(getattr(objects, name.removeprefix("abs_")))[positions]
        return abs(values) if name == "abs_eta" else values
    offsets, values = map(to_host, branches.jagged(name))
    if not np.array_equal(offsets, to_host(objects.offsets)):
        raise InputError(
            f"{branches.origin.path}: {name} is not a branch of the "
            f"{type(objects).__name__.lower()} that it should correct"
        )
    return values[positions]
