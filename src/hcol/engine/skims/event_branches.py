"""From the events that a user's function returns back to branches, in NanoAOD's layout.

coffea's schema undoes this: `events.Muon.pt` is the branch `Muon_pt`, counted by `nMuon`.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import translate
from typing import Any

import awkward as ak
import numpy as np

from hcol.errors import InputError

#: Kept whatever is chosen: coffea's schema needs the first three, and normalising the last.
_ALWAYS = ("run", "luminosityBlock", "event", "genWeight")
#: Kept with any other member of a collection, since coffea's classes refuse to go without them.
_MOMENTUM = ("pt", "eta", "phi", "mass", "charge", "rawPt")
#: While the function runs, this field holds each event's or object's position in the input.
_POSITION = "hcolPosition"
Fields = tuple[str, ...]


class EventBranches:
    """The branches to write for one chunk. Make it before the function sees the events.

    A branch such as `Muon_jetIdx` holds positions in another collection. If the function drops or
    sorts that collection's objects, the positions are rewritten to follow them.
    """

    def __init__(
        self, events: ak.Array, stored: Collection[str], schema: Any, wanted: Sequence[str] | None
    ) -> None:
        self._wanted, self._stored = wanted, set(stored)
        patterns = ("*",) if wanted is None else (*wanted, *_ALWAYS)
        self._matches = re.compile("|".join(map(translate, patterns))).match
        self._links = getattr(schema, "all_cross_references", {})
        self._counted_links = getattr(schema, "nested_index_items", {}).values()
        self._renamed = getattr(schema, "rename_items", {})
        self._given = {name for name, *_ in _names(events.layout, self._stored)}
        # What NanoAOD's schema adds, such as `Muon_jetIdxG`, it will add again.
        self._derived = self._given - {*stored, *self._renamed} if self._links else set()
        watched = {target for name, target in self._links.items() if self._is_kept(name)}
        watched |= {name.partition("_")[0] for name, _ in self._counted_links}
        for name in sorted(watched):
            if name in events.fields and any(map(self._is_kept, self._members(name))):
                sizes = ak.num(events[name])
                # With the size of its list, so that a dropped last object shows too.
                events[name, _POSITION] = ak.local_index(events[name], 1) + (sizes << 32)
        events[_POSITION] = np.arange(len(events))

    def of(self, events: ak.Array) -> dict[str, ak.Array]:
        """The branches of what the function returned, without their counters."""
        # coffea's order of collections differs from one process to the next.
        found = sorted(_names(events.layout, self._stored), key=lambda each: each[1][0])
        names = {name: path for name, path, _ in found}
        offered = {self._renamed.get(name, name) for name in names} | {*events.fields}
        offered |= {f"n{name}" for name in events.fields}
        for pattern in self._wanted or ():
            if pattern not in offered and not set(pattern) & set("*?["):
                raise InputError(
                    f"`branches` names {pattern}, which these events lack: correct it, or write "
                    f"{pattern}* if only some files have it"
                )
        origins = {name: origin for name, _, origin in found}
        chosen = {name for name in names if self._is_written(name, origins[name])}
        tops = {names[name][0] for name in chosen}
        branches, collections = {}, {top: events[top] for top in tops}
        for name, (top, *members) in names.items():
            is_needed = top in tops and len(members) == 1 and members[0] in _MOMENTUM
            if name in chosen or (is_needed and origins[name] not in self._derived):
                values = collections[top][tuple(members)] if members else collections[top]
                values = _without_none(name, values)
                if (target := self._links.get(origins[name])) in tops:
                    values = self._following(name, values, collections[target])
                branches[self._renamed.get(name, name)] = values
        for name, target in self._counted_links:
            owner = name.partition("_")[0]
            if name in branches and target in tops and not _is_whole(collections[owner]):
                raise InputError(
                    f"{name} says which {target} belong to each {owner}, and would be wrong now "
                    f"that {owner} has changed: return the changed objects under another name"
                )
        return branches

    def _members(self, collection: str) -> list[str]:
        return [name for name in self._given if name.startswith(f"{collection}_")]

    def _is_kept(self, name: str) -> bool:
        """Whether the user has chosen this branch of the input, or its whole collection."""
        spellings = self._renamed.get(name, name), name.partition("_")[0]
        return name in self._given and any(map(self._matches, spellings))

    def _is_written(self, name: str, origin: str) -> bool:
        if origin in self._derived or name.endswith(_POSITION):
            return False
        return name not in self._given or self._is_kept(name)

    def _following(self, name: str, positions: ak.Array, targets: ak.Array) -> ak.Array:
        """`positions` in the input's collection, as positions in `targets`; -1 for one dropped."""
        if _POSITION not in targets.fields:
            raise InputError(
                f"{name} points into a collection that was built anew, and would point wrongly: "
                "return the new one under another name, or leave that branch out of `branches`"
            )
        if _is_whole(targets):
            return positions
        old, new = _keys(targets[_POSITION] & 0xFFFFFFFF), _flat(ak.local_index(targets, 1))
        order, sought = np.argsort(old, kind="stable"), _keys(positions)
        old, new = np.append(old[order], -1), np.append(new[order], -1)
        at = old[:-1].searchsorted(sought)
        found = np.where((old[at] == sought) & (_flat(positions) >= 0), new[at], -1)
        found = found.astype(_flat(positions).dtype)
        return ak.unflatten(found, ak.num(positions)) if positions.ndim > 1 else ak.Array(found)


