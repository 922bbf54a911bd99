"""Short hashes that change when values or input files change, and only then."""

import copyreg
import hashlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hcol.columns.io.locations import stamp_of
from hcol.engine.inputs.filesets import load_fileset
from hcol.files import at_hand, sha256_of

__all__ = ["fingerprint", "input_fingerprint"]

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...))


def fingerprint(*values: Any) -> str:
    """A hash of JSON-like values, settings, arrays and other objects, the same in any process.

    Args:
        *values: A `Path` counts by the content of its file or folder, and an object whose own
            class has a `fingerprint()` method by what that returns.

    Returns:
        24 hexadecimal digits.

    >>> fingerprint({"pt": 20.0}) == fingerprint({"pt": 20.0}) != fingerprint({"pt": 45.0})
    True
    """
    return Hasher().text(values)


def input_fingerprint(fileset: Any) -> str:
    """A hash of the datasets and of each file's name, size and time. No file is opened.

    Args:
        fileset: The input, in any form that `hcol.run` takes.

    Returns:
        24 hexadecimal digits.
    """
    datasets = load_fileset(fileset)
    paths = [file.path for dataset in datasets.values() for file in dataset.files]
    # A remote file's stamp costs a round trip.
    with ThreadPoolExecutor(16) as threads:
        stamps = list(threads.map(stamp_or_none, paths))
    described = [
        (name, d.metadata, list(map(tuple, d.files)), d.steps) for name, d in datasets.items()
    ]
    return fingerprint(described, stamps)


def rows_fingerprint(parts: Iterable[str], columns: Sequence[str] | None = None) -> str:
    """A hash of the rows in Parquet files, whatever their names and however they are divided."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    hashes: dict[tuple[str, str], Any] = defaultdict(hashlib.sha256)
    for part in parts:
        with pq.ParquetFile(at_hand(part)) as file:
            table = file.read(columns, use_threads=False)
        pending = [(name, table[name].combine_chunks()) for name in table.column_names]
        for name, values in pending:
            if isinstance(values, pa.StructArray):
                pending += [(f"{name}.{f.name}", values.field(f.name)) for f in values.type]
            elif isinstance(values, pa.FixedSizeListArray):
                pending.append((f"{name}[{values.type.list_size}]", values.flatten()))
            elif isinstance(values, pa.ListArray | pa.LargeListArray):
                pending += [(f"#{name}", values.value_lengths()), (f"{name}[]", values.flatten())]
            else:
                hashes[name, str(values.type)].update(values.to_numpy(zero_copy_only=False))
    return fingerprint(sorted((key, digest.digest()) for key, digest in hashes.items()))


def stamp_or_none(path: str) -> tuple[int | None, str] | None:
    try:
        return stamp_of(path)
    except (OSError, ValueError, ImportError):
        return None


def has_own_fingerprint(value: Any) -> bool:
    """An inherited `fingerprint()` does not count: it cannot know what a subclass adds."""
    try:
        return (
            "fingerprint" in vars(type(value))
            and not inspect.signature(value.fingerprint).bind().args
        )
    except TypeError:  # It is data, or another library's method that needs arguments.
        return False


class Hasher:
    """Walks values as pickle would, each once, to a hash that ignores set order and identity."""

    def __init__(self) -> None:
        # Each value is held, so that no later one can take its id.
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def text(self, value: Any, ending: str = "[]") -> str:
        """Generators' seeds are made of this, so for plain values it must never change."""
        return hashlib.sha256(self.digest(value) + ending.encode()).hexdigest()[:24]

    def digest(self, value: Any) -> bytes:
        if type(value) in _SCALARS:
            data = value if isinstance(value, bytes) else ascii(value).encode()
            return hashlib.sha256(type(value).__name__.encode() + data).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle %d" % len(self._seen)
            self._seen[id(value)] = value, hashlib.sha256(b"".join(self._parts(value))).digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[bytes]:
        if type(value) in (list, tuple):
            yield b"list"
            yield from map(self.digest, value)
        elif type(value) is dict:
            yield b"dict"
            yield from map(self.digest, value.items())
        elif isinstance(value, set | frozenset):
            yield b"set"
            yield from sorted(map(self.digest, value))
        else:
            yield self.digest(self.describe(value))

    def describe(self, value: Any) -> Any:
        """Simpler values that stand for this one."""
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type):
            return value.__module__, value.__qualname__
        if isinstance(value, FunctionType):
            return value.__code__, value.__defaults__, value.__kwdefaults__, captured(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, PurePath):
            return "path", _content(value)
        if has_own_fingerprint(value):
            return type(value), value.fingerprint()
        numpy, torch, awkward = map(sys.modules.get, ("numpy", "torch", "awkward"))
        if torch and isinstance(value, torch.Tensor):
            data = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
            return str(value.dtype), tuple(value.shape), data.numpy()
        if awkward and isinstance(value, awkward.Array):
            form, length, buffers = awkward.to_buffers(awkward.to_packed(value))
            return form.to_json(), length, buffers
        if numpy and type(value) is numpy.ndarray and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        if callable(value) and inspect.isfunction(getattr(value, "__wrapped__", None)):
            return value.__wrapped__
        if isinstance(getattr(type(value), "model_fields", None), dict):
            # pydantic's own state also records which settings were left to their defaults.
            return type(value).__qualname__, dict(value)
        if isinstance(value, Mapping) and type(value).__module__ == "builtins":
            return dict(value)
        return _reduced(value)


def captured(function: FunctionType) -> list[Any]:
    """The values in a function's closure; None for one that is not yet assigned."""
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            values.append(None)
    return values


def _content(path: PurePath) -> Any:
    file = Path(path)
    if file.is_dir():
        return {entry.name: _content(entry) for entry in sorted(file.iterdir())}
    return sha256_of(file) if file.is_file() else None


def _reduced(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        # Locks, open files and compiled handles hold no state that could be compared.
        return type(value)
    if isinstance(reduced, str):
        return reduced
    return type(value), [list(part) if isinstance(part, Iterator) else part for part in reduced]
