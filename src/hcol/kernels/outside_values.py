"""All that a compiled function takes from outside itself, and that numba freezes into its code."""

import dis
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from hcol.kernels.numba_internals import overloads_of

#: numba compiles these libraries' functions from its own code, and its version is in the cache.
_BUILT_IN = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.generic)
# What each function read when it was first compiled here, which its callers then get too.
_first_read: dict[FunctionType, list[tuple[str, bytes]]] = {}


class OutsideValues:
    """A function's code, its callees' code, and the values that any of them reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._hash = hashlib.sha256(np.__version__.encode())
        self._functions: dict[Any, int] = {}
        self._watched: list[tuple[str, Mapping[str, Any], str, bytes]] = []
        self._is_known = True
        self._hash.update(self._described(function))

    @property
    def digest(self) -> str | None:
        """None if something is read whose changes could not be told."""
        return self._hash.hexdigest()[:16] if self._is_known else None

    def changed(self) -> str | None:
        """The name of a value, outside hcol, that is no longer what it was."""
        for label, holder, name, before in self._watched:
            if self._described(holder.get(name)) != before:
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
            options = getattr(value, "targetoptions", {}), getattr(value, "locals", {})
            return repr(_sorted(options)).encode() + self._described(inner)
        home = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
        if isinstance(value, np.ufunc) or (home in _BUILT_IN and _is_named(value)):
            return f"{home} {value.__name__}".encode()
        if isinstance(value, FunctionType | type):
            if value not in self._functions:
                self._functions[value] = len(self._functions)
                self._add(value)
            return b"definition %d" % self._functions[value]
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
        for label, holder, name in _reads(definition):
            value = holder.get(name)
            if not callable(value) and not isinstance(value, ModuleType):
                read.append((label, self._described(value)))
                if not definition.__module__.startswith("hcol."):
                    self._watched.append((label, holder, name, read[-1][1]))
            self._hash.update(self._described((name, value)))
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


class _Cell(Mapping[str, Any]):
    """A variable of an enclosing function, to be read as a global is."""

    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def __getitem__(self, name: str) -> Any:
        return self._cell.cell_contents

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def _reads(function: FunctionType) -> Iterator[tuple[str, Mapping[str, Any], str]]:
    """Each global, captured variable and attribute of a module that a function may read."""
    loads, attributes = _names_in(function.__code__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    found: list[tuple[str, Mapping[str, Any], str]] = [(n, _Cell(cell), n) for n, cell in cells]
    found += [(name, function.__globals__, name) for name in loads if name in function.__globals__]
    modules = set()
    for label, holder, name in found:
        yield label, holder, name
        module = holder[name]
        if isinstance(module, ModuleType) and module not in modules:
            modules.add(module)
            if module.__name__.partition(".")[0] not in _BUILT_IN:
                members = vars(module)
                found += [
                    (f"{label}.{each}", members, each) for each in attributes if each in members
                ]


@lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    loads = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    names = set(code.co_names)
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        more_loads, more_names = _names_in(inner)
        loads.update(more_loads)
        names.update(more_names)
    return sorted(loads), sorted(names)


@cache
def _file_digest(module: str) -> bytes:
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return hashlib.sha256(file.read_bytes() if file.is_file() else b"").digest()
