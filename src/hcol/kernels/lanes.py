"""Sixteen float32 numbers as one value in numba code, which LLVM keeps in SIMD registers.

LLVM splits a value into as many registers as the CPU needs, so one kernel serves AVX2, AVX-512
and NEON. Arrays are C-contiguous with two axes, and no index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from hcol.kernels.numba_internals import address_of, call_llvm, intrinsic

WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("hcol_lanes")


_LANES = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, front_end_type: Any) -> None:
        super().__init__(manager, front_end_type, _FLOATS)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer to the vector at `array[row, column]`, the first three arguments."""
    kind = signature.args[0]
    pointer = address_of(context, builder, kind, arguments[0], arguments[1:3])
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, WIDTH).as_pointer())


def _indexing(array: Any, dtype: Any) -> tuple[Any, ...]:
    if (array.dtype, array.ndim, array.layout) != (dtype, 2, "C"):
        raise TypeError(f"lanes need a C-contiguous {dtype} matrix, not {array}")
    return array, types.intp, types.intp


def _broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _LANES(*_indexing(array, types.float32)), emit


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.none(*_indexing(array, types.float32), _LANES), emit


@intrinsic
def add_to_total(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Add `value` to a float64 array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        total = builder.load(address, align=8)
        wide = builder.fpext(arguments[3], total.type)
        builder.store(builder.fadd(total, wide), address, align=8)

    return types.none(*_indexing(array, types.float64), _LANES), emit


@intrinsic
def repeat(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _LANES(types.float32), lambda _, builder, __, values: _broadcast(builder, values[0])


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, arguments)

    return _LANES(_LANES, _LANES, _LANES), emit


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if a < b, else `otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return _LANES(_LANES, _LANES, _LANES, _LANES), emit


@intrinsic
def any_less(_: Any, a: Any, b: Any) -> Any:
    """Whether a < b in some lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_LANES, _LANES), emit


def _define(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _LANES(a, b), lambda _, builder, __, values: getattr(builder, instruction)(*values)

    @overload(python_operator)
    def choose(a, b):  # type: ignore[no-untyped-def]  # numba compares it with the lambda's.
        return (lambda a, b: apply(a, b)) if a == b == _LANES else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
