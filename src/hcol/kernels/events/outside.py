"""All that a translation takes from outside the function's text: columns, arguments and globals.

Each is reached by a step from an earlier one. A later call takes the same steps from its own
function and arguments, and may use the translation only if each leads to the same form.
"""

import builtins
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from enum import Enum
from functools import cached_property, partial
from operator import attrgetter
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from hcol.kernels.events.values import NUMBERS, Literal, Value

MISSING, _NOTHING = object(), object()
_UNCHANGING = ("constant", "variable", "library", "module")
#: A longer list of numbers is read from memory, and not written into the code.
_LONGEST_WRITTEN_OUT = 12
_LIBRARIES = ("builtins", "math", "numpy", "itertools", "operator", "_operator")


class Column(ABC):
    """One level of nested data. Its `form` is one of these, and says which buffers it has.

    | form                        | buffers                          | children       |
    |-----------------------------|----------------------------------|----------------|
    | "numbers", type             | values                           |                |
    | "lists"                     | starts, stops                    | 0              |
    | "indexed", may be negative  | index                            | 0              |
    | "union", count              | tags, index                      | 0, 1, ...      |
    | "records", serial, is polar | px, py, pz, energy, if polar     | by field       |
    | "unusable", what it holds   |                                  |                |
    """

    form: tuple[Any, ...]
    fields: tuple[str, ...] = ()

    @abstractmethod
    def child(self, name: Any) -> Any: ...

    @abstractmethod
    def buffer(self, name: str) -> np.ndarray: ...

    def behaviour(self, name: str) -> str | tuple[str, Any]:
        """What an attribute of its records is, as `Objects` takes it, with what that needs."""
        return "absent"


class _Table(Column):
    """A NumPy array, or a list of Python's numbers, whose first axis is that of the column."""

    def __init__(self, array: np.ndarray, kind: type) -> None:
        self._array, self._kind = array, kind
        self.form = ("lists",) if array.ndim > 1 else ("numbers", kind)

    def child(self, name: Any) -> Column:
        rows, width, *rest = self._array.shape
        return _Table(self._array.reshape(rows * width, *rest), self._kind)

    def buffer(self, name: str) -> np.ndarray:
        if name == "values":
            return np.ascontiguousarray(self._array, self._kind)
        return (np.arange(len(self._array)) + (name == "stops")) * self._array.shape[1]


def _global(function: FunctionType, name: str) -> Any:
    if function.__closure__ and name in function.__code__.co_freevars:
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        try:
            return cell.cell_contents
        except ValueError:
            return MISSING
    found = function.__globals__.get(name, MISSING)
    return getattr(builtins, name, MISSING) if found is MISSING else found


def _default(function: FunctionType, name: str) -> Any:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    return (defaults | (function.__kwdefaults__ or {})).get(name, MISSING)


def _table(values: Any, _: Any) -> Column:
    kind = values.dtype.type if isinstance(values, np.ndarray) else type(values[0])
    return _Table(np.asarray(values)[None], kind)


_STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "argument": lambda arguments, name: arguments[name],
    "own": lambda _, function: function,
    "global": _global,
    "default": _default,
    "attribute": lambda owner, name: getattr(owner, name, MISSING),
    "item": lambda owner, key: owner[key],
    "member": lambda owner, index: sorted(owner, key=repr)[index],
    "table": _table,
    "child": lambda column, name: column.child(name),
    "has": lambda column, name: name in column.fields,
    "behaviour": lambda column, name: column.behaviour(name),
}


def _form(value: Any, is_variable: bool) -> tuple[Any, ...]:
    """All that a translation may rely on in a value, without taking another step."""
    kind = type(value)
    if value is MISSING:
        return ("missing",)
    if kind is FunctionType and (value.__module__ or "").partition(".")[0] not in _LIBRARIES:
        return "function", value.__code__, value.__code__.co_filename
    if isinstance(value, Column):
        return value.form
    fits = kind in NUMBERS and (kind is not int or abs(value) < 2**63)
    if is_variable and fits and kind not in (bool, np.bool_):
        return "variable", kind
    if isinstance(value, Enum) and isinstance(value, int):
        return "constant", Literal(int(value))
    if value is None or kind in NUMBERS or isinstance(value, str | Enum):
        return "constant", Literal(value)
    if kind is np.ndarray and value.ndim and value.dtype.type in NUMBERS:
        return ("table",)
    if isinstance(value, list | tuple):
        kinds = set(map(type, value))
        if len(value) > _LONGEST_WRITTEN_OUT and len(kinds) == 1 and kinds <= {*NUMBERS}:
            return ("table",)
        return "tuple", len(value), getattr(value, "_fields", None), isinstance(value, list)
    if isinstance(value, set | frozenset):
        return "set", len(value)
    is_dict = isinstance(value, Mapping) and not hasattr(value, "__missing__")
    if is_dict and all(type(key) in NUMBERS or isinstance(key, str) for key in value):
        return "dict", tuple(map(Literal, value))
    if isinstance(value, range):
        return "range", value.start, value.step, len(value)
    return _code_form(value)


