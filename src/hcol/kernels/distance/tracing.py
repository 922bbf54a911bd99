"""A formula on pair sums as one GPU kernel, found by running its Python on symbols.

As array operations, its arithmetic would be some sixty launches.
"""

from collections.abc import Callable, Sequence
from typing import Any

from hcol.kernels.device import Buffer
from hcol.kernels.distance.sums import PairSums, Scalar

#: Row i reads its group's scalars at `at`. `terms` has a row for each of the formula's results.
_KERNEL = """
extern "C" __global__ void formula(long long n, long long width, const double* units,
    const double* squares, const double* totals, const double* rows, double* terms) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x, at = width > 1 ? i : 0;
  if (i >= n) return;
  %s
}
"""


def formula_source(evaluate: Callable[..., Any], statistic: Any, sides: Sequence[int]) -> str:
    """A kernel for `evaluate(sums, statistic, sides)`, which must not branch on the data.

    Its results are the value, and then each side's three arguments to `PairSums.gradient`.
    """
    sums = _Symbols()
    value, gradients = evaluate(sums, statistic, sides)
    results = value, *(term for terms in gradients for term in terms)
    stores = [f"terms[{k} * n + i] = {result};" for k, result in enumerate(results)]
    return _KERNEL % "\n  ".join(sums.lines + stores)


def _operation(template: str) -> Any:
    return lambda *operands: _Symbol(operands[0].lines, template.format(*operands))


class _Symbol:
    """A double in the kernel. A truth value is 0 or 1."""

    def __init__(self, lines: list[str], expression: str) -> None:
        self.lines, self._name = lines, f"t{len(lines)}"
        lines.append(f"const double {self._name} = {expression};")

    def __str__(self) -> str:
        return self._name

    def __bool__(self) -> bool:
        raise TypeError("a traced formula cannot branch on the data")

    __add__ = __radd__ = _operation("{} + {}")
    __mul__ = __rmul__ = __and__ = _operation("{} * {}")
    __sub__, __rsub__ = _operation("{} - {}"), _operation("{1} - {0}")
    __truediv__, __rtruediv__ = _operation("{} / {}"), _operation("{1} / {0}")
    __gt__, __eq__ = _operation("{} > {}"), _operation("{} == {}")
    __neg__, __abs__ = _operation("-{}"), _operation("fabs({})")
    __pow__ = _operation("pow({}, {})")


class _Symbols(PairSums):
    def __init__(self) -> None:
        self.lines: list[str] = []

        def scalars(name: str, count: int) -> list[_Symbol]:
            return [_Symbol(self.lines, f"{name}[{k} * width + at]") for k in range(count)]

        self.units, (xx, yy) = scalars("units", 2), scalars("squares", 2)
        *self._moments, xy = scalars("totals", 7)
        self.products, self.weights = (xx, xy, yy), None
        self.rows = [_Symbol(self.lines, f"rows[{k} * n + i]") for k in range(2)]

    def moments(self, u: Buffer) -> Sequence[Scalar]:
        return self._moments

    def gradient(self, side: int, scale: Scalar, self_factor: Scalar, p: Buffer) -> Buffer:
        return scale, self_factor, p

    def _sum(self, w: Buffer) -> None:
        raise TypeError("a traced formula cannot change the weights")
