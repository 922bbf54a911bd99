"""Real NanoEvents from hcol's reader, for any coffea processor.

No other file uses coffea's private names.
"""

import copy
import json
import weakref
from collections.abc import Hashable, Iterator, Mapping
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import awkward as ak
import coffea
import numpy as np
import uproot
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory
from coffea.nanoevents.factory import _key_formatter, _reads_podio_metadata
from coffea.nanoevents.mapping import ParquetSourceMapping, UprootSourceMapping
from coffea.nanoevents.mapping.base import BaseSourceMapping
from coffea.nanoevents.mapping.uproot import _lazify_form
from coffea.nanoevents.schemas.edm4hep import podio_collection_types
from coffea.nanoevents.util import tuple_to_key

from hcol.columns.io.locations import BranchError
from hcol.columns.io.sources import FileBranches, Source
from hcol.engine.awkward_internals import Blueprint
from hcol.errors import HcolError, InputError

_VERSIONS = [library.__version__ for library in (coffea, uproot, ak)]


class _Layout(NamedTuple):
    """What coffea works out from a file's branches, which is the same for all its chunks."""

    #: All that it was worked out from.
    kind: Hashable
    form: dict[str, Any]
    blueprint: Blueprint
    behavior: Any
    #: What the schema put in the events' metadata.
    metadata: Mapping[str, Any]


class CoffeaEvents:
    """Makes of a chunk the events that coffea's `Runner` would.

    A dataset's files share one layout, for as long as their branches have the same names, types
    and titles. Every field is there, but is made only when the processor touches it.
    """

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._layout: _Layout | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CoffeaEvents, (self._schema,)

    def __call__(self, branches: FileBranches) -> Any:
        source, origin = branches.source, branches.origin
        metadata = {
            "dataset": origin.dataset,
            "filename": origin.path,
            "treename": source.tree or "Events",
            "entrystart": branches.start,
            "entrystop": branches.stop,
            "fileuuid": origin.file_id,
            **origin.metadata,
        }
        schema = self._schema or usual_schema(source)
        kind = (origin.dataset, source.tree, schema, source.structure)
        if self._layout is None or self._layout.kind != kind:
            self._layout = _layout(source, schema, metadata, kind)
        metadata |= copy.deepcopy(dict(self._layout.metadata))
        return _Factory(self._layout, branches, metadata).events()


class _Factory(NanoEventsFactory):
    """Cross-references find the whole chunk's events through this, as through coffea's own."""

    def __init__(self, layout: _Layout, branches: FileBranches, metadata: dict[str, Any]) -> None:
        self._layout, self._branches, self._metadata = layout, branches, metadata
        parameters = layout.form.get("parameters", {}) | {"metadata": metadata}
        schema = SimpleNamespace(
            form=layout.form | {"parameters": parameters}, behavior=layout.behavior
        )
        entries = f"{branches.start}-{branches.stop}"
        key = tuple_to_key((branches.origin.file_id, branches.source.tree or "Events", entries))
        super().__init__(schema, _BranchMapping(branches), key, mode="virtual")

    def __deepcopy__(self, memo: Any) -> "_Factory":
        return _Factory(self._layout, self._branches, copy.deepcopy(self._metadata, memo))

    @property
    def file_handle(self) -> Any:
        source: Any = self._branches.source.opened()
        return source.file if source.format == "Parquet" else source.directory

    def events(self) -> ak.Array:
        events = self._events()
        if events is None:
            form, key = self._schema.form, partial(_key_formatter, self._partition_key)
            events = ak.Array(
                self._layout.blueprint.layout(self._mapping, key, len(self), form["parameters"]),
                behavior=self._schema.behavior(),
                attrs={"@events_factory": self, "@form": form, "@buffer_key": key},
            )
            self._events: Any = weakref.ref(events)
        return events


def usual_schema(source: Source) -> Any:
    if (note := source.skim_note) and not note.get("is_nanoaod"):
        return BaseSchema
    return DelphesSchema if source.tree == "Delphes" else NanoAODSchema


def _layout(source: Source, schema: Any, metadata: dict[str, Any], kind: Hashable) -> _Layout:
    is_podio = _reads_podio_metadata(schema)
    name = f"branches as coffea sees them, {_VERSIONS}, {is_podio}"
    try:
        base = source.derived(name, partial(_base_form, is_podio=is_podio))
        base["parameters"]["metadata"] = dict(metadata)
        built = schema(base)
        if not isinstance(built, BaseSchema):
            raise TypeError("it is not a schema")
        form, blueprint = built.form, Blueprint(built.form)
    except (HcolError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{source.path} does not fit coffea's {schema.__name__}; pass another `schema`: "
            + " ".join(f"{type(error).__name__}: {error}".split())
        ) from error
    added = {
        key: value
        for key, value in form.get("parameters", {}).get("metadata", {}).items()
        if key not in metadata or value != metadata[key]
    }
    return _Layout(kind, form, blueprint, built.behavior, added)


