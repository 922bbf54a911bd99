"""Corrections from correctionlib files."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from hcol.columns.corrections.settings import Inputs, Lookup
from hcol.errors import InputError
from hcol.files import MAX_JSON_BYTES


class BoundLookup:
    """A `Lookup` with its file's bytes, so that a worker need not be able to reach the file."""

    def __init__(self, lookup: Lookup, stored: bytes, variations: Iterable[Inputs] = ()) -> None:
        self._lookup, self._stored = lookup, stored
        self._label = f"{lookup.file}: {lookup.correction}"
        types = {variable.name: variable.type for variable in self._correction().inputs}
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

    def evaluate(self, read: Callable[[str], np.ndarray], changes: Inputs | None = None) -> Any:
        """The correction at the values that `read` gives for each of `variables`."""
        correction, inputs = self._correction(), self._lookup.inputs | (changes or {})
        arguments: list[Any] = []
        for variable in correction.inputs:
            value = inputs[variable.name]
            if variable.type == "string":
                arguments.append(str(value))
            elif isinstance(value, str):
                arguments.append(read(value).astype(float if variable.type == "real" else int))
            else:
                arguments.append(float(value) if variable.type == "real" else value)
        if any(np.size(argument) == 0 for argument in arguments):
            return np.empty(0)
        try:
            values = correction.evaluate(*arguments)
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(f"{self._label} does not cover these events: {error}") from None
        if not np.isfinite(values).all():
            raise InputError(f"{self._label} is not finite for some of these events")
        return values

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
