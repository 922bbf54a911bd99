"""Evaluating one correction of a correctionlib file."""

import gzip
import io
import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from hcol.columns.corrections.inputs import EventValues
from hcol.columns.corrections.settings import Inputs, Lookup, ScaleFactor
from hcol.errors import InputError
from hcol.files import MAX_JSON_BYTES

#: What correctionlib says of a value that a table of categories lacks.
_NO_CATEGORY = re.compile(r"not available in Category for input argument (\d+)")


class BoundLookup:
    """A `Lookup` with its file's bytes, so that a worker need not be able to reach the file."""

    def __init__(self, lookup: Lookup, stored: bytes, variations: Iterable[Inputs] = ()) -> None:
        self._lookup, self._stored = lookup, stored
        self._label = f"{lookup.file}: {lookup.correction}"
        self._types = types = {each.name: each.type for each in self._correction().inputs}
        #: The branches and object variables that its inputs name.
        self.variables: list[str] = []
        for inputs in (lookup.inputs, *(lookup.inputs | changes for changes in variations)):
            if inputs.keys() != types.keys():
                raise InputError(
                    f"{self._label} takes the inputs {', '.join(types)}, but the settings give "
                    f"{', '.join(inputs) or 'none'}"
                )
            self.variables += [
                value
                for name, value in inputs.items()
                if isinstance(value, str) and types[name] != "string"
            ]

    def evaluate(self, read: EventValues, at: np.ndarray) -> np.ndarray:
        """The correction for the events or objects at these positions."""
        return self._evaluate(self._arguments(read, at, {}), len(at))

    def varied(
        self, read: EventValues, at: np.ndarray, changes: Inputs, nominal: np.ndarray
    ) -> np.ndarray:
        """With some inputs changed. A flavour that lacks this variation keeps its `nominal`."""
        arguments, result = self._arguments(read, at, changes), nominal.copy()
        whole = [n for n, each in enumerate(arguments) if np.ndim(each) and each.dtype.kind == "i"]
        groups = [np.arange(len(at))]
        for values in (arguments[number] for number in whole):
            groups = [g[values[g] == value] for g in groups for value in np.unique(values[g])]
        for group in groups:
            own = [each[group] if np.ndim(each) else each for each in arguments]
            try:
                result[group] = self._evaluate(own, len(group))
            except InputError as error:
                if not (lacking := _NO_CATEGORY.search(str(error))) or int(lacking[1]) not in whole:
                    raise
        return result

    def _arguments(self, read: EventValues, at: np.ndarray, changes: Inputs) -> list[Any]:
        inputs, clip, arguments = self._lookup.inputs | changes, self._lookup.clip, list[Any]()
        for name, kind in self._types.items():
            value: Any = inputs[name]
            if kind == "string":
                arguments.append(str(value))
                continue
            low, high = clip.get(name) or clip.get(value) or (None, None)
            value = read(value)[at].astype(float) if isinstance(value, str) else value
            # correctionlib puts NaN in the last bin. Momenta are looked up before any cut.
            if isinstance(self._lookup, ScaleFactor) and np.isnan(value).any():
                raise read.error(
                    f"{inputs[name]} is NaN for some objects, so {self._label} has no value for "
                    "them: leave them out with a cut, or with a range under `where`"
                )
            if low is not None:
                value = np.maximum(value, low)
            if high is not None:  # A bin does not hold its upper edge.
                value = np.minimum(value, np.nextafter(high, -np.inf))
            number = float if kind == "real" else int
            arguments.append(value.astype(number, copy=False) if np.ndim(value) else number(value))
        return arguments

    def _evaluate(self, arguments: list[Any], count: int) -> np.ndarray:
        if count == 0:
            return np.empty(0)
        try:
            values = self._correction().evaluate(*arguments)
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(
                f"{self._label} does not cover these events: {error}. Its arguments, from 0, are "
                f"{', '.join(self._types)}. Use `where` to leave objects out, or `clip` to hold an "
                "input in range"
            ) from None
        if not np.isfinite(values).all():
            raise InputError(f"{self._label} is not finite for some of these events")
        return np.broadcast_to(values, count)

    def _correction(self) -> Any:
        path, name = self._lookup.file, self._lookup.correction
        try:
            corrections = _parse(self._stored, path.suffix == ".gz")
        except (RuntimeError, ValueError, OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is not a correctionlib file: {error}") from None
        if name not in corrections:
            raise InputError(f"{path} has no correction {name!r}, only {', '.join(corrections)}")
        return corrections[name]


@lru_cache(maxsize=32)
def _parse(stored: bytes, compressed: bool) -> dict[str, Any]:
    from correctionlib import CorrectionSet

    stream = gzip.GzipFile(fileobj=io.BytesIO(stored)) if compressed else io.BytesIO(stored)
    content = stream.read(MAX_JSON_BYTES + 1)
    if len(content) > MAX_JSON_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_JSON_BYTES >> 20} MiB")
    corrections = CorrectionSet.from_string(content.decode("utf-8-sig"))
    return {**corrections, **corrections.compound}


def read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}, named under corrections, cannot be read: {error.strerror}"
        ) from None
