"""Giving each chunk a processor as fresh as coffea would, without loading its models again."""

import copy
import hashlib
import io
import pickle
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Any

import awkward as ak
import boost_histogram as bh
import cloudpickle
from coffea.processor import column_accumulator

from hcol.errors import InputError


class WorkingCopy:
    """Calls a copy of a processor, which serves for as long as chunks leave it unchanged.

    coffea's `Runner` unpickles one for each chunk, and those that fill histograms kept on `self`
    rely on that.
    """

    def __init__(self, processor: Any) -> None:
        self.pristine = processor
        self._working: Any = None
        self._state: dict[Any, bytes] = {}
        self._returned: list[Any] = []

    def __call__(self, events: Any) -> Any:
        # Taken out, so that a chunk that fails leaves no half-filled copy behind.
        working, self._working = self._working, None
        if working is None:
            working = copy.deepcopy(self.pristine)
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


class _StatePickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        # A scorer's fingerprint stays the same while it warms up.
        has_own = callable(getattr(type(value), "fingerprint", None))
        return repr(value.fingerprint()) if has_own else None


def _attributes(processor: Any) -> Iterator[tuple[Any, Any]]:
    """A processor's state, with each entry of a dict on its own, since those cache models too."""
    state = processor.__getstate__() if hasattr(processor, "process") else processor
    for name, value in (state if isinstance(state, dict) else {"": state}).items():
        if type(value) is dict:
            yield from (((name, key), entry) for key, entry in value.items())
        elif value is not None:
            yield name, value


def _digest(value: Any) -> bytes:
    stream = io.BytesIO()
    try:
        _StatePickler(stream).dump(value)
    except (TypeError, pickle.PicklingError):
        return b""
    return hashlib.sha256(stream.getbuffer()).digest()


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
