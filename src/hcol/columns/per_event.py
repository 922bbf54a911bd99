"""`hcol.per_event`: from awkward's events to the compiler in `kernels/events`, and back."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, update_wrapper
from types import FunctionType, MethodType
from typing import Any

import awkward as ak
import numpy as np
from awkward import contents, index

from hcol.columns.buffers import on_device_holding, to_gpu, to_host
from hcol.columns.event_columns import LayoutColumns
from hcol.errors import InputError
from hcol.kernels.device import Buffer, require_device
from hcol.kernels.events import sources
from hcol.kernels.events.running import EventFailed, Outcome, run
from hcol.kernels.events.translation import FUNCTION, Result

_IDENTITY = ("run", "luminosityBlock", "event")


def per_event(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a plain Python function of one event, so that it can be called on all of them.

    Only the columns that it uses are read. It is compiled when it is first called, and the code is
    kept on disk. Called on one event, such as `events[0]`, it runs as plain Python.

    Args:
        function: It takes an event, and any other arguments that are the same for all events. It
            returns a number, a dict of numbers or None, or it yields them.

    Returns:
        A function that takes NanoEvents, or any awkward array of records, in place of the event.
        It gives an array with one result for each event, or one list if `function` yields.
        Its keyword `device`, "cpu" or "cuda", says where to compute: by default, where the events
        are. Only the columns that are used are moved, and the result is left beside the events.

    >>> @per_event
    ... def hard_jets(event, least_pt):
    ...     return sum(jet.pt > least_pt for jet in event.Jet)
    >>> events = ak.Array([{"Jet": [{"pt": 50.0}, {"pt": 20.0}]}, {"Jet": []}])
    >>> hard_jets(events, 30.0).tolist()
    [1, 0]
    """
    if isinstance(function, PerEvent):
        return function
    if not isinstance(function, FunctionType):
        raise InputError(f"per_event takes a plain Python function, and is given {function!r}")
    if "device" in inspect.signature(function).parameters:
        raise InputError(
            f"{function.__name__} has an argument `device`, by which per_event is told where to "
            "compute: give yours another name"
        )
    sources.note_text(function)
    return PerEvent(function)


class PerEvent:
    """It keeps no state: what was compiled is found by the function's code, so copies share it."""

    __wrapped__: Any
    __qualname__: str

    def __init__(self, function: FunctionType) -> None:
        update_wrapper(self, function)

    def __repr__(self) -> str:
        return f"<per_event {self.__qualname__}>"

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.__wrapped__
        found: Any = sys.modules.get(function.__module__)
        for name in function.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self:
            # As a decorator this took the function's name, by which pickle must still find it.
            function.__qualname__ += ".__wrapped__"
        return _unpickled, (function, self.__qualname__, sources.texts_for(function))

    def __call__(self, /, *arguments: Any, device: str | None = None, **named: Any) -> Any:
        function, given = self.__wrapped__, dict[Any, Any](enumerate(arguments)) | named
        awkward = (each for each in given.values() if isinstance(each, ak.Array | ak.Record))
        if isinstance(next(awkward, None), ak.Record):
            return function(*arguments, **named)
        arrays = [name for name, each in given.items() if isinstance(each, ak.Array)]
        if len(arrays) != 1:
            raise InputError(
                f"{function.__name__} takes one awkward array, the events, and is given "
                f'{len(arrays)}: add any other as a field, as in `events["good_jets"] = jets`. '
                "Dask's arrays must be computed first"
            )
        events = given[arrays[0]]
        backend = events.layout.backend.name
        if backend not in ("cpu", "cuda"):
            raise InputError(
                f"{function.__name__} cannot take events on awkward's {backend} back end"
            )
        require_device(device := device or backend)
        with on_device_holding(events):
            return ak.Array(self._on_all(given, arrays[0], device))

    def _on_all(self, given: dict[Any, Any], name: Any, device: str) -> Any:
        function, events = self.__wrapped__, given[name]
        layout, rows = _present(events.layout)
        columns = LayoutColumns(events, device)
        given |= {name: columns.of(layout, "event"), FUNCTION: function}
        try:
            outcome = run(given, name, len(layout), device)
        except EventFailed as error:
            row = error.row if rows is None else int(np.flatnonzero(to_host(rows) >= 0)[error.row])
            kind, message, line = error.failure
            raise event_error(
                kind, f"{function.__name__} failed at {_name(events, row)}: {message}\n{line}"
            ) from None
        finally:
            columns.forget()
        result = _layout(outcome, layout.backend)
        if rows is None:
            return result
        return contents.IndexedOptionArray.simplified(index.Index64(rows), result)


def _unpickled(function: FunctionType, name: str, texts: dict[str, list[str]]) -> PerEvent:
    sources.add_texts(texts)
    restored = PerEvent(function)
    restored.__qualname__ = name
    return restored


def _present(layout: Any) -> tuple[Any, Buffer | None]:
    """The events that are not None, and where each event is among them."""
    if not layout.is_option:
        return layout, None
    layout = layout.to_IndexedOptionArray64()
    places = ak.materialize(contents.NumpyArray(layout.index.data), highlevel=False).data
    present = places >= 0
    kept = contents.IndexedArray(index.Index64(places[present]), layout.content)
    return kept, present * present.cumsum() - 1


def _layout(outcome: Outcome, backend: Any) -> Any:
    moved = to_gpu if backend.name == "cuda" else to_host

    def buffer(*name: Any) -> Buffer:
        return moved(outcome.buffers[name][: outcome.length])

    def column(result: Result) -> Any:
        content: Any
        if result.fields:
            names = None if 0 in result.fields else list(result.fields)
            parts = list(map(column, result.fields.values()))
            content = contents.RecordArray(parts, names, outcome.length)
        else:
            content = contents.NumpyArray(buffer("values", result.path), backend=backend)
        if not result.may_be_none:
            return content
        mask = index.Index8(buffer("present", result.path))
        return contents.ByteMaskedArray(mask, content, valid_when=True)

    found = column(outcome.result)
    if outcome.offsets is None:
        return found
    return contents.ListOffsetArray(index.Index64(moved(outcome.offsets)), found)


def _name(events: ak.Array, row: int) -> str:
    """Its place in the array, and what else is known that would find it again."""
    known = [f"{name} {events[name][row]}" for name in _IDENTITY if name in events.fields]
    metadata = events.layout.purelist_parameter("metadata")
    if isinstance(metadata, dict) and "filename" in metadata:
        known.append(f"in {metadata['filename']}")
    return f"events[{row}]" + f" ({', '.join(known)})" * bool(known)


def event_error(kind: Any, message: str) -> Exception:
    """An error of hcol's that is also what the uncompiled function would raise."""
    return _error_class(kind)(message)


@cache
def _error_class(kind: type[Exception]) -> type[Exception]:
    members = {
        "__module__": "builtins",
        "__str__": lambda error: error.args[0],
        "__reduce__": lambda error: (event_error, (kind, *error.args), vars(error)),
    }
    return type(kind.__name__, (InputError, kind), members)
