"""The user's code as this process has loaded it, which may be older than its files.

It serves as evidence against a stored chunk or a worker, and is never a reason to trust either.
"""

import inspect
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from zipimport import zipimporter

import cloudpickle
import numpy as np

from hcol.bytecode import names_in
from hcol.engine.fingerprints import Hasher, captured, fingerprint, has_own_fingerprint
from hcol.engine.source_code import (
    file_digest,
    imported_digest,
    is_library,
    settings_of,
    source_digests,
    was_reinstalled,
)

_COMPILER = f"{sys.version_info} {sys.flags.optimize}"
_STARTUP = {"sitecustomize", "usercustomize"}


class Import(NamedTuple):
    """One of the user's modules, in hashes that another process can compare with its own."""

    #: Empty for a library, which may rightly be another version elsewhere.
    file: str
    #: Of its functions, and of the settings that it writes out, by name.
    written: dict[str, str]
    #: Of the settings that it works out when it is imported, which may depend on the machine.
    computed: dict[str, str]
    #: Whether the code that is to run imports it, as far as its source shows.
    is_needed: bool = False
    #: The names that this code uses, which are the ones that count.
    used: frozenset[str] = frozenset()


class LoadedCode(Hasher):
    """Walks an object's state, and the user's functions and classes that it leads to."""

    def __init__(self, root: Any) -> None:
        super().__init__()
        self._modules: set[str] = set()
        self._names: set[str] = set()
        self._definitions: set[bytes] = set()
        self._plain = _Plain()
        self._arguments: list[Namespace] = []
        # A package that was installed is still the user's if the processor itself comes from it.
        self._own = {_home(root).partition(".")[0]} - sys.stdlib_module_names
        #: A hash of the object's own `fingerprint()`, or else of its attributes.
        self.state = fingerprint(root.fingerprint()) if has_own_fingerprint(root) else ""
        self.state = self.state or self.text(root)
        self.digest(root)

    @property
    def code(self) -> str:
        """A hash of the code in memory, of the files that it came from, and of their imports."""
        loaded = [
            import_of(name, self._names) for name in sorted(self._modules) if self._is_users(name)
        ]
        settings = [(each.written, each.computed) for each in filter(None, loaded)]
        # Of a command line, only the options that the code names: `--resume` is none of them.
        options = [{k: v for k, v in vars(a).items() if k in self._names} for a in self._arguments]
        sources = sorted(self.sources().items())
        return fingerprint(self._definitions, sources, settings, _Plain().text(options))

    def sources(self) -> dict[str, str]:
        return source_digests(self._modules, self._own)

    def imports(self) -> dict[str, Import]:
        """Each module of the user's that this process has imported, and all that the code would."""
        needed, used = self.sources(), frozenset(self._names)
        travelling = tuple(f"{name}." for name in cloudpickle.list_registry_pickle_by_value())
        found = {name: Import("", {}, {}) for name in needed if name != "hcol" and needed[name]}
        for name in filter(self._is_users, {*needed, *sys.modules} - _STARTUP):
            if (held := import_of(name, self._names) or Import(needed.get(name, ""), {}, {})).file:
                found[name] = held._replace(is_needed=name in needed, used=used)
        return {name: held for name, held in found.items() if not f"{name}.".startswith(travelling)}

    def describe(self, value: Any) -> Any:
        if isinstance(value, Namespace):
            return {name: option for name, option in vars(value).items() if name != "resume"}
        if isinstance(value, PurePath):
            return "path", str(value)
        if isinstance(value, ModuleType | type | FunctionType):
            self._modules.add(home := _home(value))
            name = getattr(value, "__qualname__", "")
            if name and self._is_users(home, scripts=True):
                definition = self._class(value) if isinstance(value, type) else self._body(value)
                self._definitions.add(self.digest(definition))
                return definition
            # A library's decorator holds the user's function.
            return home, name, captured(value) if isinstance(value, FunctionType) else None
        if has_own_fingerprint(value):
            self._follow(getattr(value, "__dict__", {}).values())
        return super().describe(value)

    def _body(self, function: Any) -> Any:
        loads, imports, names = names_in(function.__code__)
        self._modules |= imports
        self._names |= names
        used = [function.__globals__.get(name) for name in sorted(loads)]
        is_script = function.__globals__.get("__name__") == "__main__"
        held = [function.__defaults__, function.__kwdefaults__, *captured(function)]
        reached = held + used
        for module in reached:
            if isinstance(module, ModuleType) and self._is_users(module.__name__):
                members = [vars(module)[name] for name in sorted(names & vars(module).keys())]
                reached += [m for m in members if not any(m is other for other in reached)]
        self._follow(reached)
        # A script has no file that could stand for its values.
        self._arguments += [value for value in held + used if isinstance(value, Namespace)]
        return function.__code__, self._plain.digest(held + used * is_script)

    def _class(self, kind: type) -> Any:
        members = {
            name: member
            for name, member in _members(kind)
            # attrs writes a number of this process into its `__hash__`.
            if (inspect.isfunction(member) and name != "__hash__")
            or not name.startswith(("__", "_abc"))
        }
        self._follow([*members.values(), *kind.__bases__])
        is_script = kind.__module__ == "__main__" or "<" in kind.__qualname__
        values = self._plain.digest(members) if is_script else None
        code = {name: getattr(m, "__code__", None) for name, m in members.items()}
        return kind.__qualname__, [base.__qualname__ for base in kind.__bases__], code, values

    def _follow(self, values: Iterable[Any]) -> None:
        """Take note of the code that the values hold, while their data count for nothing."""
        for each in values:
            # It may be anything that a module holds, such as a client or a whole framework.
            with suppress(Exception):
                self.digest(each)

    def _is_users(self, module: str, scripts: bool = False) -> bool:
        package = module.partition(".")[0]
        if package in ("__main__", "__mp_main__"):
            return scripts
        return _is_outside(module) or package in self._own - {"hcol"}


