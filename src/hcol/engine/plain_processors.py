"""Running any coffea processor on real NanoEvents, with the file parsed once."""

import copy
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import awkward as ak
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory
from coffea.nanoevents.mapping.base import BaseSourceMapping
from coffea.nanoevents.util import tuple_to_key

from hcol.columns.sources import FileBranches, Source
from hcol.engine.processor_copies import WorkingCopy
from hcol.errors import InputError


class PlainProcessor:
    """Feeds a processor the events that coffea's `Runner` would."""

    def __init__(self, processor: Any, schema: Any) -> None:
        self._process, self._schema = WorkingCopy(processor), schema
        self._layouts: WeakKeyDictionary[Source, SimpleNamespace] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainProcessor, (self._process.pristine, self._schema)

    def __call__(self, branches: FileBranches) -> Any:
        return self._process(self._events(branches))

    def _events(self, branches: FileBranches) -> Any:
        source, origin = branches.source, branches.origin
        metadata = {
            "dataset": origin.dataset,
            "filename": origin.path,
            "treename": source.tree or "Events",
            "entrystart": branches.start,
            "entrystop": branches.stop,
            "fileuuid": origin.file_id,
            **copy.deepcopy(origin.metadata),
        }
        if source not in self._layouts:
            schema = self._schema or _usual_schema(source)
            self._layouts[source] = _layout(source, schema, dict(metadata))
        layout = self._layouts[source]
        # A schema adds metadata of its own.
        metadata = layout.form.parameters.get("metadata", {}) | metadata
        form = layout.form.copy(parameters=layout.form.parameters | {"metadata": metadata})
        key = (origin.file_id, metadata["treename"], f"{branches.start}-{branches.stop}")
        schema = SimpleNamespace(form=form, behavior=layout.behavior)
        mapping = _BranchMapping(branches, layout.handle)
        return NanoEventsFactory(schema, mapping, tuple_to_key(key), mode="virtual").events()


def _usual_schema(source: Source) -> Any:
    if getattr(source, "skim_note", None):
        return BaseSchema
    return DelphesSchema if source.tree == "Delphes" else NanoAODSchema


def _layout(source: Any, schema: Any, metadata: dict[str, Any]) -> SimpleNamespace:
    """What coffea works out from a file's branches, which is the same for all its chunks."""
    options = {"schemaclass": schema, "metadata": metadata}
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
    return SimpleNamespace(form=form, behavior=built.behavior, handle=factory.file_handle)


class _BranchMapping(BaseSourceMapping):
    """Serves coffea's buffers from hcol's reader, whatever the format."""

    def __init__(self, branches: FileBranches, handle: Any) -> None:
        super().__init__(
            None, branches.start, branches.stop, access_log=[], file_handle=handle, virtual=True
        )
        self._branches = branches

    def _column_source(self, uuid: str, path_in_source: str) -> FileBranches:
        return self._branches

    def get_column_handle(self, columnsource: Any, name: str, allow_missing: bool) -> str:
        # coffea names a nested branch by its whole path.
        return name if name in columnsource.names else name.rpartition("/")[2]

    def extract_column(self, columnhandle: str, *range_and_options: Any, **options: Any) -> Any:
        return self._branches.array(columnhandle)

    @classmethod
    def _extract_base_form(cls, source: Any) -> Any:
        raise NotImplementedError("the form comes from coffea's own reader")

    def __len__(self) -> int:
        return len(self._branches)

    def __iter__(self) -> Iterator[str]:
        raise NotImplementedError("buffers are made on demand")