def _base_form(source: Any, is_podio: bool) -> dict[str, Any]:
    """The file's branches, as `NanoEventsFactory` hands them to a schema."""
    if source.format == "Parquet":
        return ParquetSourceMapping._extract_base_form(source.file.schema_arrow)
    # A failure to read the tree is not to be blamed on the schema.
    with source.reading("its index"):
        flat = source.specimens() if source.format == "TTree" and not is_podio else None
    if flat and not any("," in name or "!" in name for name in flat[1]):
        return _flat_form(*flat)
    with source.reading("its index"):
        tree = source.directory[source.tree]
    form = UprootSourceMapping._extract_base_form(tree) | {"typenames": tree.typenames()}
    return form | ({"podio_collection_types": podio_collection_types(tree)} if is_podio else {})


def _flat_form(title: str, branches: dict[str, tuple[str, Any]]) -> dict[str, Any]:
    """coffea looks at one branch of each type, and the others take its form under their names."""
    specimens = {specimen.name: specimen for _, specimen in branches.values()}
    base = UprootSourceMapping._extract_base_form(
        SimpleNamespace(title=title, iteritems=specimens.items)
    )
    own = dict(zip(base["fields"], base["contents"], strict=True))
    typename = cache(lambda first: specimens[first].typename)
    plain = cache(lambda first: specimens[first].interpretation.awkward_form(None).to_json())
    forms, typenames = {}, {}
    for name, (doc, specimen) in branches.items():
        first = specimen.name
        typenames[name] = typename(first)
        if name != first:
            forms[name] = _lazify_form(
                json.loads(plain(first)), f"{name},!load", doc, typenames[name]
            )
        elif name in own:
            forms[name] = own[name]
    return base | {"fields": list(forms), "contents": [*forms.values()], "typenames": typenames}


class _BranchMapping(BaseSourceMapping):
    """Serves coffea's buffers from hcol's reader, whatever the format."""

    def __init__(self, branches: FileBranches) -> None:
        super().__init__(None, branches.start, branches.stop, access_log=[], virtual=True)
        self._branches = branches

    def _column_source(self, uuid: str, path_in_source: str) -> FileBranches:
        return self._branches

    def get_column_handle(self, columnsource: Any, name: str, allow_missing: bool) -> str:
        return name

    def extract_column(self, columnhandle: str, *range_and_options: Any, **options: Any) -> Any:
        return _column(self._branches, columnhandle)

    @classmethod
    def _extract_base_form(cls, source: Any) -> Any:
        raise NotImplementedError("the form comes from coffea's own reader")

    def __len__(self) -> int:
        return len(self._branches)

    def __iter__(self) -> Iterator[str]:
        raise NotImplementedError("buffers are made on demand")


class _SplitObject:
    """Reads only the member that coffea asks for, so that the others cannot fail it."""

    def __init__(self, branches: FileBranches, members: dict[str, str]) -> None:
        self._branches, self._members = branches, members

    def __getitem__(self, member: str) -> Any:
        return _column(self._branches, self._members[member])


def _column(branches: FileBranches, name: str) -> Any:
    source = branches.source
    with source.reading(f"branch {name}"):
        members = source.members(name) if name in source.names else {}
    if members:
        return _SplitObject(branches, members)
    column = branches.array(name)
    return _without_nulls(column, source.path, name) if source.format == "Parquet" else column


def _without_nulls(column: ak.Array, path: str, name: str) -> ak.Array:
    """Parquet's nulls as coffea has them: a list is empty, and a floating-point number is NaN."""
    if column.layout.is_option and column.ndim > 1:
        column = ak.to_packed(ak.fill_none(column, [], axis=0))
    numbers = column.layout.content if column.layout.is_list else column.layout
    if not numbers.is_option or not numbers.content.is_numpy:
        return column
    dtype = numbers.content.dtype
    if dtype.kind == "f":
        return ak.fill_none(column, np.array(np.nan, dtype)[()], axis=-1)
    if ak.any(ak.is_none(column, axis=-1)):
        reason = f"it has missing values, for which coffea's {dtype} has no place: fill them in"
        raise BranchError(path, name, reason)
    return ak.drop_none(column)
