"""Running any coffea processor on real NanoEvents, with the file parsed once."""

import copy
import hashlib
import pickle
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import awkward as ak
import boost_histogram as bh
import cloudpickle
from coffea.nanoevents import BaseSchema, DelphesSchema, NanoAODSchema, NanoEventsFactory
from coffea.nanoevents.mapping.base import BaseSourceMapping
from coffea.nanoevents.util import tuple_to_key
from coffea.processor import column_accumulator

from hcol.columns.sources import FileBranches, Source
from hcol.errors import InputError


class PlainProcessor:
    """Feeds a processor as coffea's `Runner` would.

    That gives each chunk a fresh copy, and processors that fill histograms kept on `self` rely on
    it. Here a copy serves for as long as chunks leave it unchanged, so a model is loaded once.
    """

    def __init__(self, processor: Any, schema: Any) -> None:
        self._pristine, self._schema = processor, schema
        self._working: Any = None
        self._state: dict[Any, bytes] = {}
        self._returned: list[Any] = []
        self._layouts: WeakKeyDictionary[Source, SimpleNamespace] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainProcessor, (self._pristine, self._schema)

    def __call__(self, branches: FileBranches) -> Any:
        events = self._events(branches)
        # Taken out, so that a chunk that fails leaves no half-filled copy behind.
        working, self._working = self._working, None
        if working is None:
            working = copy.deepcopy(self._pristine)
            self._state = {name: _digest(value) for name, value in _attributes(working)}
        output = getattr(working, "process", working)(events)
        if output is None:
            raise InputError(f"{type(working).__name__} returned None, and not things that add")
        returned = [
            histogram for histogram in _histograms(output) if not histogram.empty(flow=True)
        ]
        if not set(map(id, returned)).isdisjoint(map(id, self._returned)):
            raise InputError(
                "the processor returns one and the same histogram for each chunk, so its events "
                "would count many times: make the histogram inside `process`"
            )
        self._returned = returned
        if _is_unchanged(working, self._state):
            self._working = working
        return _detached(output)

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


def _attributes(processor: Any) -> Iterator[tuple[Any, Any]]:
    """A processor's state, with each entry of a dict on its own, since those cache models too."""
    state = processor.__getstate__() if hasattr(processor, "process") else processor
    for name, value in (state if isinstance(state, dict) else {"": state}).items():
        if type(value) is dict:
            yield from (((name, key), entry) for key, entry in value.items())
        elif value is not None:
            yield name, value


def _digest(value: Any) -> bytes:
    try:
        return hashlib.sha1(cloudpickle.dumps(value)).digest()
    except (TypeError, pickle.PicklingError):
        return b""


def _is_unchanged(processor: Any, before: dict[Any, bytes]) -> bool:
    """Whether all is as `before`, but for new things that do not add, such as a loaded model."""
    return before == {
        name: _digest(value)
        for name, value in _attributes(processor)
        if name in before or hasattr(value, "__add__") or isinstance(value, Collection)
    }


def _detached(output: Any) -> Any:
    """A copy that later chunks cannot change, with nothing left to read from the file."""
    if isinstance(output, ak.Array):
        return ak.Array(ak.to_packed(ak.materialize(output)).layout, behavior=output.behavior)
    if isinstance(output, column_accumulator):
        return column_accumulator(_detached(output.value))
    if type(output) in (list, tuple):
        return type(output)(map(_detached, output))
    if not isinstance(output, MutableMapping):
        return copy.deepcopy(output)
    duplicate = copy.copy(output)
    for key, value in output.items():
        duplicate[key] = _detached(value)
    return duplicate


def _histograms(output: Any) -> list[Any]:
    if isinstance(output, Mapping):
        return [histogram for value in output.values() for histogram in _histograms(value)]
    return [output] if isinstance(output, bh.Histogram) else []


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
