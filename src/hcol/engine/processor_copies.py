"""Giving each chunk a processor as fresh as coffea would, without loading its models again.

Like coffea's `Runner`, this unpickles the processor for each chunk. cloudpickle copies what a
script defines, so a copy has its own attributes, closures and globals. This file alone uses
cloudpickle's private names.
"""

import gc
import io
import pickle
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import Enum
from types import FunctionType
from typing import Any

import awkward as ak
import boost_histogram as bh
import cloudpickle
import numpy as np

from hcol.errors import InputError

#: Packages and classes whose objects no chunk can change, and which are costly to make again.
_UNCHANGING = (
    "correctionlib.highlevel.",
    *(f"numba.{part}." for part in ("core", "cuda", "np")),
    "hcol.columns.corrections.applying.Corrections.",
    "hcol.kernels.rows.RowKernel.",
    "hcol.learn.scoring.scorer.Scorer.",
)
#: Those that cannot be copied, and would carry state if they were shared.
_STATEFUL = ("builtins.generator.", "_nrt_python.", "numba.experimental.")
#: A copy's functions and globals refer to each other, so only a collection frees them.
_BYTES_PER_COLLECTION = 32 << 20
_THIS_PROCESS = uuid.uuid4()
_CLASSES_IN_USE = threading.RLock()


class Pristine:
    """A processor as it was passed in, from which each chunk gets its own copy.

    If a script defines the processor's class, the copy has a copy of that too. The script's other
    classes must stay themselves, since outputs, caches and registries hold them. They get fresh
    attributes for the chunk and their own back afterwards, so threads take turns with them.
    """

    def __init__(self, processor: Any) -> None:
        pickler = _Pickler(copied=type(processor).__mro__)
        try:
            self._frozen = pickler.dumps(processor)
        except (TypeError, pickle.PicklingError, RecursionError) as error:
            raise InputError(
                f"each chunk needs its own copy of the processor, which cannot be made ({error}): "
                "make that object inside `process`, or keep it in a module that you import"
            ) from error
        self._shared, self._borrows_classes = pickler.shared, pickler.borrows_classes
        self._process, self._uncollected = _THIS_PROCESS, 0
        self._returned: list[Any] = []

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker gets the script's classes here, to add outputs with, or finds it lacks code."""
        vars(self).update(state)
        if self._process != _THIS_PROCESS:
            with _CLASSES_IN_USE:
                self._on_worker = _Unpickler(self._frozen, self._shared).load()

    @contextmanager
    def copy(self) -> Iterator[Any]:
        """A fresh processor, for the length of the block."""
        if self._uncollected > _BYTES_PER_COLLECTION:
            self._uncollected = 0
            gc.collect()
        self._uncollected += len(self._frozen)
        with ExitStack() as stack:
            unpickler = _Unpickler(self._frozen, self._shared)
            if self._borrows_classes:
                stack.enter_context(_CLASSES_IN_USE)
                stack.callback(unpickler.restore_classes)
            yield unpickler.load()

    def detached(self, output: Any) -> Any:
        """A copy of an output that no later chunk can change, with nothing left to read."""
        returned = [each for each in _histograms(output) if not each.empty(flow=True)]
        if not set(map(id, returned)).isdisjoint(map(id, self._returned)):
            raise InputError(
                "the processor returns one and the same histogram for each chunk, so its events "
                "would count many times: make the histogram inside `process`"
            )
        self._returned = returned
        pickler = _Pickler(copied=None)
        return _Unpickler(pickler.dumps(output), pickler.shared).load()


def _histograms(output: Any) -> list[Any]:
    if isinstance(output, Mapping):
        return [histogram for value in output.values() for histogram in _histograms(value)]
    return [output] if isinstance(output, bh.Histogram) else []


def _shared(index: int) -> Any:
    """Stands in a pickle for the list of shared objects."""


class _Pickler(cloudpickle.Pickler):
    """Leaves out, as `shared`, the objects that a copy need not or cannot have its own of.

    `copied` holds the classes to copy, or is None for an output, whose classes stay as they are.
    """

    def __init__(self, copied: tuple[type, ...] | None) -> None:
        self._stream, self._copied = io.BytesIO(), copied
        super().__init__(self._stream, pickle.HIGHEST_PROTOCOL)
        self.shared: list[Any] = []
        self.borrows_classes = False

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        return self._stream.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._share(value) if self._copied is None else self._class(value, self._copied)
        if isinstance(value, FunctionType):
            return super().reducer_override(value)
        if self._copied is None and isinstance(value, ak.Array):
            attrs = {key: item for key, item in value.attrs.items() if not key.startswith("@")}
            layout = ak.to_packed(ak.materialize(value)).layout
            return self._share(ak.Array(layout, behavior=value.behavior, attrs=attrs))
        name = f"{type(value).__module__}.{type(value).__qualname__}."
        if name.startswith(_UNCHANGING) or (
            type(value) is np.ndarray and not value.flags.writeable
        ):
            return self._share(value)
        reduce: Any = self.dispatch_table.get(type(value))
        try:
            return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            if name.startswith(_STATEFUL):
                raise
            return self._share(value)  # a lock, an open file or an inference session

    def _class(self, kind: type, copied: tuple[type, ...]) -> Any:
        reduced = super().reducer_override(kind)
        if reduced is NotImplemented or len(reduced) == 2:
            return reduced
        if issubclass(kind, Enum | BaseException):
            return self._share(kind)
        if kind not in copied:
            self.borrows_classes = True
            return reduced
        # Without its tracking id, cloudpickle makes a new class and leaves the user's alone.
        make, (metaclass, name, bases, members, _, extra), *rest = reduced
        return make, (metaclass, name, bases, members, None, extra), *rest

    def _share(self, value: Any) -> Any:
        self.shared.append(value)
        return _shared, (len(self.shared) - 1,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, frozen: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(frozen))
        self._shared = shared
        self._before: list[tuple[type, dict[str, Any]]] = []

    def find_class(self, module: str, name: str) -> Any:
        found, before = super().find_class(module, name), self._before

        def set_state(kind: type, state: Any) -> Any:
            if kind in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS:
                before.append((kind, dict(vars(kind))))
            return found(kind, state)

        if found is _shared:
            return self._shared.__getitem__
        return set_state if found is cloudpickle.cloudpickle._class_setstate else found

    def restore_classes(self) -> None:
        """Give each class back the attributes that it had before this copy was made."""
        for kind, members in self._before:
            for name in vars(kind).keys() - members.keys():
                delattr(kind, name)
            for name in members:
                if vars(kind).get(name, kind) is not members[name]:
                    setattr(kind, name, members[name])
