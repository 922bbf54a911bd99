"""A whole function of one event: the loop over the events, and the columns of its results."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.kernels.events.flow import Lessons, Line, Refusal, Restart, Unreachable
from hcol.kernels.events.outside import Outside
from hcol.kernels.events.program import Assembly, Operand, Register
from hcol.kernels.events.syntax import Syntax
from hcol.kernels.events.values import (
    BOOLEANS,
    FLOATS,
    NONE,
    Value,
    alternatives,
    as_number,
    described,
    widened,
)

#: The reason to stop that is no failure: the event is done again with longer results.
NEEDS_RESULTS = "results"
#: Among a call's arguments, the function has this name. The others have their position or keyword.
FUNCTION = "<function>"
_MOST_RESTARTS = 200
#: How many events early their objects are asked for.
_AHEAD = 6
_OF_OBJECTS = ["records", "lists", "records", "numbers"]


class Result(NamedTuple):
    """The columns for what a function gives: numbers of one type, or records."""

    path: tuple[Any, ...]
    may_be_none: bool
    dtype: Any = None
    #: By name, or by position for a tuple.
    fields: Mapping[Any, "Result"] | None = None


class Translation(NamedTuple):
    outside: Outside
    listing: Assembly
    result: Result
    yields: bool
    #: The name and the type of each buffer of `result`.
    columns: tuple[tuple[Any, Any], ...]


def translate(arguments: Mapping[Any, Any], events: int | str) -> Translation:
    """`arguments[events]` is the `Column` of the events."""
    outside, lessons = Outside(arguments), Lessons()
    try:
        for _ in range(_MOST_RESTARTS):
            with suppress(Restart):
                return _Translator(outside, lessons).run(events)
        reason, line = "the types of its values never settle: keep numbers in its lists", None
    except RecursionError:
        reason, line = "it is nested too deeply, or calls itself: use a loop", None
    except Refusal as error:
        reason, line = error.args
    name = arguments[FUNCTION].__name__
    raise InputError(f"{name} cannot be compiled: {reason}" + (f"\n{line}" if line else ""))


class _Translator(Syntax):
    def run(self, events: int | str) -> Translation:
        given = {name: self.outside.step(0, "argument", name) for name in self.outside.values[0]}
        function, column = given.pop(FUNCTION), given.pop(events)
        closure = self.closure_of(function)
        self.line = Line(closure.file, closure.node.lineno)
        first, written = self.input(("first",)), self.copy(self.input(("written",)))
        self.set(self.stamp, "copy", 0)

        def append(value: Value) -> None:
            is_full = self.integer("compare >=", written, self.input(("room",)))
            self.stop_if(is_full, NEEDS_RESULTS)
            # With a step of 0 the results are only counted, and overwrite each other.
            self._give(value, self.integer("mul", written, self.input(("step",))))
            self.set(written, "add", written, 1)

        def one_event(count: Register) -> None:
            row = self.integer("add", first, count)
            self.do("store int64", self.input(("progress",)), 0, row)
            self.set(self.free, "copy", 0)
            values = {name: self.taken(key) for name, key in given.items()}
            values[events] = self.entry(column, row)
            named: Any = {name: values.pop(name) for name in list(values) if isinstance(name, str)}
            value = self.call(Value("outside", function), [*map(values.get, sorted(values))], named)  # type: ignore[list-item]
            if closure.is_generator:
                self.resume(value, append)
                self.do(
                    "store int64", self.input(("offsets",)), self.integer("add", row, 1), written
                )
            else:
                self._give(value, row)
            self._ask_ahead(column, row)

        with suppress(Unreachable):
            self.count(lambda: self.integer("sub", self.input(("last",)), first), one_event)
            self.do("finish")
        result = self._result((), [self.lessons.result] if self.lessons.result else [])
        columns = tuple(_columns(result))
        return Translation(self.outside, self.listing(), result, closure.is_generator, columns)

    def _ask_ahead(self, events: int, row: Register) -> None:
        """After a mask, events lie apart, and the CPU cannot foresee where their objects are."""
        forms = self.outside.forms
        if forms[events] != ("indexed", False):
            return
        ahead = self.integer("add", row, _AHEAD)
        ahead = self.select(self.integer("compare <", ahead, self.input(("last",))), ahead, row)
        event = self.load(events, "index", ahead)
        for meaning in list(self.inputs):
            if meaning[0] == "buffer" and meaning[2] == "values":
                path = self.outside.path_to(meaning[1])
                if path[:1] == [events] and [forms[key][0] for key in path[1:]] == _OF_OBJECTS:
                    first = self.load(path[2], "starts", event)
                    self.do(f"prefetch {np.dtype(forms[path[4]][1])}", self.input(meaning), first)

    def _give(self, value: Value, index: Operand) -> None:
        known, self.lessons.result = self.lessons.result, widened(self.lessons.result, value)
        result = self._result((), [self.lessons.result])
        if known is not None and known != self.lessons.result:
            raise Restart
        self._write(result, value, index)

    def _result(self, path: tuple[Any, ...], shapes: list[Value]) -> Result:
        options = [each for shape in shapes for each in alternatives(shape)]
        present = [each for each in options if each != NONE]
        may_be_none = len(present) < len(options)
        if all(each.kind == "number" for each in present):
            return Result(path, may_be_none, dtype=_common([each.static for each in present]))
        items = list(map(_fields, present))
        names = list(dict.fromkeys(name for each in items for name in each))
        if not all(items) or {*map(type, names)} not in ({str}, {int}):
            found = " or ".join(dict.fromkeys(map(described, present)))
            self.refuse(
                f"it gives {found}{f' under {path[-1]!r}' if path else ''}, and must give "
                "a number, a dict of numbers with strings for keys, or None. For a list, `yield` "
                "each item; for an object, give its index or its fields"
            )
        fields = {n: self._result((*path, n), [e.get(n, NONE) for e in items]) for n in names}
        return Result(path, may_be_none, fields=fields)

    def _write(self, result: Result, value: Value, index: Operand) -> None:
        def use(each: Value) -> None:
            if each == NONE:
                return
            if result.may_be_none:
                self.do("store int8", self.input(("present", result.path)), index, 1)
            if result.fields:
                for name, item in _fields(each).items():
                    self._write(result.fields[name], item, index)
            else:
                operand = self.converted(as_number(each), result.dtype)
                address = self.input(("values", result.path))
                self.do(f"store {np.dtype(result.dtype)}", address, index, operand)

        self.split(value, use)


def _columns(result: Result) -> Iterator[tuple[Any, Any]]:
    if result.may_be_none:
        yield ("present", result.path), np.int8
    if not result.fields:
        yield ("values", result.path), result.dtype
    for each in (result.fields or {}).values():
        yield from _columns(each)


def _fields(value: Value) -> dict[Any, Value]:
    if value.kind == "dict":
        return dict(zip((key.static.value for key in value.static), value.parts, strict=True))
    if value.kind == "tuple":
        return dict(zip(value.static or range(len(value.parts)), value.parts, strict=True))
    return {}


def _common(kinds: list[type]) -> type:
    """A type that holds each of these exactly, as far as one can."""
    if len(set(kinds)) == 1:
        return np.dtype(kinds[0]).type
    if not kinds or any(kind in FLOATS for kind in kinds):
        return np.float64
    if all(kind in BOOLEANS for kind in kinds):
        return np.bool_
    return np.uint64 if np.uint64 in kinds else np.int64
