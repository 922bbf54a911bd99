"""Adding the outputs of chunks, so that a file counts whole or not at all."""

import copy
from collections import Counter
from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Any

from coffea.processor.accumulator import AccumulatorABC, iadd

from hcol.errors import InputError
from hcol.stopwatch import phase


def add_into(total: Any, addend: Any, where: str = "output") -> Any:
    """Add as coffea does. Only the containers of `total` are changed, never `addend`.

    >>> add_into({"a": 1, "b": 2}, {"b": 3, "c": 4})
    {'a': 1, 'b': 5, 'c': 4}
    """
    if total is None or addend is None:
        return own_copy(addend) if total is None else total
    # A Counter's own addition drops sums that are not positive, so it depends on the order.
    by_key = isinstance(total, Counter | AccumulatorABC) or not hasattr(total, "__add__")
    if by_key and isinstance(total, MutableMapping) and isinstance(addend, MutableMapping):
        for key, value in addend.items():
            total[key] = add_into(total.get(key), value, f"{where}[{key!r}]")
        return total
    try:
        if isinstance(total, list | set):
            return iadd(total, addend)
        # Not in place: one object may stand under two keys, and an integer array may meet floats.
        return total + addend
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{where} of two chunks cannot be added: {error}") from error


def own_copy(output: Any) -> Any:
    """A copy that can be added into, in which no two keys share a container."""
    if isinstance(output, MutableMapping):
        duplicate = copy.copy(output)
        for key, value in output.items():
            duplicate[key] = own_copy(value)
        return duplicate
    return copy.copy(output) if isinstance(output, list | set) else output


@dataclass
class Stretch:
    """The sum over consecutive chunks: of whole files, or of part of one file."""

    output: Any
    #: The number of the file, while some of its chunks are still to be added.
    open_file: int | None = None
    chunks: int = 0
    chunks_in_file: int = 0


@dataclass
class Tally:
    """What consecutive chunks gave. Tallies add in order, in any grouping, on any machine."""

    stretches: list[Stretch] = field(default_factory=list)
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
            for stretch in other.stretches:
                self.append(stretch)

    def append(self, stretch: Stretch) -> None:
        last = self.stretches[-1] if self.stretches else None
        if last is not None and last.open_file == stretch.open_file:
            last.output = add_into(last.output, stretch.output)
            last.chunks += stretch.chunks
        else:
            last = copy.copy(stretch)
            last.output = own_copy(stretch.output)
            self.stretches.append(last)
        if last.open_file is not None and last.chunks == last.chunks_in_file:
            self.stretches.pop()
            if last.open_file not in self.failures:
                self.append(Stretch(last.output))

    @property
    def output(self) -> Any:
        """The sum over the files that are complete."""
        return next((s.output for s in self.stretches if s.open_file is None), None)


def merge(*tallies: Tally) -> Tally:
    """Add tallies, changing none: Dask may hand the same ones to a second try."""
    total = Tally()
    for tally in tallies:
        total.extend(tally)
    return total
