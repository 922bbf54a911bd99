"""Calling a function of one event on columns: finding its translation, and giving it memory."""

import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import import_extra
from hcol.kernels.device import Buffer, on_gpu
from hcol.kernels.events.flow import Failure
from hcol.kernels.events.lowering import FINISHED, WARP, gpu_kernel_of, kernel_of
from hcol.kernels.events.sequences import NEEDS_SCRATCH
from hcol.kernels.events.translation import FUNCTION, NEEDS_RESULTS, Result, Translation, translate

_FIRST_WORDS = 1 << 12
#: On a GPU, so many threads start with so many words each. Events that need more get fewer threads.
_THREADS, _THREAD_WORDS = 1 << 17, 1 << 7
_MOST_FUNCTIONS, _MOST_FORMS = 256, 32
_REALS = (float, np.floating)
#: By the function's code, which its copies share. They hold no columns, and no values from outside.
_translations: OrderedDict[Any, list[tuple[Translation, Any]]] = OrderedDict()
_LOCK = threading.RLock()


class EventFailed(Exception):
    def __init__(self, row: int, failure: Failure) -> None:
        self.row, self.failure = row, failure


class Outcome(NamedTuple):
    result: Result
    #: By "values" or "present", and a `Result`'s path.
    buffers: dict[Any, Buffer]
    length: int
    #: Where each event's results start, if the function yields them.
    offsets: Buffer | None


def prepared(
    arguments: Mapping[Any, Any], events: int | str, device: str
) -> tuple[Translation, Any, list[Any]]:
    """The translation for a call, its kernel, and what the call's own steps outside lead to."""
    code = arguments[FUNCTION].__code__
    key = code, code.co_filename, tuple(arguments), events, device
    with _LOCK:
        known = _translations[key] = _translations.pop(key, [])
        if len(_translations) > _MOST_FUNCTIONS:
            _translations.popitem(last=False)
    for place, (translation, kernel) in enumerate(tried := tuple(known)):
        if (values := translation.outside.retraced(arguments)) is not None:
            if place:  # The next call is most likely of the same form.
                with _LOCK:
                    known[:] = [tried[place], *(each for each in known if each is not tried[place])]
            return translation, kernel, values
    translation = translate(arguments, events)
    values, translation.outside.values = translation.outside.values, []
    kernel = (gpu_kernel_of if device == "cuda" else kernel_of)(translation.listing)
    with _LOCK:
        known[:] = [(translation, kernel), *known[: _MOST_FORMS - 1]]
    return translation, kernel, values


def run(arguments: Mapping[Any, Any], events: int | str, rows: int, device: str) -> Outcome:
    """The columns give their buffers on `device`, and the outcome's are there too."""
    translation, kernel, values = prepared(arguments, events, device)
    given: dict[Any, Any] = {}
    for meaning in translation.listing.inputs:
        if meaning[0] == "buffer":
            given[meaning] = values[meaning[1]].buffer(meaning[2])
        elif meaning[0] == "number":
            given[meaning] = values[meaning[1]]
    return (_on_gpu if device == "cuda" else _on_cpu)(translation, kernel, given, rows)


def _on_cpu(translation: Translation, kernel: Any, given: dict[Any, Any], rows: int) -> Outcome:
    progress, scratch = np.zeros(1, np.int64), np.empty(_FIRST_WORDS, np.int64)
    offsets = np.zeros(rows + 1 if translation.yields else 1, np.int64)
    buffers = {name: np.zeros(rows, dtype) for name, dtype in translation.columns}
    first, room = 0, rows
    while True:
        written = offsets[first] if translation.yields else 0
        extents = {"first": first, "last": rows, "written": written, "room": room, "step": 1}
        memory = {"progress": progress, "offsets": offsets, "scratch": scratch}
        table = _table(translation, given | buffers, **extents, **memory, words=len(scratch))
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


def _on_gpu(translation: Translation, kernel: Any, given: dict[Any, Any], rows: int) -> Outcome:
    """A function that yields is run twice: to count each event's results, and to write them."""
    xp = import_extra("cupy", "cuda")
    # Arrays that the function reads from outside, such as tables of weights, are still NumPy's.
    given = {key: xp.asarray(each) if key[0] == "buffer" else each for key, each in given.items()}

    def results(length: int, written: Buffer, **inputs: Any) -> dict[Any, Buffer]:
        buffers = {name: xp.zeros(length, dtype) for name, dtype in translation.columns}
        inputs |= dict.fromkeys(("first", "last", "written", "scratch", "progress"), 0)
        table = partial(_table, translation, given | buffers, room=2**62, **inputs)
        _launch(kernel, table, translation.listing.stops, rows, written)
        return buffers

    from_zero = xp.empty(0, np.int64)
    if not translation.yields:
        return Outcome(translation.result, results(rows, from_zero), rows, None)
    counts = xp.zeros(rows + 1, np.int64)
    results(1, from_zero, offsets=counts, step=0)
    offsets = counts.cumsum()
    length = int(offsets[-1])
    buffers = results(length, offsets, offsets=counts, step=1)
    return Outcome(translation.result, buffers, length, offsets)


def _launch(
    kernel: Any, table: Callable[..., np.ndarray], stops: list[Any], rows: int, written: Buffer
) -> None:
    """Run every event, again with more scratch where it ran out. The first to fail raises."""
    from hcol.kernels.cuda import launch

    xp = import_extra("cupy", "cuda")
    short_of_scratch = xp.asarray([stop == NEEDS_SCRATCH for stop in stops])
    events, words = xp.arange(rows), _THREAD_WORDS if NEEDS_SCRATCH in stops else 0
    failure = None
    while len(events):
        threads = min(len(events), max(1, _THREADS * _THREAD_WORDS // max(words, _THREAD_WORDS)))
        # A warp's words are interleaved, so it takes the memory of all its threads.
        scratch = xp.empty(-(-threads // WARP) * WARP * words, np.int64)
        inputs, progress = xp.asarray(table(words=words)), xp.empty(threads, np.int64)
        statuses = xp.empty(len(events), np.int32)
        memory = _word(scratch), words, _word(progress)
        launch(kernel, threads, (_word(inputs), events, written, threads, *memory), (statuses,))
        stopped = xp.flatnonzero(statuses != FINISHED)
        if not len(stopped):
            break
        events, statuses = events[stopped], statuses[stopped]
        again = short_of_scratch[statuses]
        if len(failed := xp.flatnonzero(~again)):
            failure = EventFailed(int(events[failed[0]]), stops[int(statuses[failed[0]])])
            again &= events < failure.row
        events, words = events[again], 4 * words
    if failure:
        raise failure


def _table(translation: Translation, given: dict[Any, Any], **named: Any) -> np.ndarray:
    given = given | {(name,): value for name, value in named.items()}
    return np.array([_word(given[meaning]) for meaning in translation.listing.inputs], np.uint64)


def _lengthened(old: np.ndarray, length: int) -> np.ndarray:
    new = np.zeros(length, old.dtype)
    new[: len(old)] = old
    return new


def _word(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if on_gpu(value):
        return value.data.ptr
    if isinstance(value, _REALS):
        return struct.unpack("Q", struct.pack("d", value))[0]
    return int(value) % 2**64
