"""One kernel body for both devices: `compiler` makes its loop on the CPU, and `cuda` its launch."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numba.extending import register_jitable

from hcol.errors import InputError
from hcol.kernels.compiler import compiled
from hcol.kernels.device import Buffer, on_gpu
from hcol.kernels.numba_internals import NO_RUNTIME, Unaliased
from hcol.kernels.outside_values import OutsideValues

__all__ = ["RowKernel", "formula", "map_leaves", "span"]

Body = Callable[[int, Any, Any], None]
_FORMULAS: dict[Callable[..., Any], dict[str, Any]] = {}


def formula(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Mark a plain function as callable from the bodies of row kernels, on either device.

    Args:
        function: The function, when this is used as a bare decorator.
        **options: Options of `numba.njit` for this function alone, such as `fastmath`.

    Returns:
        The function itself, which Python can still call, or a decorator if given only options.

    >>> @formula
    ... def squared(x):
    ...     return x * x
    >>> squared(3.0)
    9.0
    """
    if function is None:
        return partial(formula, **options)
    _FORMULAS[function] = options
    return register_jitable(**options)(function) if options else register_jitable(function)


class RowKernel:
    """Compiles `body(row, inputs, outputs)` into a loop on the CPU and a launch on a GPU.

    `inputs` and `outputs` are tuples, named and nested at will, of numbers and of arrays that are
    all NumPy's or all CuPy's. Rows run in any order, so each writes only its own part of
    `outputs`, whose arrays overlap no others. A body calls `math` and other `formula`s, allocates
    nothing, and checks no bounds. On the CPU, one without loops or calls to C runs in SIMD.
    The kernel is called as `kernel(rows, inputs, outputs)`, where `rows` is their number.

    Args:
        body: The work for one row.
        cpu_loop: A function of `(rows, inputs, outputs)` to replace the loop, where the CPU has a
            faster form.

    >>> @RowKernel
    ... def sum_lists(row, inputs, outputs):
    ...     (offsets, values), (sums,) = inputs, outputs
    ...     for index in span(offsets, row):
    ...         sums[row] += values[index]
    >>> sums = np.zeros(2)
    >>> sum_lists(2, (np.array([0, 2, 3]), np.array([1.0, 2.0, 4.0])), (sums,))
    >>> sums
    array([3., 4.])
    """

    def __init__(self, body: Body, *, cpu_loop: Body | None = None) -> None:
        self.body = formula(body)
        # As a decorator this takes the body's name, by which pickle must still find the body.
        if not body.__qualname__.endswith(".body"):
            body.__qualname__ += ".body"
        self._cpu_loop = cpu_loop

    def __call__(self, rows: int, inputs: tuple, outputs: tuple) -> None:
        if changed := self._outside_values.changed():
            raise InputError(
                f"{changed} has changed since the kernel {self.body.__name__} was compiled with "
                "it: pass it among the inputs, or define the kernel and its formulas again"
            )
        if rows == 0:
            return
        if any(map(on_gpu, leaves((outputs, inputs)))):
            from hcol.kernels.cuda import launch

            launch(self.gpu_kernel, rows, inputs, outputs)
        else:
            self.cpu_loop(rows, map_leaves(read_only, inputs), outputs)

    def __reduce__(self) -> Any:
        formulas = [each for each in OutsideValues(self.body).definitions if each in _FORMULAS]
        return _unpickled, (self.body, self._cpu_loop, {each: _FORMULAS[each] for each in formulas})

    @cached_property
    def _outside_values(self) -> OutsideValues:
        return OutsideValues(self.body)

    @cached_property
    def cpu_loop(self) -> Body:
        if self._cpu_loop:
            return self._cpu_loop
        body = self.body

        def loop(rows: int, inputs: tuple, outputs: tuple) -> None:
            for row in range(rows):
                body(row, inputs, outputs)

        loop.__qualname__ = body.__name__
        # Counting references to each array on each row would cost more than most bodies do.
        return compiled(
            loop, forceinline=True, fastmath={"contract"}, pipeline_class=Unaliased, **NO_RUNTIME
        )

    @cached_property
    def gpu_kernel(self) -> Any:
        from hcol.kernels.cuda import row_kernel

        return row_kernel(self.body, self._outside_values.digest)


def _unpickled(body: Body, cpu_loop: Body | None, formulas: dict[Any, Any]) -> RowKernel:
    """A script's functions arrive as new ones, which numba must be told about."""
    for function in formulas.keys() - _FORMULAS.keys() - {body}:
        formula(function, **formulas[function])
    return RowKernel(body, cpu_loop=cpu_loop)


@formula
def span(offsets: Buffer, row: int) -> range:
    """Loop over one list among many that are laid end to end.

    Args:
        offsets: Where each list begins, and then their total length.
        row: The number of the list.

    Returns:
        The positions of its entries. They are unsigned, which spares a test for negative ones.

    >>> list(span(np.array([0, 2, 5]), 1))
    [2, 3, 4]
    """
    return range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))


def map_leaves(convert: Callable[[Any], Any], tree: Any) -> Any:
    """Convert all that a kernel's inputs hold, as when moving them to another device.

    Args:
        convert: The function to apply to each item that is not a tuple.
        tree: Tuples, named and nested at will.

    Returns:
        Tuples of the same types and shape, which hold what `convert` gave.

    >>> map_leaves(abs, (-1, (2, -3)))
    (1, (2, 3))
    """
    if not isinstance(tree, tuple):
        return convert(tree)
    return getattr(tree, "_make", tuple)(map_leaves(convert, item) for item in tree)


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, tuple) else [tree]


def read_only(value: Any) -> Any:
    """A read-only view: numba would compile again for each mix of writable and other arrays."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
