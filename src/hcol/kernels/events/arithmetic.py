"""The translator's numbers. Each operation has the type and the result that it has uncompiled.

So Python's own numbers give way to a stored type, as in NumPy, and raise where Python raises.
"""

import math
import operator
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hcol.kernels.events.flow import Flow
from hcol.kernels.events.program import Operand
from hcol.kernels.events.values import BOOLEANS, FLOATS, Value, as_number, constant, number

PYTHONS = (bool, int, float)
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_BITWISE = ("and_", "or_", "xor")


@cache
def result_type(function: Callable[..., Any], *kinds: type) -> Any:
    """What Python and NumPy give for these types, or None if they raise."""
    try:
        with warnings.catch_warnings(action="ignore"):
            kind = type(function(*(kind(1) for kind in kinds)))
    except TypeError:
        return None
    return np.float32 if kind is np.float16 else kind


class Arithmetic(Flow):
    def numeric(self, value: Value) -> Value:
        if (value := as_number(value)).kind != "number":
            self.reject(value, "this needs a number, and is given {}" + self.hint(value))
        return value

    def hint(self, value: Value) -> str:
        if value.kind == "collection":
            return ": take its items one at a time, as in `[j for j in event.Jet if j.pt > 30]`"
        return ""

    def whole(self, value: Value) -> Operand:
        """The register of an index or a count."""

        def use(each: Value) -> Value:
            if (each := self.numeric(each)).static in FLOATS:
                self.fail(TypeError, "an index or a count must be an integer, and this is a float")
            return number(int, each.parts[0])

        return self.split(value, use).parts[0]

    def converted(self, value: Value, kind: type) -> Operand:
        """A number's operand as NumPy would promote it to `kind`."""
        (operand,), old = value.parts, value.static
        if kind in FLOATS and old not in FLOATS:
            operand = self.real("uitofp" if old is np.uint64 else "sitofp", operand)
        if kind is np.float32 and old is not kind:
            return self.real("single", operand)
        if old is int and kind not in FLOATS:
            self._check_fit(operand, kind)
        return operand

    def _check_fit(self, operand: Operand, kind: Any) -> None:
        if kind not in (int, np.int64, *BOOLEANS):
            low, high = int(np.iinfo(kind).min), min(int(np.iinfo(kind).max), 2**63 - 1)
            self.fail_if(
                self.integer("unsigned >", self.integer("sub", operand, low), high - low),
                OverflowError,
                f"a result does not fit the stored type {kind.__name__}: take `int(...)` first",
            )

    def _wrapped(self, operand: Operand, kind: Any) -> Operand:
        if kind in (int, *BOOLEANS) or not (spare := 64 - np.iinfo(kind).bits):
            return operand
        back = "ashr" if np.iinfo(kind).min else "lshr"
        return self.integer(back, self.integer("shl", operand, spare), spare)

    def rounded(self, kind: type, operand: Operand) -> Value:
        return number(kind, self.real("single", operand) if kind is np.float32 else operand)

    def folded(self, function: Callable[..., Any], *values: Value) -> Value | None:
        """The result, if all the values are constants."""
        if any(each.kind != "constant" for each in values):
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                return constant(function(*(each.static.value for each in values)))
        except (ArithmeticError, ValueError, TypeError) as error:
            self.fail(type(error), str(error))

    def calculate(self, name: str, left: Value, right: Value) -> Value:
        """`name` is that of a function in `operator`."""
        one, other = self.numeric(left), self.numeric(right)
        kind = result_type(getattr(operator, name), one.static, other.static)
        if kind is None:
            self.fail(TypeError, f"`{name}` is not defined for these types of number")
        a, b = self.converted(one, kind), self.converted(other, kind)
        if name in ("truediv", "floordiv", "mod") and kind in PYTHONS:
            zero = self.integer("compare ==", b, 0.0 if kind is float else 0)
            self.fail_if(zero, ZeroDivisionError, "division by zero")
        if kind in FLOATS:
            if name == "pow" and right in (constant(2), constant(2.0)):
                name, b = "mul", a
            return self.rounded(kind, self._on_floats(name, kind, a, b))
        if kind in BOOLEANS:
            name = {"add": "or_", "mul": "and_"}.get(name, name)
        return number(kind, self._on_integers(name, kind, a, b))

    def multiply_add(self, *values: Value) -> Value:
        """a * b + c, in one step and with one rounding if all three are float64."""
        a, b, c = numbers = [self.numeric(each) for each in values]
        if not (kinds := {each.static for each in numbers}) <= {float, np.float64}:
            return self.calculate("add", self.calculate("mul", a, b), c)
        fused = self.real("fmuladd", *(each.parts[0] for each in numbers))
        return number(np.float64 if np.float64 in kinds else float, fused)

    def _on_floats(self, name: str, kind: type, a: Operand, b: Operand) -> Operand:
        if name == "pow":
            return self.mathematical("pow", a, b, raises=kind is float)
        if name not in ("mod", "floordiv"):
            return self.real("fdiv" if name == "truediv" else f"f{name}", a, b)
        rest = self.real("frem", a, b)
        signs = [self.integer("compare <", each, 0.0) for each in (rest, b)]
        is_left = self.integer("compare !=", rest, 0.0)
        is_short = self.integer("and_", is_left, self.integer("xor", *signs))
        if name == "mod":
            rest = self.select(is_short, self.real("fadd", rest, b), rest)
            return self.real("math copysign", rest, b)
        quotient = self.real("math rint", self.real("fdiv", self.real("fsub", a, rest), b))
        quotient = self.real("fsub", quotient, self.real("sitofp", is_short))
        return self.select(self.integer("compare ==", b, 0.0), self.real("fdiv", a, b), quotient)

    def _on_integers(self, name: str, kind: Any, a: Operand, b: Operand) -> Operand:
        too_large = "an integer needs more than 64 bits: use a float"
        if name in _BITWISE:
            return self.integer(name, a, b)
        if name in ("add", "sub", "mul"):
            result = self.integer(name, a, b)
            if kind is int:
                self.fail_if(self.integer(f"overflows {name}", a, b), OverflowError, too_large)
            elif kind is not np.uint64:
                self._check_fit(result, kind)
            return result
        if name in ("floordiv", "mod"):
            return self._divided(name, kind, a, b)
        if kind is int:
            self.fail_if(self.integer("compare <", b, 0), ValueError, "negative shift count")
        is_far = self.integer("unsigned >", b, 63)
        if name == "rshift" and kind is not np.uint64:
            return self.integer("ashr", a, self.select(is_far, 63, b))
        near = self.select(is_far, 0, b)
        result = self.select(
            is_far, 0, self.integer("shl" if name == "lshift" else "lshr", a, near)
        )
        if kind is int:
            lost = self.integer("compare !=", self.integer("ashr", result, near), a)
            self.fail_if(lost, OverflowError, too_large)
        return self._wrapped(result, kind)

    def _divided(self, name: str, kind: type, a: Operand, b: Operand) -> Operand:
        """Rounds down, and gives 0 for a divisor of 0, as NumPy does."""
        is_zero = self.integer("compare ==", b, 0)
        if kind is np.uint64:
            result = self.integer(
                "urem" if name == "mod" else "udiv", a, self.select(is_zero, 1, b)
            )
            return self.select(is_zero, 0, result)
        # The processor traps if the least integer is divided by -1.
        is_minus_one = self.integer("compare ==", b, -1)
        safe = self.select(self.integer("or_", is_zero, is_minus_one), 1, b)
        rest = self.integer("srem", a, safe)
        differ = self.integer("compare <", self.integer("xor", rest, b), 0)
        is_short = self.integer("and_", self.integer("compare !=", rest, 0), differ)
        if name == "mod":
            return self.select(is_short, self.integer("add", rest, b), rest)
        quotient = self.integer("sub", self.integer("sdiv", a, safe), is_short)
        exceptional = self.integer("mul", a, b)
        return self._wrapped(
            self.select(self.integer("or_", is_zero, is_minus_one), exceptional, quotient), kind
        )

    def compare_numbers(self, sign: str, left: Value, right: Value) -> Value:
        one, other = self.numeric(left), self.numeric(right)
        kinds = one.static, other.static
        truth = bool if all(kind in PYTHONS for kind in kinds) else np.bool_
        if any(kind in FLOATS for kind in kinds):
            common = result_type(operator.add, *kinds)
            a, b = self.converted(one, common), self.converted(other, common)
            return number(truth, self.integer(f"compare {sign}", a, b))
        (a,), (b,) = one.parts, other.parts
        if np.uint64 not in kinds:
            return number(truth, self.integer(f"compare {sign}", a, b))
        result = self.integer(f"unsigned {sign}", a, b)
        for kind, operand, ends in ((kinds[0], a, (0, 1)), (kinds[1], b, (1, 0))):
            if kind is not np.uint64:
                if_negative = int(getattr(operator, COMPARISONS[sign])(*ends))
                result = self.select(self.integer("compare <", operand, 0), if_negative, result)
        return number(truth, result)

    def unary(self, name: str, value: Value) -> Value:
        if known := self.folded(getattr(operator, name), value):
            return known
        value = self.numeric(value)
        kind, (operand,) = result_type(getattr(operator, name), value.static), value.parts
        if kind is None:
            self.fail(TypeError, f"`{name}` is not defined for this type of number")
        if name == "invert":
            flipped = self.integer("xor", operand, 1 if kind in BOOLEANS else -1)
            return number(kind, self._wrapped(flipped, kind))
        if name == "pos" or (name == "abs" and kind in (np.uint64, np.bool_)):
            return number(kind, operand)
        if kind in FLOATS:
            return number(kind, self.real("fneg" if name == "neg" else "math fabs", operand))
        negated = self._wrapped(self.integer("sub", 0, operand), kind)
        if name == "neg":
            return number(kind, negated)
        return number(kind, self.select(self.integer("compare <", operand, 0), negated, operand))

    def is_nonzero(self, value: Value) -> Operand:
        return self.integer("compare !=", value.parts[0], 0.0 if value.static in FLOATS else 0)

    def is_finite(self, operand: Operand) -> Operand:
        return self.integer("compare <", self.real("math fabs", operand), math.inf)

    def mathematical(self, name: str, *operands: Operand, raises: bool) -> Operand:
        """A function of `math`, which `raises` outside its domain as Python's does."""
        result = self.real(f"math {name}", *operands)
        message = f"math domain error in `{name}`"
        if raises and name == "sqrt":
            self.fail_if(self.integer("compare <", operands[0], 0.0), ValueError, message)
        elif raises and name not in ("fabs", "copysign", "atan", "atan2", "tanh", "asinh", "hypot"):
            is_bad = self.integer("xor", self.is_finite(result), 1)
            for operand in operands:
                is_bad = self.integer("and_", is_bad, self.is_finite(operand))
            overflows = name in ("exp", "expm1", "sinh", "cosh")
            self.fail_if(is_bad, OverflowError if overflows else ValueError, message)
        return result

    def cast(self, kind: Any, value: Value, rounding: str = "trunc") -> Value:
        """As `int`, `float` or one of NumPy's types would."""
        value = self.numeric(value)
        if kind in BOOLEANS:
            return number(kind, self.is_nonzero(value))
        if kind in FLOATS:
            return number(kind, self.converted(value, kind))
        if value.static in FLOATS:
            whole = self.real(f"math {rounding}", value.parts[0])
            fits = self.integer("compare <", self.real("math fabs", whole), 2.0**63)
            message = "a float that is NaN, infinite or too large cannot become an integer"
            self.fail_if(self.integer("xor", fits, 1), ValueError, message)
            value = number(int, self.integer("fptosi", whole))
        elif value.static is np.uint64 and kind is int:
            is_large = self.integer("compare <", value.parts[0], 0)
            self.fail_if(is_large, OverflowError, "`int` holds only numbers below 2**63")
        return number(kind, self._wrapped(self.converted(value, kind), kind))
