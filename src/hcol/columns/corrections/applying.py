"""Applying a luminosity mask, filters, triggers, corrections and systematic variations to events.

`settings` declares them, and a processor calls `Corrections` on each chunk.
"""

import hashlib
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from operator import mul
from typing import Any

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches
from hcol.columns.corrections.factors import LookedUp, Stated, of_vector
from hcol.columns.corrections.inputs import EventValues, ObjectValues
from hcol.columns.corrections.lookups import BoundLookup, read_file
from hcol.columns.corrections.lumi_mask import LumiMask
from hcol.columns.corrections.settings import DIRECTIONS, CorrectionSettings
from hcol.columns.corrections.weight_vectors import ListEntry, fixed_length
from hcol.columns.fields import lists_of, records_of, with_fields
from hcol.columns.layouts.readers import Layout
from hcol.columns.nanoevents import branches_of
from hcol.columns.weights import event_weights, weight_names
from hcol.errors import InputError

_SECTION = ("run", "luminosityBlock")
_RAW = "rawFactor"


class Corrections:
    """Applies an analysis's filters, corrections and systematic variations to coffea's events.

    Events are data if their dataset's metadata has a true `is_data` or, where it does not say, if
    they have no generator weight. docs/corrections.md describes the settings.

    Args:
        settings: What to apply, as a dict or a `CorrectionSettings`. Its files are read once,
            here, so workers need not reach them.

    >>> corrections = Corrections({"shifts": {"scale": {"objects": "Jet", "size": 0.5}}})
    >>> events = ak.Array([{"genWeight": 2.0, "Jet": [{"pt": 40.0}]}])
    >>> {name: each.Jet.pt[0, 0].item() for name, each in corrections.variations(events)}
    {'nominal': 40.0, 'scale_up': 60.0, 'scale_down': 20.0}
    >>> corrections.weights(events)
    {'nominal': array([2.])}
    """

    def __init__(self, settings: CorrectionSettings | Mapping[str, Any] | None = None) -> None:
        self.settings = settings = CorrectionSettings.checked(settings or {}, "Corrections")
        stored = {path: read_file(path) for path in settings.files}
        #: One for each file, which changes with its contents.
        self.digests = [hashlib.sha256(stored[path]).hexdigest() for path in settings.files]
        mask = settings.lumi_mask
        self.lumi_mask = LumiMask(mask, stored[mask]) if mask else None
        self._factors: list[Any] = [
            *(LookedUp(*each, stored) for each in settings.scale_factors.items()),
            *(Stated(*each) for each in settings.weight_variations.items()),
            *(factor for each in settings.weight_vectors.items() for factor in of_vector(*each)),
        ]
        self._momenta, self._shifts = (
            {
                name: BoundLookup(each.lookup, stored[each.lookup.file])
                for name, each in block.items()
                if each.lookup
            }
            for block in (settings.momenta, settings.shifts)
        )

    @property
    def reweights(self) -> bool:
        """Whether anything multiplies the weights of simulated events."""
        return bool(self._factors)

    @property
    def weighted_collections(self) -> list[str]:
        """The collections whose selected objects `weights` needs."""
        return list(dict.fromkeys(filter(None, (each.collection for each in self._factors))))

    def passing(self, events: ak.Array) -> np.ndarray:
        """Which events pass the luminosity mask, the event filters and the triggers."""
        return np.all([np.ones(len(events), bool), *self.filters(events).values()], axis=0)

    def filters(self, events: ak.Array) -> dict[str, np.ndarray]:
        """Which events pass each of `lumi_mask`, `event_filters` and `trigger`, if declared."""
        settings, passing = self.settings, {}
        if not (self.lumi_mask or settings.event_filters or settings.triggers):
            return {}
        read = _values_of(events)
        if self.lumi_mask and _is_data(read):
            runs, sections = map(read, _SECTION)
            self.lumi_mask.check_period(runs, read.branches.origin.path)
            passing["lumi_mask"] = self.lumi_mask.contains(runs, sections)
        elif self.lumi_mask:
            passing["lumi_mask"] = np.ones(len(events), bool)
        if settings.event_filters:
            passing["event_filters"] = np.all(list(map(read, settings.event_filters)), axis=0)
        if settings.triggers:
            passing["trigger"] = np.any(list(map(read, settings.triggers)), axis=0)
        return passing

    def variations(self, events: ak.Array) -> Iterator[tuple[str, ak.Array]]:
        """`nominal` with the corrected momenta, then `NAME_up` and `NAME_down` for each shift.

        Each comes with the events as they then are. Objects keep their order, so a collection may
        no longer be sorted by pT. Data have no shifts, and the missing momentum is left as it is.
        Each array is the caller's own: replacing its fields changes no other.
        """
        if not (self.settings.momenta or self.settings.shifts):
            yield "nominal", _copy(events)
            return
        read, events = _values_of(events), _copy(events)
        for name in self._momenta_for(_is_data(read)):
            events = self._corrected(name, events, read)
        yield "nominal", _copy(events)
        collections: dict[str, ObjectValues] = {}
        for name, shift in () if _is_data(read) else self.settings.shifts.items():
            if shift.objects not in collections:
                collections[shift.objects] = _collection(events, read, shift.objects)
            objects = collections[shift.objects]
            size = self._size(name, objects)
            for side, scale in zip(DIRECTIONS, (1 + size, 1 - size), strict=True):
                yield f"{name}_{side}", _with(events, {objects.name: objects.scaled(scale)})

    def weights(
        self, events: ak.Array, *, vary: bool = True, start: Any = None, **objects: ak.Array
    ) -> dict[str, np.ndarray]:
        """Each event's whole weight under `nominal`, and under `NAME_up` and `NAME_down`.

        Args:
            events: The selected events.
            vary: False leaves out the variations, as is usual for the events of a shift.
            start: The weights before any factor. By default the generator's, or 1 for data.
            **objects: For each collection that a scale factor is `per`, the objects that the
                selection uses in these events, as in `Jet=good_jets`.
        """
        read = _values_of(events)
        is_data = _is_data(read)
        if start is None and is_data:
            start = np.ones(len(events))
        elif start is None:
            found, start = event_weights(read.branches)
            if found is None and weight_names(read.branches):
                raise read.error(
                    "the generator weights are not plain numbers: pass them as `start`"
                )
        start = np.array(start, float)
        if start.shape != (len(events),) or not np.isfinite(start).all():
            raise read.error("each event needs one generator weight, and a finite one")
        if is_data:
            return {"nominal": start}
        sources: dict[str | None, EventValues] = {None: read}
        for name in self.weighted_collections:
            if name not in objects:
                raise InputError(
                    f"a scale factor is per {name}: pass the objects that your selection uses, as "
                    f"in `weights(events, {name}=selected)`"
                )
            sources[name] = ObjectValues(read, name, objects[name])
        factors = [each(sources[each.collection]) for each in self._factors]
        # The products before and after each factor. Dividing it out, as coffea's Weights does,
        # would fail where it is 0.
        nominal = [each.nominal for each in factors]
        before = list(accumulate(nominal, mul, initial=start))
        result = {"nominal": before[-1]}
        if vary:
            after = list(accumulate(reversed(nominal), mul, initial=1.0))[::-1]
            for position, factor in enumerate(factors):
                others = before[position] * after[position + 1]
                result |= {name: others * varied for name, varied in factor.varied}
        return result

    def columns(self, layout: Layout) -> list[str]:
        """For a `ColumnProcessor`, the branches needed from a file of this layout."""
        return [branch for _, _, branch in self._sources(layout)]

    def conventions(self, first_events: Branches, layout: Layout) -> dict[str, str]:
        """What this file means by each entry of a weight vector that is named by its position."""
        entries = filter(None, (ListEntry.parse(name) for _, name, _ in self._sources(layout)))
        return dict(ChainMap(*(entry.conventions(first_events) for entry in entries)))

    def events(self, branches: Branches, layout: Layout) -> ak.Array:
        """For a `ColumnProcessor`, `layout.events` with all that the corrections read added."""
        events, added = layout.events(branches), dict[str, Any]()
        fields: dict[str, dict[str, Any]] = defaultdict(dict)
        for collection, name, branch in self._sources(layout):
            if ListEntry.parse(name):
                offsets, values = branches.jagged(branch)
                notes = {"__doc__": branches.title(branch)}
                notes |= {"first_length": fixed_length(branches, branch)}  # type: ignore[dict-item]
                added[branch] = lists_of(offsets, ak.contents.NumpyArray(values, parameters=notes))
            elif collection is None or branches.array(branch).ndim == 1:
                added[branch] = branches.flat(branch)
            else:
                offsets, fields[collection][name] = branches.jagged(branch)
                own = branches.jagged(layout.branch_of(collection, "pt")).offsets
                if offsets is not own and not (offsets == own).all():
                    raise layout.error(f"{branch} is not a branch of the collection {collection}")
        for name, more in fields.items():
            known = events.layout[name].content if name in layout.momenta else None
            offsets = branches.jagged(layout.branch_of(name, "pt")).offsets
            added[name] = lists_of(
                offsets, records_of(more) if known is None else with_fields(known, more)
            )
        return _with(events, added) if added else events

    def _sources(self, layout: Layout) -> Iterator[tuple[str | None, str, str]]:
        """Each variable's collection, its name and its branch, if `layout.events` lacks it."""
        for collection, given in dict.fromkeys(self._variables(layout)):
            name = given if given in layout.available else given.removeprefix("abs_")
            if entry := ListEntry.parse(name):
                yield collection, name, entry.branch
            elif collection is None:
                yield None, name, name
            elif name not in layout.momenta.get(collection, ()):
                own = layout.branch_of(collection, name)
                yield collection, name, own if own in layout.available or name == "pt" else name

    def _variables(self, layout: Layout) -> Iterator[tuple[str | None, str]]:
        settings = self.settings
        masked = _SECTION if self.lumi_mask and layout.is_data else ()
        uses: list[Any] = [(None, [*masked, *settings.event_filters, *settings.triggers])]
        for name in self._momenta_for(layout.is_data):
            of = settings.momenta[name]
            raw = [_RAW] * (of.from_raw or layout.branch_of(of.objects, _RAW) in layout.available)
            uses.append((of.objects, [*self._momenta[name].variables, *of.where, *raw]))
        if not layout.is_data:
            uses += [(each.collection, each.variables) for each in self._factors]
            uses += [(each.objects, each.where) for each in settings.shifts.values()]
            uses += [(settings.shifts[n].objects, of.variables) for n, of in self._shifts.items()]
        for collection, names in uses:
            yield from ((collection, name) for name in [*names, *["pt"] * bool(collection)])

    def _momenta_for(self, is_data: bool) -> list[str]:
        wanted = ("both", "data" if is_data else "simulation")
        return [name for name, each in self.settings.momenta.items() if each.acts_on in wanted]

    def _corrected(self, name: str, events: ak.Array, read: EventValues) -> ak.Array:
        settings = self.settings.momenta[name]
        objects = source = _collection(events, read, settings.objects)
        if settings.from_raw is None and objects.has_field(_RAW):
            raise read.error(
                f"{settings.objects} is stored with a correction already: give momenta.{name} "
                "`from_raw: true` to replace that correction, or `from_raw: false` to add to it"
            )
        at, scale = np.flatnonzero(objects.within(settings.where)), np.ones(len(objects))
        if settings.from_raw:
            undone = 1 - objects(_RAW).astype(float)
            scale[at], source = undone[at], objects.replaced("pt", objects("pt") * undone)
        scale[at] *= self._momenta[name].evaluate(source, at)
        if (scale <= 0).any():
            raise read.error(
                f"momenta.{name} gives a factor of {scale.min():.4g}, which leaves no momentum: "
                "use `where` or `clip` to keep objects within the correction's range"
            )
        replaced = {}
        if objects.has_field(_RAW):  # so that it still leads back to the raw momentum
            replaced[_RAW] = (1 - (1 - objects(_RAW)) / scale).astype(objects(_RAW).dtype)
        return _with(events, {objects.name: objects.scaled(scale, **replaced)})

    def _size(self, name: str, objects: ObjectValues) -> Any:
        shift = self.settings.shifts[name]
        if shift.lookup is None:
            size = np.result_type(objects("pt"), np.float32).type(shift.size)
            return size * objects.within(shift.where) if shift.where else size
        at, size = np.flatnonzero(objects.within(shift.where)), np.zeros(len(objects))
        size[at] = self._shifts[name].evaluate(objects, at)
        # Experiments' tables give a source a sign, and 0 where it does not act.
        if (abs(size) >= 1).any():
            raise objects.error(
                f"the shift {name!r} looks up a size of {size[abs(size).argmax()]:.4g}, which "
                f"would leave no momentum in one direction: {shift.lookup.correction} must be a "
                "relative uncertainty, smaller than 1, and not a factor"
            )
        return size


