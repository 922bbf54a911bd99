"""Asking the CPU for memory early. It cannot foresee many columns read at scattered rows."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import overload

from hcol.kernels.device import Buffer
from hcol.kernels.lanes import intrinsic
from hcol.kernels.rows import formula

__all__ = ["prefetch"]


@formula
def prefetch(array: Buffer, index: int) -> None:
    """Start loading `array[index]`, which need not exist. On a GPU this does nothing."""


@intrinsic
def _on_cpu(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every cache, as data.
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return types.none(array, types.intp), emit


overload(prefetch, target="cpu", strict=False)(lambda array, index: lambda a, i: _on_cpu(a, i))
