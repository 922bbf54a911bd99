"""The functions of Python, `math`, `itertools` and NumPy that can be called, and lists' methods."""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from hcol.kernels.events import prelude
from hcol.kernels.events.arithmetic import result_type
from hcol.kernels.events.flow import NoSuchField
from hcol.kernels.events.objects import Objects, truth_value
from hcol.kernels.events.program import Register
from hcol.kernels.events.values import (
    FALSE,
    FLOATS,
    NONE,
    NUMBERS,
    TRUE,
    Value,
    constant,
    number,
    tuple_of,
)

_MATH = [
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "pow", "hypot", "fabs", "copysign"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("asinh", "acosh", "atanh", "erf", "erfc", "gamma", "lgamma"),
]
_NUMPY_MATH = {name.replace("arc", "a"): name for name in dir(np) if name.startswith("arc")}
_NUMPY_MATH = {_NUMPY_MATH.get(name, name): name for name in [*_MATH, "floor", "ceil", "rint"]}
_IN_PRELUDE = {
    "builtins": "min max sum any all next enumerate reversed filter map zip sorted divmod",
    "itertools": "chain combinations combinations_with_replacement permutations product",
    "math": "prod degrees radians",
}
_POOLED = ("zip", "product", "combinations", "combinations_with_replacement", "permutations")
_CHANGING = ("append", "extend", "pop", "sort", "reverse")