def _values_of(events: ak.Array) -> EventValues:
    read = EventValues(branches_of(events))
    if len(read) != len(events):
        raise read.error("some of these events are None: select with `events[mask]`")
    return read


def _is_data(read: EventValues) -> bool:
    stated, weights = read.branches.origin.metadata.get("is_data"), weight_names(read.branches)
    if stated not in (None, True, False):
        raise read.error(f"is_data must be True or False, and is {stated!r}")
    if stated and "genWeight" in weights:
        raise read.error("the dataset has `is_data: True`, but these events have a genWeight")
    if stated is None and weights == ["weight"] and _SECTION[1] in read.branches.names:
        raise read.error(
            "these events have a `weight` but no genWeight, so they may be data or simulation: "
            "give their dataset the metadata `is_data`, as True or False"
        )
    return not weights if stated is None else bool(stated)


def _collection(events: ak.Array, read: EventValues, name: str) -> ObjectValues:
    if name not in events.fields and name.lower() in events.fields:
        name = name.lower()  # The settings read `jet` and `muon` as NanoAOD's names.
    if name not in events.fields:
        raise read.error(f"there is no collection {name} to correct")
    objects = ObjectValues(read, name, events.layout[name])
    if objects.has_gaps:
        raise read.error(f"some of {name} are None: correct them before you mask or pad them")
    return objects


def _copy(events: ak.Array) -> ak.Array:
    return ak.Array(events.layout, behavior=events.behavior, attrs=events.attrs)


def _with(events: ak.Array, changes: Mapping[str, Any]) -> ak.Array:
    return ak.Array(
        with_fields(events.layout, changes), behavior=events.behavior, attrs=events.attrs
    )