def entries_of(events: ak.Array) -> np.ndarray | None:
    """Which of the chunk's events these are; None for columns that were put together anew."""
    return ak.to_numpy(events[_POSITION]) if _POSITION in events.fields else None


def as_events(returned: Any) -> ak.Array:
    try:
        events = ak.Array(returned) if isinstance(returned, Mapping) else returned
    except (TypeError, ValueError) as error:
        raise InputError(f"the columns to skim do not make events: {error}") from error
    if not isinstance(events, ak.Array) or events.layout.purelist_depth != 1 or not events.fields:
        raise InputError(
            "to be skimmed, a function or processor must return events, such as "
            f"`events[selected]`, or a dict of columns; this one gave {type(returned).__name__}"
        )
    # `events.mask[...]` leaves None in the place of each event that it drops.
    return ak.drop_none(events, axis=0) if events.layout.is_option else events


def _record(layout: Any) -> Any:
    """The record within lists and options; None if there is none."""
    while layout.is_list or layout.is_option or layout.is_indexed:
        layout = layout.content
    return layout if layout.is_record else None


def _names(
    layout: Any, stored: Collection[str], path: Fields = (), origin: Fields = ()
) -> Iterator[tuple[str, Fields, str]]:
    """Each branch's name, the fields that lead to it, and its name in the input.

    `GoodJet_pt`, in a selection of jets, was `Jet_pt` there.
    """
    if (record := _record(layout)) is None:
        yield "_".join(path), path, "_".join(origin)
        return
    if collection := record.parameter("collection_name"):
        origin = (collection,)
    for field in record.fields:
        # Fields are made on demand, and there are too many to look into each.
        if path and (name := "_".join((*path, field))) in stored:
            yield name, (*path, field), "_".join((*origin, field))
        else:
            yield from _names(record.content(field), stored, (*path, field), (*origin, field))


def _is_whole(objects: ak.Array) -> bool:
    """Whether a collection still has all the objects of the input, in their order."""
    if _POSITION not in objects.fields:
        return False
    sizes = ak.num(objects)
    return bool(ak.all(objects[_POSITION] == ak.local_index(objects, 1) + (sizes << 32), axis=None))


def _flat(values: ak.Array) -> np.ndarray:
    return ak.to_numpy(ak.flatten(values, axis=None))


def _keys(positions: ak.Array) -> np.ndarray:
    """One number for each event and position."""
    events = ak.broadcast_arrays(np.arange(len(positions)), positions)[0]
    return _flat(events) << 32 | _flat(positions).astype(np.int64) & 0xFFFFFFFF


def _without_none(name: str, values: ak.Array) -> ak.Array:
    """A branch has no place for None: a list is empty, and a floating-point number is NaN."""
    layout = ak.to_packed(ak.materialize(values), highlevel=False)
    values = ak.Array(layout)
    if "?" not in (kind := str(ak.without_parameters(values).type)) and "option[" not in kind:
        return values
    values = ak.fill_none(values, [], axis=0) if values.ndim > 1 else values
    if "float" in kind:
        return ak.fill_none(values, np.array(np.nan, kind[kind.index("float") :][:7])[()], axis=-1)
    if ak.any(ak.is_none(values, axis=-1), axis=None):
        raise InputError(f"{name} has missing values, for which it has no place: use ak.fill_none")
    return ak.drop_none(values)


def counted(branches: Mapping[str, ak.Array]) -> dict[str, np.ndarray]:
    """The counter of each collection and list among these branches, such as `nMuon`."""
    counters: dict[str, np.ndarray] = {}
    for name, values in branches.items():
        if values.ndim > 1:
            sizes, counter = ak.to_numpy(ak.num(values)).astype(np.int32), counter_of(name)
            if not np.array_equal(counters.setdefault(counter, sizes), sizes):
                raise InputError(
                    f"the lists of {name} are not as long as the others that {counter} counts: "
                    "give it a name that does not start as theirs do"
                )
    return counters


def counter_of(name: str) -> str:
    return f"n{name.partition('_')[0]}"
