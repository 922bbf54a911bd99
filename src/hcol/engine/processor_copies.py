"""Giving each chunk a processor as fresh as coffea would, without loading its models again."""

import io
import pickle
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cached_property
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import awkward as ak
import boost_histogram as bh
import cloudpickle
import numpy as np

from hcol.errors import InputError

#: Packages, modules and classes whose objects no chunk can change, and which are costly to remake.
_UNCHANGING = (
    "correctionlib.highlevel.",
    "numba.",
    "hcol.columns.corrections.applying.Corrections.",
    "hcol.kernels.rows.RowKernel.",
    "hcol.learn.scoring.scorer.Scorer.",
)


class Pristine:
    """A processor as it was passed in, from which each chunk gets its own copy.

    As under coffea's `Runner`, a copy has its own attributes, and its own script's globals and
    closures. It also has its own copy of each class that a script defines: cloudpickle would
    write over the user's class, and share it between threads.
    """

    def __init__(self, processor: Any) -> None:
        freezer = _Freezer()
        try:
            self._frozen = freezer.dumps(processor, freezer.classes)
        except (TypeError, pickle.PicklingError, RecursionError) as error:
            raise InputError(
                f"each chunk needs its own copy of the processor, which cannot be made ({error}): "
                "make that object inside `process`, or keep it in a module that you import"
            ) from error
        self._shared, self._classes = freezer.shared, freezer.classes
        self._packed_classes = b""

    def __getstate__(self) -> dict[str, Any]:
        # Unpickling a class writes over it, so a worker does that only if it has to.
        packed = self._packed_classes or cloudpickle.dumps(self._classes)
        return {"_frozen": self._frozen, "_shared": self._shared, "_packed_classes": packed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A worker that lacks the code fails here, and not in the middle of a chunk.
        self.copy()

    @cached_property
    def _classes(self) -> list[type]:
        return pickle.loads(self._packed_classes)

    def copy(self) -> "Copy":
        return Copy(self, *_loads(self._frozen, self._shared))


class Copy:
    """One chunk's processor, and the way in and out for objects of the classes that it copied."""

    def __init__(self, pristine: Pristine, processor: Any, classes: list[type]) -> None:
        self.processor, self._pristine, self._classes = processor, pristine, classes

    def handed_in(self, value: Any) -> Any:
        """`value`, in terms of this copy's classes."""
        names = {kind.__name__ for kind in self._classes}

        def own(kind: type) -> type:
            originals = self._pristine._classes if kind.__name__ in names else []
            return self._classes[originals.index(kind)] if kind in originals else kind

        return _Translator(own).copy(value)

    def handed_back(self, output: Any) -> Any:
        """`output` in terms of the user's classes, with nothing left to read from the file."""

        def original(kind: type) -> type:
            is_copy = kind in self._classes
            return self._pristine._classes[self._classes.index(kind)] if is_copy else kind

        return _Translator(original).copy(output)


class WorkingCopy:
    """Calls a fresh copy of a processor on each chunk's events."""

    def __init__(self, processor: Pristine) -> None:
        self.pristine = processor
        self._returned: list[Any] = []

    def __call__(self, events: Any) -> Any:
        copy = self.pristine.copy()
        events.metadata.update(copy.handed_in(events.metadata))
        output = getattr(copy.processor, "process", copy.processor)(events)
        if output is None:
            name = type(copy.processor).__name__
            raise InputError(f"{name} returned None, and not things that add")
        returned = [each for each in _histograms(output) if not each.empty(flow=True)]
        if not set(map(id, returned)).isdisjoint(map(id, self._returned)):
            raise InputError(
                "the processor returns one and the same histogram for each chunk, so its events "
                "would count many times: make the histogram inside `process`"
            )
        self._returned = returned
        return copy.handed_back(output)


def _histograms(output: Any) -> list[Any]:
    if isinstance(output, Mapping):
        return [histogram for value in output.values() for histogram in _histograms(value)]
    return [output] if isinstance(output, bh.Histogram) else []


def _shared(index: int) -> Any:
    raise NotImplementedError("`_loads` puts the list of shared objects in this function's place")


def _loads(frozen: bytes, shared: list[Any]) -> Any:
    unpickler = _Thawer(io.BytesIO(frozen))
    unpickler.shared = shared
    return unpickler.load()


class _Thawer(pickle.Unpickler):
    shared: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared.__name__):
            return self.shared.__getitem__
        return super().find_class(module, name)


class _SharingPickler(cloudpickle.Pickler):
    """Leaves out, as `shared`, the objects that a copy need not or cannot have its own of."""

    def __init__(self) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, pickle.HIGHEST_PROTOCOL)
        self.shared: list[Any] = []

    def dumps(self, *values: Any) -> bytes:
        self.dump(values)
        return self._stream.getvalue()

    def share(self, value: Any) -> Any:
        self.shared.append(value)
        return _shared, (len(self.shared) - 1,)

    def reduced(self, value: Any) -> Any:
        reduce: Any = self.dispatch_table.get(type(value))
        try:
            return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            if isinstance(value, GeneratorType):
                raise
            # A lock, an open file or an inference session.
            return self.share(value)


class _Freezer(_SharingPickler):
    def __init__(self) -> None:
        super().__init__()
        self.classes: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | FunctionType):
            name = f"{type(value).__module__}.{type(value).__qualname__}."
            is_constant = type(value) is np.ndarray and not value.flags.writeable
            if is_constant or name.startswith(_UNCHANGING):
                return self.share(value)
            return self.reduced(value)
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) or reduced is NotImplemented or len(reduced) == 2:
            return reduced
        if issubclass(value, Enum | BaseException):
            return self.share(value)
        self.classes.append(value)
        make, (metaclass, name, bases, members, _tracking_id, extra), *rest = reduced
        members = members | {"__qualname__": value.__qualname__}
        return make, (metaclass, name, bases, members, None, extra), *rest


class _Translator(_SharingPickler):
    """Copies data, and gives the copies the classes that `convert` says."""

    def __init__(self, convert: Callable[[type], type]) -> None:
        super().__init__()
        self._convert = convert

    def copy(self, value: Any) -> Any:
        return _loads(self.dumps(value), self.shared)[0]

    def reducer_override(self, value: Any) -> Any:
        if value is _shared:
            return NotImplemented
        if isinstance(value, type):
            return self.share(self._convert(value))
        if isinstance(value, FunctionType | ModuleType):
            return self.share(value)
        if isinstance(value, ak.Array):
            layout = ak.to_packed(ak.materialize(value)).layout
            return self.share(ak.Array(layout, behavior=value.behavior))
        return self.share(value.copy()) if _is_numeric(value) else self.reduced(value)


def _is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject
