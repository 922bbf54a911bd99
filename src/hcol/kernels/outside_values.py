"""All that a compiled function takes from outside itself, and that numba freezes into its code."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from hcol.bytecode import names_in
from hcol.kernels.numba_internals import overloads_of

#: numba compiles these libraries' functions from its own code, and its version is in the cache.
_BUILT_IN = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.generic)
#: numba copies an array up to this size into the code, and reads a larger one where it lies.
_FROZEN_BYTES = 10**6
# What each function read when it was first compiled here, which its callers then get too.
_first_read: dict[FunctionType, list[tuple[str, bytes]] | None] = {}


class OutsideValues:
    """A function's code, its callees' code, and the values that any of them reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._hash = hashlib.sha256(np.__version__.encode())
        self.definitions: dict[Any, int] = {}
        self._watched: list[tuple[str, Callable[[], Any], Any, bytes]] = []
        self._is_known = True
        self._hash.update(self._described(function))

    @property
    def digest(self) -> str | None:
        """None if something is read whose changes could not be told."""
        return self._hash.hexdigest()[:16] if self._is_known else None

    def changed(self) -> str | None:
        """The name of a value, outside hcol, that is no longer what it was."""
        for label, get, held, before in self._watched:
            now = get()
            if now is not held and (callable(now) or self._described(now) != before):
                return label
        return None

    def _described(self, value: Any) -> bytes:
        if isinstance(value, (*_PLAIN, np.dtype, numba.types.Type, ir.Type)):
            return f"{type(value).__name__} {value!r}".encode()
        if isinstance(value, np.ndarray):
            return f"{value.dtype} {value.shape}".encode() + value.tobytes()
        if isinstance(value, tuple | list):
            items = [hashlib.sha256(self._described(item)).digest() for item in value]
            return b"".join([repr(getattr(value, "_fields", "items")).encode(), *items])
        if isinstance(value, frozenset):
            return self._described(sorted(map(self._described, value)))
        if isinstance(value, Mapping):
            return self._described(list(value.items()))
        if isinstance(value, Enum):
            return self._described((value.name, value.value))
        if isinstance(value, CodeType):
            return self._described((value.co_code, value.co_consts, value.co_names))
        if isinstance(value, ModuleType):
            return value.__name__.encode()
        inner = getattr(value, "__wrapped__", None)
        if inspect.isfunction(inner) and type(value).__module__.startswith("numba."):
            if getattr(value, "signatures", None):
                _first_read.setdefault(inner, None)  # compiled already, from who knows what values
            options = getattr(value, "targetoptions", {}), getattr(value, "locals", {})
            return repr(_sorted(options)).encode() + self._described(inner)
        home = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
        if isinstance(value, np.ufunc) or (home in _BUILT_IN and _is_named(value)):
            return f"{home} {value.__name__}".encode()
        if isinstance(value, FunctionType | type):
            if value not in self.definitions:
                self.definitions[value] = len(self.definitions)
                self._add(value)
            return b"definition %d" % self.definitions[value]
        self._is_known = False
        return b""

    def _add(self, definition: Any) -> None:
        # The file stands for what no name leads to, such as the overloads of an operator.
        self._hash.update(_file_digest(definition.__module__))
        if isinstance(definition, type):
            members = getattr(definition, "__members__", None)
            self._hash.update(self._described(members or getattr(definition, "_fields", None)))
            self._is_known &= issubclass(definition, tuple | Enum | BaseException) or (
                definition.__module__.startswith("hcol.")
            )
            return
        read = []
        for label, get in _reads(definition):
            self._hash.update(label.encode() + (described := self._described(value := get())))
            if not callable(value) and not isinstance(value, ModuleType):
                read.append((label, described))
            if not definition.__module__.startswith("hcol."):
                is_small = isinstance(value, np.ndarray) and value.nbytes <= _FROZEN_BYTES
                self._watched.append((label, get, None if is_small else value, described))
        self._is_known &= _first_read.setdefault(definition, read) == read
        body = definition.__code__, definition.__defaults__, overloads_of(definition)
        self._hash.update(self._described(body))


def _is_named(value: Any) -> bool:
    """A class or function of a library itself, not a closure that it made around something."""
    return "<" not in getattr(value, "__qualname__", "<")


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        value = set(map(repr, ((key, _sorted(item)) for key, item in value.items())))
    if isinstance(value, tuple):
        return list(map(_sorted, value))
    return sorted(value) if isinstance(value, set) else value


def _reads(function: FunctionType) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Each global, captured variable and attribute of a module that a function may read."""
    names, scope = names_in(function.__code__), function.__globals__
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    found: list[Any] = [(name, partial(getattr, cell, "cell_contents")) for name, cell in cells]
    found += [(name, partial(scope.get, name)) for name in sorted(names.globals & scope.keys())]
    modules = set()
    for label, get in found:
        yield label, get
        if isinstance(module := get(), ModuleType) and module not in modules:
            modules.add(module)
            if module.__name__.partition(".")[0] not in _BUILT_IN:
                used = sorted(names.every & vars(module).keys())
                found += [(f"{label}.{name}", partial(vars(module).get, name)) for name in used]


@cache
def _file_digest(module: str) -> bytes:
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").digest()
