"""Short hashes that change when values, code or input files change, and only then."""

import copyreg
import dis
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hcol.columns.locations import stamp_of
from hcol.engine.filesets import load_fileset
from hcol.engine.source_code import is_library, source_digests
from hcol.errors import InputError
from hcol.files import sha256_of

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_MAX_PATH = 4096
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


def fingerprint(*values: Any) -> str:
    """A hash of JSON-like values, settings, arrays and other objects, the same in any process.

    A `Path` counts by the content of its file or folder, and an object that has a `fingerprint()`
    method by what that returns.

    >>> fingerprint({"pt": 20.0}) == fingerprint({"pt": 20.0}) != fingerprint({"pt": 45.0})
    True
    """
    return _Hasher(_content).finish(values)


def code_fingerprint(*code: Any) -> str:
    """A hash of the code that these modules, module names, classes, functions or objects use.

    It covers their source files, what those import, and the versions of libraries. A module given
    by name is not imported. Code that has no file, as in a notebook, counts by its bytecode.
    """
    hasher = _Hasher(_content)
    roots = [c if isinstance(c, str | ModuleType) or _is_code(c) else type(c) for c in code]
    for root in roots:
        name = root if isinstance(root, str) else module_of(root)
        hasher.own.add(name.partition(".")[0])
        if isinstance(root, str):
            if not source_digests([name], hasher.own):
                raise InputError(f"there is no Python module {name!r}")
            hasher.modules.add(name)
    return hasher.finish(roots)


def input_fingerprint(fileset: Any) -> str:
    """A hash of the datasets and of each file's name, size and time. No file is opened."""
    datasets = load_fileset(fileset)
    paths = [file.path for dataset in datasets.values() for file in dataset.files]
    # A remote file's stamp costs a round trip.
    with ThreadPoolExecutor(16) as threads:
        stamps = list(threads.map(stamp_or_none, paths))
    described = [(name, d.metadata, list(map(tuple, d.files))) for name, d in datasets.items()]
    return fingerprint(described, stamps)


def stamp_or_none(path: str) -> tuple[int | None, str] | None:
    try:
        return stamp_of(path)
    except (OSError, ValueError, ImportError):
        return None


def processor_fingerprint(processor: Any) -> tuple[str, list[str]]:
    """A hash of a processor's state and code, and the files that its state names.

    Those files are not hashed: only running the processor shows which it reads and which it writes.
    """
    hasher = _Hasher(str)
    hasher.own.add(module_of(processor).partition(".")[0])
    digest = hasher.finish(processor)
    named = (text for text in hasher.texts if os.path.isfile(text))  # noqa: PTH113
    return digest, sorted(str(Path(text).absolute()) for text in named)


def _content(path: PurePath) -> Any:
    file = Path(path)
    if file.is_dir():
        return {entry.name: _content(entry) for entry in sorted(file.iterdir())}
    return sha256_of(file) if file.is_file() else None


def _is_code(value: Any) -> bool:
    return isinstance(value, type | FunctionType)


def module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return (value if _is_code(value) else type(value)).__module__ or "builtins"


class _Hasher:
    """Walks values as pickle would, but to a hash that ignores set order and object identity."""

    def __init__(self, describe_path: Callable[[PurePath], Any]) -> None:
        self.modules: set[str] = set()
        self.own: set[str] = set()
        self.texts: set[str] = set()
        self._describe_path = describe_path
        self._open: list[int] = []
        self._code: dict[Any, bytes] = {}

    def finish(self, value: Any) -> str:
        digest = self.digest(value)
        sources = sorted(source_digests(self.modules - {"__main__"}, self.own).items())
        return hashlib.sha256(digest + repr(sources).encode()).hexdigest()[:24]

    def digest(self, value: Any) -> bytes:
        if type(value) in _SCALARS:
            if isinstance(value, str) and len(value) < _MAX_PATH:
                self.texts.add(value)
            data = value if isinstance(value, bytes) else ascii(value).encode()
            return hashlib.sha256(type(value).__name__.encode() + data).digest()
        if _is_code(value) and value in self._code:
            return self._code[value]
        if id(value) in self._open:
            return b"cycle %d" % self._open[::-1].index(id(value))
        self._open.append(id(value))
        digest = hashlib.sha256(b"".join(self._parts(value))).digest()
        self._open.pop()
        if _is_code(value):
            self._code[value] = digest
        return digest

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
            yield self.digest(self._describe(value))

    def _describe(self, value: Any) -> Any:
        """Simpler values that stand for this one."""
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return value.__name__
        if _is_code(value):
            return self._describe_code(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, PurePath):
            return "path", self._describe_path(value)
        if callable(getattr(type(value), "fingerprint", None)):
            return type(value), value.fingerprint()
        numpy, torch, awkward = map(sys.modules.get, ("numpy", "torch", "awkward"))
        if torch and isinstance(value, torch.Tensor):
            data = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8)
            return str(value.dtype), tuple(value.shape), data.numpy()
        if awkward and isinstance(value, awkward.Array):
            form, length, buffers = awkward.to_buffers(awkward.to_packed(value))
            return form.to_json(), length, buffers
        if numpy and type(value) is numpy.ndarray and not value.dtype.hasobject:
            return str(value.dtype), value.shape, value.tobytes()
        if callable(value) and inspect.isfunction(getattr(value, "__wrapped__", None)):
            return value.__wrapped__
        if isinstance(getattr(type(value), "model_fields", None), dict):
            # pydantic's own state also records which settings were left to their defaults.
            return type(value).__qualname__, dict(value)
        if isinstance(value, Mapping) and type(value).__module__ == "builtins":
            return dict(value)
        return _reduced(value)

    def _describe_code(self, code: Any) -> Any:
        module = module_of(code)
        self.modules.add(module)
        package = module.partition(".")[0]
        importable = "<" not in code.__qualname__
        if (package == "hcol" or (package != "__main__" and is_library(package))) and importable:
            return module, code.__qualname__
        # The code in memory counts too: it may have no file, or be older than its file.
        if isinstance(code, type):
            members = {name: _unwrapped(member) for name, member in vars(code).items()}
            kept = {
                name: member
                for name, member in members.items()
                if inspect.isfunction(member)
                or (not name.startswith(("__", "_abc")) and _counts(member, module))
            }
            return code.__qualname__, code.__bases__, sorted(kept.items())
        used = {name: code.__globals__.get(name) for name in sorted(_names_in(code.__code__))}
        used = {name: value for name, value in used.items() if _counts(value, module)}
        captured = [_held(cell) for cell in code.__closure__ or ()]
        return code.__code__, code.__defaults__, code.__kwdefaults__, captured, used


def _counts(value: Any, module: str) -> bool:
    """Whether a global or class attribute is hashed, or left to its module's source file."""
    if isinstance(value, ModuleType) or _is_code(value) or module == "__main__":
        return value is not None
    return type(value) in (*_SCALARS[1:], list, tuple, dict, set, frozenset)


def _unwrapped(member: Any) -> Any:
    for holder in ("__func__", "fget", "func"):
        if inspect.isfunction(function := getattr(member, holder, None)):
            return function
    return member


def _held(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    loads = (step for step in dis.get_instructions(code) if step.opname in _GLOBAL_LOADS)
    return frozenset(step.argval for step in loads).union(*inner)


def _reduced(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except (TypeError, RuntimeError, pickle.PicklingError):
        # Locks, open files and compiled handles hold no state that could be compared.
        return type(value)
    if isinstance(reduced, str):
        return reduced
    return type(value), [list(part) if isinstance(part, Iterator) else part for part in reduced]
