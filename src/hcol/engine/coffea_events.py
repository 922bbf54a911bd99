"""Real NanoEvents from hcol's reader, for any coffea processor.

No other file uses coffea's private names.
"""

import copy
from collections.abc import Hashable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory
from coffea.nanoevents.mapping.base import BaseSourceMapping
from coffea.nanoevents.util import tuple_to_key

from hcol.columns.io.locations import BranchError
from hcol.columns.io.sources import FileBranches, Source
from hcol.errors import InputError


class _Layout(NamedTuple):
    """What coffea works out from a file's branches, which is the same for all its chunks."""

    #: All that it was worked out from.
    kind: Hashable
    form: Any
    behavior: Any
    #: What the schema put in the events' metadata.
    metadata: Mapping[str, Any]


class CoffeaEvents:
    """Makes of a chunk the events that coffea's `Runner` would.

    Working out a layout parses every branch, which takes a second for NanoAOD. So a dataset's
    files share one, for as long as their branches have the same names, types and titles.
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
        schema = self._schema or _usual_schema(source)
        kind = (origin.dataset, source.tree, schema, source.structure)
        if self._layout is None or self._layout.kind != kind:
            self._layout = _layout(source, schema, metadata, kind)
        return _events(self._layout, branches, metadata)


def _events(layout: _Layout, branches: FileBranches, metadata: dict[str, Any]) -> Any:
    key = (branches.origin.file_id, metadata["treename"], f"{branches.start}-{branches.stop}")
    metadata = metadata | copy.deepcopy(dict(layout.metadata))
    form = layout.form.copy(parameters=layout.form.parameters | {"metadata": metadata})
    schema = SimpleNamespace(form=form, behavior=layout.behavior)
    mapping = _BranchMapping(branches)
    return NanoEventsFactory(schema, mapping, tuple_to_key(key), mode="virtual").events()


def _usual_schema(source: Source) -> Any:
    if (note := getattr(source, "skim_note", None)) and not note.get("is_nanoaod"):
        return BaseSchema
    return DelphesSchema if source.tree == "Delphes" else NanoAODSchema


def _layout(source: Any, schema: Any, metadata: dict[str, Any], kind: Hashable) -> _Layout:
    options = {"schemaclass": schema, "metadata": dict(metadata)}
    if source.format != "Parquet":
        # uproot keeps the tree, so that a failure to read it is not blamed on the schema below.
        with source.reading("its index"):
            source.directory[source.tree]
    try:
        if source.format == "Parquet":
            factory = NanoEventsFactory.from_parquet(source.file, **options)
        else:
            factory = NanoEventsFactory.from_root(source.directory, treepath=source.tree, **options)
        built = factory.__getstate__()["schema"]
        form = ak.forms.from_dict(built.form)
    except Exception as error:
        raise InputError(
            f"{source.path} does not fit coffea's {schema.__name__}; pass another `schema`: "
            + " ".join(f"{type(error).__name__}: {error}".split())
        ) from error
    added = {
        key: value
        for key, value in form.parameters.get("metadata", {}).items()
        if key not in metadata or value != metadata[key]
    }
    return _Layout(kind, form, built.behavior, added)


class _BranchMapping(BaseSourceMapping):
    """Serves coffea's buffers from hcol's reader, whatever the format."""

    def __init__(self, branches: FileBranches) -> None:
        source: Any = branches.source
        handle = source.file if source.format == "Parquet" else source.directory
        super().__init__(
            None, branches.start, branches.stop, access_log=[], file_handle=handle, virtual=True
        )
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
