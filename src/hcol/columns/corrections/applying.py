"""Applying a study's luminosity mask, triggers, scale factors and systematic variations.

`settings` declares them, and a processor calls `Corrections` on each chunk. Scale factors and the
sizes of shifts are looked up in correctionlib files.
"""

import gzip
import hashlib
import io
import zlib
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import accumulate
from operator import mul
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.buffers import beside, to_host
from hcol.columns.corrections.lumi_mask import LumiMask
from hcol.columns.corrections.settings import DIRECTIONS, CorrectionSettings, Inputs, Lookup
from hcol.columns.corrections.weight_vectors import ListEntry
from hcol.columns.layouts.event_model import EventColumns, JetColumns, Layout, MuonColumns
from hcol.errors import InputError
from hcol.files import MAX_JSON_BYTES


class BoundLookup:
    """A `Lookup` with its file's bytes, so that a worker need not be able to reach the file."""

    def __init__(self, lookup: Lookup, stored: bytes, variations: Iterable[Inputs] = ()) -> None:
        self._lookup, self._stored = lookup, stored
        self._label = f"{lookup.file}: {lookup.correction}"
        types = {variable.name: variable.type for variable in self._correction().inputs}
        #: The branches and object variables that its inputs name.
        self.variables: list[str] = []
        for inputs in (lookup.inputs, *(lookup.inputs | changes for changes in variations)):
            if inputs.keys() != types.keys():
                raise InputError(
                    f"{self._label} takes the inputs {', '.join(types)}, but the settings give "
                    f"{', '.join(inputs) or 'none'}"
                )
            self.variables += [
                value
                for name, value in inputs.items()
                if isinstance(value, str) and types[name] != "string"
            ]

    def evaluate(self, read: Callable[[str], np.ndarray], changes: Inputs | None = None) -> Any:
        """The correction at the values that `read` gives for each of `variables`."""
        correction, inputs = self._correction(), self._lookup.inputs | (changes or {})
        arguments: list[Any] = []
        for variable in correction.inputs:
            value = inputs[variable.name]
            if variable.type == "string":
                arguments.append(str(value))
            elif isinstance(value, str):
                arguments.append(read(value).astype(float if variable.type == "real" else int))
            else:
                arguments.append(float(value) if variable.type == "real" else value)
        if any(np.size(argument) == 0 for argument in arguments):
            return np.empty(0)
        try:
            values = correction.evaluate(*arguments)
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(f"{self._label} does not cover these events: {error}") from None
        if not np.isfinite(values).all():
            raise InputError(f"{self._label} is not finite for some of these events")
        return values

    def _correction(self) -> Any:
        path, name = self._lookup.file, self._lookup.correction
        try:
            corrections = _parse(self._stored, path.suffix == ".gz")
        except (RuntimeError, ValueError, OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is not a correctionlib file: {error}") from None
        if name not in corrections:
            raise InputError(f"{path} has no correction {name!r}, only {', '.join(corrections)}")
        return corrections[name]


@lru_cache(maxsize=32)
def _parse(stored: bytes, compressed: bool) -> dict[str, Any]:
    from correctionlib import CorrectionSet

    stream = gzip.GzipFile(fileobj=io.BytesIO(stored)) if compressed else io.BytesIO(stored)
    content = stream.read(MAX_JSON_BYTES + 1)
    if len(content) > MAX_JSON_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_JSON_BYTES >> 20} MiB")
    corrections = CorrectionSet.from_string(content.decode("utf-8-sig"))
    return {**corrections, **corrections.compound}


_Objects = MuonColumns | JetColumns
_OBJECT_VARIABLES = ("pt", "eta", "abs_eta", "phi")


class Chosen(NamedTuple):
    """The muons or jets that a selection kept, over which a scale factor is multiplied.

    Attributes:
        objects: All the chunk's muons, or all its jets.
        positions: The positions, in the buffers of `objects`, of those that were kept.
        owners: For each of them, the number of its event among the selected events.
    """

    objects: _Objects
    positions: np.ndarray
    owners: np.ndarray


class Corrections:
    """`CorrectionSettings` made ready for a processor to apply to each chunk.

    Args:
        settings: What to apply. Its files are read once, here, so workers need not reach them.

    >>> corrections = Corrections(CorrectionSettings(triggers="HLT_IsoMu24"))
    >>> corrections.settings.triggers, corrections.reweights
    (('HLT_IsoMu24',), False)
    """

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

    def shifted(
        self, branches: Branches, events: EventColumns
    ) -> Iterator[tuple[str, EventColumns]]:
        """`<name>_up` and `<name>_down` for each shift, with the events as they then are."""
        for name, shift in self.settings.shifts.items():
            collection = f"{shift.objects}s"
            objects = getattr(events, collection)
            size = beside(objects.pt, self._shift_size(name, branches, objects))
            scaled = {"pt", "mass"}.intersection(objects._fields)
            for direction, scale in zip(DIRECTIONS, (1 + size, 1 - size), strict=True):
                moved = objects._replace(**{key: getattr(objects, key) * scale for key in scaled})
                yield f"{name}_{direction}", events._replace(**{collection: moved})

    def _shift_size(self, name: str, branches: Branches, objects: _Objects) -> np.ndarray:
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
    branches: Branches, objects: _Objects, positions: np.ndarray | slice, name: str
) -> np.ndarray:
    if name in _OBJECT_VARIABLES:
        values = to_host(getattr(objects, name.removeprefix("abs_")))[positions]
        return abs(values) if name == "abs_eta" else values
    offsets, values = map(to_host, branches.jagged(name))
    if not np.array_equal(offsets, to_host(objects.offsets)):
        raise InputError(
            f"{branches.origin.path}: {name} is not a branch of the "
            f"{'jets' if isinstance(objects, JetColumns) else 'muons'} that it should correct"
        )
    return values[positions]