def _code_form(value: Any) -> tuple[Any, ...]:
    kind, name = type(value), getattr(value, "__name__", None)
    if isinstance(value, MethodType | partial | ModuleType):
        return (kind.__name__,)
    home = str(getattr(value, "__module__", "")).partition(".")[0]
    if isinstance(name, str) and (isinstance(value, np.ufunc) or home in _LIBRARIES):
        home = "numpy" if isinstance(value, np.ufunc) else home
        if getattr(__import__(home), name, None) is value:
            return "library", f"{home.lstrip('_')}.{name}", value
    if isinstance(value, FunctionType):
        return "function", value.__code__, value.__code__.co_filename
    is_compiled = kind.__module__.startswith(("hcol.", "numba."))
    if is_compiled and inspect.isfunction(getattr(value, "__wrapped__", None)):
        return ("wrapper",)
    if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        return "named tuple", value._fields
    return "object", f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


class Outside:
    """The steps of one translation. A key is a step's number, and key 0 is the arguments."""

    def __init__(self, arguments: Mapping[Any, Any]) -> None:
        self.values: list[Any] = [arguments]
        self.forms: list[tuple[Any, ...]] = [("arguments",)]
        self._keys: dict[tuple[int, str, Hashable], int] = {}
        # The numbers among the arguments are given to each call, so a new cut compiles nothing.
        self._is_variable = [False]
        #: The keys of hcol's own functions and all that they lead to, which cannot change.
        self._own: set[int] = set()
        #: By key, a value whose form need not be worked out again if a call has the very same one.
        self._same: list[Any] = [_NOTHING]

    def step(self, start: int, how: str, name: Hashable = None) -> int:
        if (start, how, name) not in self._keys:
            value = _STEPS[how](self.values[start], name)
            is_variable = how in ("attribute", "item") and self._is_variable[start]
            self._keys[start, how, name] = len(self.values)
            self._is_variable.append(is_variable or how == "argument")
            if how == "own" or start in self._own:
                self._own.add(len(self.values))
            self.values.append(value)
            self.forms.append(_form(value, self._is_variable[-1]))
            is_kept = len(self._same) in self._own or self.forms[-1][0] in _UNCHANGING
            self._same.append(value if is_kept else _NOTHING)
        return self._keys[start, how, name]

    def path_to(self, key: int) -> list[int]:
        """The keys that lead to a key, from an argument's to its own."""
        starts = {each: start for (start, _, _), each in self._keys.items()}
        path = [key]
        while starts[path[0]]:
            path.insert(0, starts[path[0]])
        return path

    def form_of(self, value: Value) -> tuple[Any, ...]:
        return self.forms[value.static] if value.kind == "outside" else ("inside",)

    def pin(self, key: int) -> None:
        """Make a number among the arguments a constant, since the code's shape depends on it."""
        self._is_variable[key] = False
        self.forms[key] = _form(self.values[key], is_variable=False)

    def retraced(self, arguments: Mapping[Any, Any]) -> list[Any] | None:
        """The values of another call by their keys, or None if it needs another translation."""
        values, same = [arguments, *self._same[1:]], self._same
        for key, step, start, name, form_of, form in self._steps:
            values[key] = value = step(values[start], name)
            if value is not same[key] and form_of(value) != form:
                return None
        return values

    @cached_property
    def _steps(self) -> list[tuple[Any, ...]]:
        steps = []
        for (start, how, name), key in self._keys.items():
            if key not in self._own:
                form_of = partial(_form, is_variable=self._is_variable[key])
                form_of = attrgetter("form") if how == "child" else form_of  # type: ignore[assignment]
                steps.append((key, _STEPS[how], start, name, form_of, self.forms[key]))
        return steps
