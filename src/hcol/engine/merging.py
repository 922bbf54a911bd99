"""Adding the outputs of chunks, so that a file counts whole or not at all."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from numbers import Number
from typing import Any, NamedTuple

import boost_histogram as bh
import numpy as np
from coffea.processor import accumulator

from hcol.errors import InputError
from hcol.stopwatch import phase

#: Additions that go key by key. A Counter's own drops sums that are not positive, so that its
#: result would depend on the order.
_BY_KEY = (
    Counter.__add__,
    accumulator.dict_accumulator.add,
    accumulator.defaultdict_accumulator.add,
)


def add_into(total: Any, addend: Any) -> Any:
    """Add as coffea does. Only the containers of `total` are changed, never `addend`.

    >>> add_into({"a": 1, "b": 2}, {"b": 3, "c": 4})
    {'a': 1, 'b': 5, 'c': 4}
    """
    return _add_into(total, addend, "output", _add)


def _add_into(total: Any, addend: Any, where: str, add: Callable[[Any, Any, str], Any]) -> Any:
    if total is None or addend is None:
        return own_copy(addend) if total is None else total
    if _adds_by_key(total) and isinstance(addend, MutableMapping):
        for key, value in addend.items():
            total[key] = _add_into(total.get(key), value, f"{where}[{key!r}]", add)
        return total
    if _grows_in_place(total) and isinstance(addend, list if isinstance(total, list) else set):
        return accumulator.iadd(total, addend)
    return add(total, addend, where)


def _adds_by_key(value: Any) -> bool:
    if not isinstance(value, MutableMapping):
        return False
    name = "add" if isinstance(value, accumulator.AccumulatorABC) else "__add__"
    return getattr(type(value), name, None) in (None, *_BY_KEY)


def _grows_in_place(value: Any) -> bool:
    return type(value) in (list, set, accumulator.list_accumulator, accumulator.set_accumulator)


def _add(total: Any, addend: Any, where: str) -> Any:
    with _adding(where):
        # Not in place: one object may stand under two keys, and an integer array may meet floats.
        return accumulator.add(total, addend)


@contextmanager
def _adding(where: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{where} of two chunks cannot be added: {error}") from error


def own_copy(output: Any) -> Any:
    """A copy that can be added into, in which no two keys share a container."""
    if _adds_by_key(output):
        duplicate = copy.copy(output)
        for key, value in output.items():
            duplicate[key] = own_copy(value)
        return duplicate
    return copy.copy(output) if _grows_in_place(output) or type(output) is _Columns else output


class _Columns(list[Any]):
    """The pieces of a `column_accumulator`, which are joined once, at the end."""

    where: str


class _Terms(NamedTuple):
    """The last terms of a sum that is not yet worked out, with the chunks in them.

    Adding each chunk to a total that grows, as a tuple does, would copy that total every time.
    So only terms of like size are added. Of things that do not grow, one term is all that remains.
    """

    value: Any
    chunks: int
    before: "_Terms | None"
    where: str

    @property
    def size(self) -> int:
        if isinstance(self.value, bh.Histogram | np.ndarray):
            return self.value.size
        return len(self.value) if type(self.value) in (tuple, str, bytes) else self.chunks

    def in_order(self) -> list["_Terms"]:
        return [*(self.before.in_order() if self.before else ()), self]


def _add_later(total: Any, addend: Any, where: str) -> Any:
    if isinstance(total, Number) and isinstance(addend, Number):
        return total + addend  # type: ignore[operator]
    if {type(total), type(addend)} <= {accumulator.column_accumulator, _Columns}:
        pieces = total if isinstance(total, _Columns) else _Columns([total.value])
        pieces += addend if isinstance(addend, _Columns) else [addend.value]
        pieces.where = where
        return pieces
    if isinstance(total, _Columns) or isinstance(addend, _Columns):
        total, addend = _worked_out(total), _worked_out(addend)
    last = total if isinstance(total, _Terms) else _Terms(total, 1, None, where)
    for term in (
        addend.in_order() if isinstance(addend, _Terms) else [_Terms(addend, 1, None, where)]
    ):
        last = term._replace(before=last)
        while last.before and last.before.size <= 2 * last.size:
            value = _add(last.before.value, last.value, where)
            last = _Terms(value, last.before.chunks + last.chunks, last.before.before, where)
    return last


def _worked_out(output: Any) -> Any:
    if isinstance(output, _Columns):
        with _adding(output.where):
            if len({(type(piece), piece.ndim) for piece in output}) > 1:
                raise ValueError("the columns differ in their type or their dimensions")
            return accumulator.column_accumulator(np.concatenate(list(output)))
    if isinstance(output, _Terms):
        values = [term.value for term in output.in_order()]
        return reduce(lambda later, earlier: _add(earlier, later, output.where), values[::-1])
    if _adds_by_key(output):
        for key, value in output.items():
            output[key] = _worked_out(value)
    return output


@dataclass
class Subtotal:
    """The sum over consecutive chunks: of whole files, or of part of one file."""

    output: Any
    #: The number of the file, while some of its chunks are still to be added.
    open_file: int | None = None
    chunks: int = 0
    chunks_in_file: int = 0


@dataclass
class Tally:
    """What consecutive chunks gave. Tallies add in order, in any grouping, on any machine."""

    subtotals: list[Subtotal] = field(default_factory=list)
    #: By file number: how many chunks came from checkpoints, and why a file was dropped.
    reused: Counter[int] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)
    #: By phase, summed over the workers.
    seconds: dict[str, float] = field(default_factory=dict, compare=False)

    def extend(self, other: "Tally") -> None:
        with phase("merge", self.seconds):
            add_into(self.seconds, other.seconds)
            self.reused.update(other.reused)
            self.failures = other.failures | self.failures
            for subtotal in other.subtotals:
                self.append(subtotal)

    def append(self, subtotal: Subtotal) -> None:
        last = self.subtotals[-1] if self.subtotals else None
        if last is not None and last.open_file == subtotal.open_file:
            last.output = _add_into(last.output, subtotal.output, "output", _add_later)
            last.chunks += subtotal.chunks
        else:
            last = copy.copy(subtotal)
            last.output = own_copy(subtotal.output)
            self.subtotals.append(last)
        if last.open_file is not None and last.chunks == last.chunks_in_file:
            self.subtotals.pop()
            if last.open_file not in self.failures:
                self.append(Subtotal(last.output))

    @property
    def output(self) -> Any:
        """The sum over the files that are complete."""
        with phase("merge", self.seconds):
            whole = next((s.output for s in self.subtotals if s.open_file is None), None)
            return _worked_out(own_copy(whole))


def merge(*tallies: Tally) -> Tally:
    """Add tallies, changing none: Dask may hand the same ones to a second try."""
    total = Tally()
    for tally in tallies:
        total.extend(tally)
    return total