def import_of(name: str, used: set[str]) -> Import | None:
    """What this process holds of a module under the names in `used`; None if not imported."""
    if not (file := imported_digest(name)):
        return None
    module, (literals, changing) = sys.modules[name], settings_of(name)
    found, plain = Import(file, {}, {}), _Plain(portable=True)
    # pytest's loader, for one, rewrites the functions.
    is_as_written = type(module.__loader__) in (SourceFileLoader, zipimporter)
    for key, value in list(vars(module).items()):
        value = getattr(value, "__dict__", {}).get("__wrapped__", value)
        if not isinstance(value, type | FunctionType):
            if key in used and key not in changing and not key.startswith("__"):
                kept, hasher = (
                    (found.written, _Plain()) if key in literals else (found.computed, plain)
                )
                kept[key] = hasher.text(value)
        elif is_as_written and (_home(value) == name or _is_outside(_home(value))):
            members = dict(_members(value)) if isinstance(value, type) else {"": value}
            functions = [member for member in members.values() if _is_from_a_file(member)]
            found.written[f"{key} {_COMPILER}"] = _code_digest(*(f.__code__ for f in functions))
            values = {n: members[n] for n in used & members.keys() if f".{n}" not in changing}
            values["defaults"] = tuple(
                (f.__defaults__, *(f.__kwdefaults__ or {}).values()) for f in functions
            )
            found.computed.update(
                {f"{key} {n}": plain.text(_unchangeable([values[n]])) for n in sorted(values)}
            )
    return found


def _unchangeable(values: Iterable[Any]) -> list[Any]:
    """A list or a dict that is a default or a class's attribute is often a cache."""
    kinds = int | float | str | frozenset
    return [
        _unchangeable(v) if type(v) is tuple else v for v in values if isinstance(v, kinds | tuple)
    ]


def _is_outside(module: str) -> bool:
    package = module.partition(".")[0]
    return package not in ("hcol", "__main__", "__mp_main__") and not is_library(package)


# A client's hashes when this process imported a module for it, or last found it the same.
_agreed: dict[str, tuple[ModuleSpec | None, dict[str, str]]] = {}


def difference(name: str, theirs: Import, *, is_new: bool) -> str | None:
    """The name of something that differs in a module as this process has, or would, import it."""
    if not theirs.file:
        return name if was_reinstalled(name) and name in sys.modules else None
    ours = import_of(name, set(theirs.used))
    if ours is None:
        return name if theirs.is_needed and file_digest(name) not in (None, theirs.file) else None
    spec = sys.modules[name].__spec__
    then, agreed = _agreed.get(name, (None, {}))
    if then is not spec:
        agreed = theirs.computed if is_new else {}
    held, wanted = ours.written | ours.computed | agreed, theirs.written | theirs.computed
    for key, digest in wanted.items():
        if held.get(key, digest) != digest:
            return f"{name}.{key.split()[0]}"
    if ours.file != theirs.file:
        return name
    _agreed[name] = spec, agreed | wanted
    return None


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__") or "__main__"
    return (value if isinstance(value, type) else type(value)).__module__ or "builtins"


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """A class's own attributes, with the function in place of a property or a static method."""
    for name, member in sorted(vars(kind).items()):
        inner = (getattr(member, holder, None) for holder in ("__func__", "fget", "func"))
        yield name, next(filter(inspect.isfunction, inner), member)


def _is_from_a_file(value: Any) -> bool:
    return inspect.isfunction(value) and not value.__code__.co_filename.startswith("<")


@lru_cache(maxsize=4096)
def _code_digest(*code: CodeType) -> str:
    return fingerprint(code)


class _Plain(Hasher):
    """Hashes the numbers, text and arrays in a value, and not other objects, such as a logger."""

    def __init__(self, portable: bool = False) -> None:
        """`portable` leaves out paths and the order of names, which processes may not share."""
        super().__init__()
        self._is_portable = portable

    def digest(self, value: Any) -> bytes:
        if self._is_portable and isinstance(value, str) and "/" in value:
            value = None
        if self._is_portable and type(value) is list and {*map(type, value)} == {str}:
            value = sorted(value)
        return super().digest(value)

    def describe(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.generic | np.ndarray | Enum):
            return super().describe(value)
        if isinstance(value, dict | list | tuple):
            return dict(value) if isinstance(value, dict) else list(value)
        attrs = [field.name for field in getattr(kind, "__attrs_attrs__", ())]
        fields = getattr(kind, "__dataclass_fields__", getattr(kind, "model_fields", attrs))
        names = vars(value) if isinstance(value, SimpleNamespace) else fields
        return {name: getattr(value, name, None) for name in names}
