"""Events that are already awkward records, such as coffea's, seen as a file's branches."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import awkward as ak
import numpy as np
from awkward.contents import Content

from hcol.columns.branches import Branches, ByPath, Jagged, Origin, choices_for
from hcol.columns.buffers import flat_buffer, jagged_buffers, packed_lists
from hcol.errors import InputError
from hcol.kernels.device import Buffer, on_gpu

# coffea's Delphes schema repeats these members under the names that its vectors use.
_DELPHES_ALIASES = {"PT": "pt", "ET": "pt", "Eta": "eta", "Phi": "phi", "Mass": "mass"}


def branches_of(events: ak.Array) -> Branches:
    """See awkward events as a file's branches, on the CPU or a GPU.

    `events.Muon.pt` is the branch `Muon_pt`, and Delphes's `events.Muon.PT` is `Muon.PT`. Each is
    read on first use, as it now stands: after any slice, mask or replaced field.

    Args:
        events: One record for each event: NanoEvents of any schema, or plain records.

    Returns:
        The events as a `ColumnProcessor` takes them.

    >>> events = ak.Array([{"Muon": [{"pt": 30.0}, {"pt": 25.0}]}, {"Muon": [{"pt": 7.0}]}])
    >>> branches_of(events[::-1]).jagged("Muon_pt")
    Jagged(offsets=array([0, 1, 3]), values=array([ 7., 30., 25.]))
    """
    if not isinstance(events, ak.Array) or events.layout.purelist_depth != 1 or not events.fields:
        raise InputError(
            "events must be an awkward array with one record for each event, such as coffea's "
            f"NanoEvents in virtual or eager mode, not this {type(events).__name__}"
        )
    return _RecordBranches(events.layout)


class _RecordBranches(Branches):
    def __init__(self, layout: Content) -> None:
        metadata = layout.purelist_parameter("metadata") or {}
        path = metadata.get("filename", "the events given")
        dataset = metadata.get("dataset", "events")
        self.origin = Origin(dataset, path, metadata.get("fileuuid") or path, metadata)
        self._given = layout
        # `events.mask[...]` leaves None in the place of each event that it drops.
        self._records = layout.project() if layout.is_option else layout
        self._paths = _branch_paths(layout)
        self._collections: dict[str, tuple[Buffer, Content]] = {}
        self._lists: dict[str, Jagged] = {}

    @property
    def names(self) -> Collection[str]:
        return self._paths.keys()

    def __len__(self) -> int:
        return len(self._records)

    def entries(self) -> Buffer:
        given, metadata = self._given, self.origin.metadata
        if given.is_option or given.is_indexed:
            stored = len(given.content)
            numbers = ak.contents.NumpyArray(given.backend.nplike.arange(stored, dtype=np.int64))
            positions = given.copy(content=numbers, parameters=None).project().data
        else:
            stored = len(given)
            positions = given.backend.nplike.arange(stored, dtype=np.int64)
        start = metadata.get("entrystart", 0)
        if metadata.get("entrystop", start + stored) != start + stored:
            raise InputError(
                f"{self.origin.path}: these events have no numbers of their own, and have lost "
                "their entry numbers: select them with a mask, after replacing any fields"
            )
        return start + positions

    def flat(self, name: str) -> Buffer:
        return flat_buffer(self.array(name).layout, self._label(name))

    def jagged(self, name: str) -> Jagged:
        if name not in self._lists:
            self._lists[name] = self._read_lists(name)
        return self._lists[name]

    def array(self, name: str) -> ak.Array:
        layout = self._records
        for field in self._path(name):
            layout = layout[field]
        return ak.Array(layout)

    def title(self, name: str) -> str:
        return self._parameter(name, "__doc__") or ""

    def first_length(self, name: str) -> int:
        noted = self._parameter(name, "first_length")
        return super().first_length(name) if noted is None else noted

    def _parameter(self, name: str, key: str) -> Any:
        layout = self.array(name).layout
        while not layout.is_numpy and not layout.is_record:
            layout = layout.content
        return layout.parameter(key)

    def _read_lists(self, name: str) -> Jagged:
        (top, *members), label = self._path(name), self._label(name)
        if not members:
            return jagged_buffers(self._records[top], label)
        if top not in self._collections:
            collection = self._records[top]
            if collection.purelist_depth == 1:
                return self._read_from_record(collection[members[0]], name)
            # Masked lists are packed once for all the members of a collection.
            self._collections[top] = packed_lists(collection, label)
        offsets, objects = self._collections[top]
        return Jagged(offsets, flat_buffer(self._member(objects, top, members[0]), label))

    def _member(self, objects: Content, top: str, field: str) -> Content:
        """Of a Delphes member and its alias, the one that the user may have replaced."""
        alias = _DELPHES_ALIASES.get(field)
        if alias is None or alias not in _fields_of(objects):
            return objects[field]
        copies = [objects[field], objects[alias]]
        # A buffer that coffea reads on demand is the file's own.
        copies = [copy for copy in copies if not _is_virtual(copy)] or copies[:1]
        if len(copies) == 2 and not ak.array_equal(
            *copies, equal_nan=True, dtype_exact=False, check_parameters=False
        ):
            raise InputError(
                f"{self.origin.path}: {top}.{field} and {top}.{alias} differ: replace them both"
            )
        return copies[0]

    def _read_from_record(self, member: Content, name: str) -> Jagged:
        if "." in name and member.purelist_depth == 1:
            # coffea unwraps the Delphes collections that hold one object for each event.
            member = ak.contents.RegularArray(member, 1)
        return jagged_buffers(member, self._label(name))

    def _path(self, name: str) -> tuple[str, ...]:
        if name not in self._paths:
            choices = choices_for(name, self._paths)
            raise InputError(f"{self.origin.path}: there is no branch {name}{choices}")
        return self._paths[name]

    def _label(self, name: str) -> str:
        return f"{self.origin.path}: {name}"


def _branch_paths(layout: Content) -> Mapping[str, tuple[str, ...]]:
    """The fields that lead to each branch."""
    while not layout.is_record:
        layout = layout.content
    members = (tuple(_fields_of(content)) for content in layout.contents)
    return _paths_of(tuple(layout.fields), tuple(members))


@lru_cache(maxsize=16)
def _paths_of(
    tops: tuple[str, ...], members: tuple[tuple[str, ...], ...]
) -> Mapping[str, tuple[str, ...]]:
    separator = "." if any("PT" in fields for fields in members) else "_"
    paths: dict[str, tuple[str, ...]] = {}
    for top, fields in zip(tops, members, strict=True):
        paths[top] = (top,)
        paths.update({f"{top}{separator}{field}": (top, field) for field in fields})
    # Without a schema, coffea keeps the path of a split branch: `Muon/Muon.PT`.
    return ByPath(paths) if any("/" in top for top in tops) else paths


def _fields_of(layout: Content) -> list[str]:
    # Asking the layout itself would build a form, which is slow for a thousand branches.
    while layout.is_list or layout.is_option or layout.is_indexed:
        layout = layout.content
    return layout.fields if layout.is_record else []


def _is_virtual(layout: Content) -> bool:
    while not layout.is_numpy:
        layout = layout.content
    return not isinstance(layout.data, np.ndarray) and not on_gpu(layout.data)
