"""Asking the CPU for memory early. It cannot foresee many columns read at scattered rows."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import overload

from hcol.kernels.device import Buffer
from hcol.kernels.numba_internals import address_of, call_llvm, intrinsic
from hcol.kernels.rows import formula

__all__ = ["prefetch"]


@formula
def prefetch(array: Buffer, index: int) -> None:
    """Ask the CPU to start loading an entry that a later row will read. A GPU does nothing.

    Args:
        array: A one-dimensional array.
        index: The position of the entry, which need not exist.

    >>> def body(row, inputs, outputs):
    ...     values, positions = inputs
    ...     prefetch(values, positions[min(row + 8, len(positions) - 1)])
    ...     outputs[0][row] = values[positions[row]]
    >>> picked = [0.0]
    >>> body(0, ([5.0, 7.0], [1]), (picked,))
    >>> picked
    [7.0]
    """


@intrinsic
def _on_cpu(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        entry = address_of(context, builder, signature.args[0], arguments[0], arguments[1:])
        address = builder.bitcast(entry, ir.IntType(8).as_pointer())
        # For reading, into every cache, as data.
        flags = map(ir.IntType(32), (0, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *flags])

    return types.none(array, types.intp), emit


overload(prefetch, target="cpu", strict=False)(lambda array, index: lambda a, i: _on_cpu(a, i))
