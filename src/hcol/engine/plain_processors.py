"""Running any coffea processor on real NanoEvents, whose layout is worked out once."""

import copy
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import awkward as ak
import numpy as np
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
        self._layout = SimpleNamespace(kind=None, file_id=None, shared=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainProcessor, (self._process.pristine, self._schema)

    def __call__(self, branches: FileBranches) -> Any:
        """TTrees with the same branch names share a layout, until a branch shows another type.

        Working one out parses every branch, which takes a second for NanoAOD.
        """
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
        schema = self._schema or _usual_schema(source)
        kind = (origin.dataset, source.format, source.tree, schema, list(source.names))
        other_file = origin.file_id != self._layout.file_id
        if self._layout.shared and other_file and kind == self._layout.kind:
            mapping = _BranchMapping(branches, self._layout.dtypes)
            try:
                output = self._process(self._events(mapping, metadata))
            except Exception:
                if source.failure or not mapping.misfit:
                    raise
            if not mapping.misfit:
                return output
        if other_file or kind != self._layout.kind:
            self._layout = _layout(source, schema, dict(metadata), kind)
        return self._process(self._events(_BranchMapping(branches, {}), metadata))

    def _events(self, mapping: "_BranchMapping", metadata: dict[str, Any]) -> Any:
        form = self._layout.form
        # A schema adds metadata of its own.
        metadata = form.parameters.get("metadata", {}) | metadata
        form = form.copy(parameters=form.parameters | {"metadata": metadata})
        entries = f"{metadata['entrystart']}-{metadata['entrystop']}"
        key = tuple_to_key((metadata["fileuuid"], metadata["treename"], entries))
        schema = SimpleNamespace(form=form, behavior=self._layout.behavior)
        return NanoEventsFactory(schema, mapping, key, mode="virtual").events()


def _usual_schema(source: Source) -> Any:
    if getattr(source, "skim_note", None):
        return BaseSchema
    return DelphesSchema if source.tree == "Delphes" else NanoAODSchema


def _layout(source: Any, schema: Any, metadata: dict[str, Any], kind: Any) -> SimpleNamespace:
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
    dtypes = form.expected_from_buffers(buffer_key="{attribute}/{form_key}")
    return SimpleNamespace(
        kind=kind,
        file_id=source.file_id,
        form=form,
        behavior=built.behavior,
        dtypes=dtypes,
        # A buffer shows neither an array's fixed size nor the richer types of the other formats.
        shared=source.format == "TTree" and not _has_fixed_size(form.type),
    )


def _has_fixed_size(part: Any) -> bool:
    if isinstance(part, ak.types.RecordType | ak.types.UnionType):
        return any(map(_has_fixed_size, part.contents))
    if isinstance(part, ak.types.ListType | ak.types.OptionType):
        return _has_fixed_size(part.content)
    return isinstance(part, ak.types.RegularType)


class _BranchMapping(BaseSourceMapping):
    """Serves coffea's buffers from hcol's reader, whatever the format."""

    def __init__(self, branches: FileBranches, dtypes: dict[str, Any]) -> None:
        source: Any = branches.source
        handle = source.file if source.format == "Parquet" else source.directory
        super().__init__(
            None, branches.start, branches.stop, access_log=[], file_handle=handle, virtual=True
        )
        self._branches, self._dtypes = branches, dtypes
        #: Whether a buffer could not be made with the type that `dtypes` gives it.
        self.misfit = False

    def __getitem__(self, key: str) -> Any:
        read = super().__getitem__(key)
        return partial(self._checked, key, read) if self._dtypes else read

    def _checked(self, key: str, read: Any) -> Any:
        try:
            buffer = read()
            # Offsets are not listed: coffea makes them 64-bit whatever the file has.
            expected = self._dtypes.get(key.split("/", 3)[3], np.int64)
            if buffer.dtype != expected or buffer.ndim != 1:
                # awkward would take the bytes for those of the type that it expects.
                raise TypeError(f"{key} has another type than in the file before")
        except Exception:
            self.misfit = True
            raise
        return buffer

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
