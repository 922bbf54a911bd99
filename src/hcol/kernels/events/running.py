"""Calling a function of one event on columns: finding its translation, and giving it memory."""

import struct
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hcol.kernels.events.flow import Failure
from hcol.kernels.events.lowering import FINISHED, kernel_of
from hcol.kernels.events.sequences import NEEDS_SCRATCH
from hcol.kernels.events.translation import FUNCTION, NEEDS_RESULTS, Result, Translation, translate

_FIRST_WORDS = 1 << 12
_MOST_FUNCTIONS, _MOST_FORMS = 256, 32
#: By the function's code, which its copies share. They hold no columns, and no values from outside.
_translations: OrderedDict[Any, list[tuple[Translation, Any]]] = OrderedDict()
_LOCK = threading.RLock()


class EventFailed(Exception):
    def __init__(self, row: int, failure: Failure) -> None:
        self.row, self.failure = row, failure


class Outcome(NamedTuple):
    result: Result
    #: By "values" or "present", and a `Result`'s path.
    buffers: dict[Any, np.ndarray]
    length: int
    #: Where each event's results start, if the function yields them.
    offsets: np.ndarray | None


def prepared(arguments: Mapping[Any, Any], events: int | str) -> tuple[Translation, Any, list[Any]]:
    """The translation for a call, its kernel, and what the call's own steps outside lead to."""
    code = arguments[FUNCTION].__code__
    key = code, code.co_filename, tuple(arguments), events
    with _LOCK:
        known = _translations[key] = _translations.pop(key, [])
        if len(_translations) > _MOST_FUNCTIONS:
            _translations.popitem(last=False)
    for translation, kernel in tuple(known):
        if (values := translation.outside.retraced(arguments)) is not None:
            return translation, kernel, values
    translation = translate(arguments, events)
    values, translation.outside.values = translation.outside.values, []
    kernel = kernel_of(translation.listing)
    with _LOCK:
        known[:] = [(translation, kernel), *known[: _MOST_FORMS - 1]]
    return translation, kernel, values


def run(arguments: Mapping[Any, Any], events: int | str, rows: int) -> Outcome:
    translation, kernel, values = prepared(arguments, events)
    inputs = translation.listing.inputs
    given: dict[Any, Any] = {}
    for meaning in inputs:
        if meaning[0] == "buffer":
            given[meaning] = values[meaning[1]].buffer(meaning[2])
        elif meaning[0] == "number":
            given[meaning] = values[meaning[1]]
    progress, scratch = np.zeros(1, np.int64), np.empty(_FIRST_WORDS, np.int64)
    offsets = np.zeros(rows + 1 if translation.yields else 1, np.int64)
    buffers = {name: np.zeros(rows, dtype) for name, dtype in _columns(translation.result)}
    first, room = 0, rows
    while True:
        written = offsets[first] if translation.yields else 0
        extents = {"first": first, "last": rows, "written": written, "room": room}
        memory = {"progress": progress, "offsets": offsets, "scratch": scratch}
        memory |= {"words": len(scratch)}  # type: ignore[dict-item]
        given |= buffers | {(name,): value for name, value in (extents | memory).items()}
        table = np.array([_word(given[meaning]) for meaning in inputs], np.uint64)
        if (status := kernel(table.ctypes.data)) == FINISHED:
            length = int(offsets[-1]) if translation.yields else rows
            return Outcome(
                translation.result, buffers, length, offsets if translation.yields else None
            )
        first, reason = int(progress[0]), translation.listing.stops[status]
        if reason == NEEDS_SCRATCH:
            scratch = np.empty(2 * len(scratch), np.int64)
        elif reason == NEEDS_RESULTS:
            room *= 2
            buffers = {name: _lengthened(old, room) for name, old in buffers.items()}
        else:
            raise EventFailed(first, reason)


def _columns(result: Result) -> Iterator[tuple[Any, Any]]:
    if result.may_be_none:
        yield ("present", result.path), np.int8
    if not result.fields:
        yield ("values", result.path), result.dtype
    for each in (result.fields or {}).values():
        yield from _columns(each)


def _lengthened(old: np.ndarray, length: int) -> np.ndarray:
    new = np.zeros(length, old.dtype)
    new[: len(old)] = old
    return new


def _word(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if isinstance(value, float | np.floating):
        return struct.unpack("Q", struct.pack("d", value))[0]
    return int(value) % 2**64