class Library(Objects):
    def call_library(
        self, title: str, function: Any, arguments: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        home, _, name = title.partition(".")
        if name in _IN_PRELUDE.get(home, "").split():
            if name in _POOLED:
                arguments = self._pools(name, list(arguments), named)
            return self.own(getattr(prelude, f"{name}_"), *arguments, **named)
        if home == "builtins" and (native := getattr(self, f"_builtin_{name}", None)):
            self._check(name, native, arguments, named)
            return native(*arguments, **named)
        numerical = self._numerical(home, name, function)
        if numerical is None:
            way_out = "write it with loops, comprehensions and `math`"
            if name == "print":
                way_out = "to debug the function, call it on one event, as in `f(events[0])`"
            self.refuse(f"`{title.removeprefix('builtins.')}` cannot be compiled: {way_out}")
        self._check(name, numerical, arguments, named)
        return self.split_all(
            arguments, lambda *each: self.folded(function, *each) or numerical(*each)
        )

    def _check(self, name: str, function: Any, arguments: Sequence[Value], named: Any) -> None:
        try:
            inspect.signature(function).bind(*arguments, **named)
        except TypeError as error:
            self.refuse(f"`{name}` cannot be compiled with these arguments: {error}")

    def _pools(self, name: str, arguments: list[Value], named: dict[str, Value]) -> list[Value]:
        """These functions take their items when they are called, and make tuples of fixed size."""
        count = len(arguments) if name in ("zip", "product") else 1
        for index, each in enumerate(arguments):
            with self.at(index):
                if index >= count:
                    arguments[index] = constant(self.fixed(each, "the size of a combination"))
                elif name != "zip" or each.kind != "list":
                    arguments[index] = self.pool(each)
        for key in named.keys() & {"r", "repeat"}:
            named[key] = constant(self.fixed(named[key], "the size of a combination"))
        if "iterable" in named:
            named["iterable"] = self.pool(named["iterable"])
        return arguments

    def _numerical(self, home: str, name: str, function: Any) -> Callable[..., Value] | None:
        if function in NUMBERS:
            return lambda value, /: self.cast(function, value)
        if name in ("abs", "absolute"):
            return lambda value, /: self._absolute(function, value)
        if name in ("isnan", "isinf", "isfinite"):
            return partial(self._classified, name, bool if home == "math" else np.bool_)
        if home == "math" and name in ("floor", "ceil", "trunc"):
            return lambda value, /: self.cast(int, value, name)
        if function is round:
            return lambda value, /: self.cast(int, value, "rint")
        if function is pow:
            return lambda base, exponent, /: self.operate("pow", base, exponent)
        if home == "math" and name in _MATH:
            return lambda *values: self._math(name, values)
        if home == "numpy" and name in ("minimum", "maximum"):
            return lambda one, other, /: self._extreme(function, one, other)
        if home == "numpy" and (name := name.replace("power", "pow")) in _NUMPY_MATH:
            return lambda *values: self._ufunc(function, _NUMPY_MATH[name], values)
        return None

    def _absolute(self, function: Any, value: Value) -> Value:
        result = self.unary("abs", value)
        return result._replace(static=result_type(function, self.numeric(value).static))

    def _classified(self, name: str, kind: type, value: Value, /) -> Value:
        size = self.real("math fabs", self.converted(self.numeric(value), float))
        sign, other = {"isnan": ("!=", size), "isinf": ("==", math.inf)}.get(name, ("<", math.inf))
        return number(kind, self.integer(f"compare {sign}", size, other))

    def _math(self, name: str, values: Sequence[Value]) -> Value:
        operands = [self.converted(self.numeric(each), float) for each in values]
        apply = partial(self.mathematical, name, raises=True)
        if name == "hypot" and len(operands) > 2:
            return number(float, reduce(apply, operands))
        if name == "log" and len(operands) == 2:
            return self.calculate("truediv", *(number(float, apply(each)) for each in operands))
        if len(operands) != (count := 1 + (name in ("atan2", "copysign", "hypot", "pow"))):
            self.refuse(f"`math.{name}` takes {count} argument{'s' * (count > 1)}")
        return number(float, apply(*operands))

    def _ufunc(self, function: Any, name: str, values: Sequence[Value]) -> Value:
        values = [self.numeric(each) for each in values]
        kind = len(values) == function.nin and result_type(function, *(v.static for v in values))
        if kind not in FLOATS:
            self.refuse(f"`np.{function.__name__}` is compiled for {function.nin} float(s) only")
        operands = (self.converted(each, kind) for each in values)
        return self.rounded(kind, self.mathematical(name, *operands, raises=False))

    def _extreme(self, function: Any, one: Value, other: Value) -> Value:
        one, other = self.numeric(one), self.numeric(other)
        kind = result_type(function, one.static, other.static)
        one, other = (number(kind, self.converted(each, kind)) for each in (one, other))
        wins = self.compare_numbers(">" if function is np.maximum else "<", one, other)
        is_nan = self.compare_numbers("!=", one, one)
        is_first = self.integer("or_", wins.parts[0], is_nan.parts[0])
        return number(kind, self.select(is_first, one.parts[0], other.parts[0]))

    def _builtin_len(self, items: Value, /) -> Value:
        def use(each: Value) -> Value:
            length = self.length(each)
            return number(int, length) if isinstance(length, Register) else constant(length)

        return self.split(items, use)

    def _builtin_bool(self, value: Value, /) -> Value:
        return truth_value(self.truth(value))

    def _builtin_range(self, first: Value, stop: Any = None, step: Any = None, /) -> Value:
        start, stop = (first, stop) if stop else (constant(0), first)
        return self.range_of(self.whole(start), self.whole(stop), self.whole(step) if step else 1)

    def _builtin_list(self, items: Any = None, /) -> Value:
        return self.as_list(items or tuple_of())

    def _builtin_tuple(self, items: Value, /) -> Value:
        if items.kind != "tuple":
            self.refuse("a tuple's length must be the same in every event: use a list")
        return tuple_of(*items.parts)

    def _builtin_dict(self, /, **named: Value) -> Value:
        return Value("dict", tuple(map(constant, named)), tuple(named.values()))

    def _builtin_isinstance(self, value: Value, kind: Value, /) -> Value:
        form = self.outside.form_of(kind)
        if form[0] != "library" or value.kind not in ("constant", "list"):
            self.refuse("`isinstance` cannot be compiled for this: keep a flag beside the value")
        return constant(isinstance([] if value.kind == "list" else value.static.value, form[2]))

    def _builtin_getattr(self, owner: Value, name: Value, default: Any = None, /) -> Value:
        def use(one: Value, text: Value) -> Value:
            if default and self._builtin_hasattr(one, text) == FALSE:
                return default
            return self.attribute(one, self.fixed(text, "a field's name"))

        return self.split_all((owner, name), use)

    def _builtin_hasattr(self, owner: Value, name: Value, /) -> Value:
        def use(one: Value, text: Value) -> Value:
            wanted = self.fixed(text, "a field's name")
            if one.kind == "record" and self.role(one.static, wanted)[0] != "absent":
                return TRUE
            if one == NONE or one.kind == "record":
                return FALSE
            try:
                self.attribute(one, wanted)
            except NoSuchField:
                if one.kind != "outside":
                    raise
                return FALSE
            return TRUE

        return self.split_all((owner, name), use)

    def _view(self, value: Value, *kinds: Value, **named: Value) -> Value:
        types = [value.static, *(self.outside.form_of(each)[-1] for each in kinds), *named]
        if types not in ([np.float64, np.int64], [np.int64, np.float64]):
            self.refuse("`view` is compiled only from np.float64 to np.int64, and back")
        return number(types[1], self.set(Register(types[1] in FLOATS), "bitcast", *value.parts))

    def call_method(
        self, name: str, owner: Value, arguments: Sequence[Value], named: dict[str, Value]
    ) -> Value:
        if name == "view":
            return self._view(owner, *arguments, **named)
        if name in _CHANGING:
            self.will_change(owner)
        if owner.kind == "dict" and name != "get":
            self._check(name, lambda: None, arguments, named)
            pairs = tuple(map(tuple_of, owner.static, owner.parts))
            return tuple_of(*{"keys": owner.static, "values": owner.parts, "items": pairs}[name])
        if name == "append":
            self._check(name, lambda item, /: None, arguments, named)
            self.append(owner, *arguments)
            return NONE
        if name == "pop":
            self._check(name, lambda index=-1, /: None, arguments, named)
            return self.pop(owner, *arguments or [constant(-1)])
        function = prelude.dict_get if name == "get" else getattr(prelude, f"list_{name}")
        return self.own(function, owner, *arguments, **named)
