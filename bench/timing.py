"""How a row is written: checking, timing and weighing two implementations of the same work."""

import resource
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from bench.memory import MEASURABLE, peak_bytes, resident_bytes
from bench.results import Comparison, Failed, Figure, Result, Side

Call = Callable[[], Any]
#: `--rounds` sets this, to replace each row's own number.
forced_rounds: int | None = None


@dataclass(frozen=True)
class Row:
    """Work not yet done, so that it can be left out, or fail, without the rows after it."""

    work: str
    run: Callable[[], Result]


class Elsewhere(ABC):
    """A side whose work is done by processes that are already running, so it measures itself."""

    @abstractmethod
    def __call__(self) -> Any: ...

    @abstractmethod
    def clock(self) -> float: ...

    @abstractmethod
    def peak_bytes(self) -> int:
        """Do the work once more, and weigh it."""


def cpu_seconds() -> float:
    """The CPU time of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds_per_call(call: Call, clock: Call = cpu_seconds, at_least: float = 0.2) -> float:
    calls, elapsed, batch = 0, 0.0, 1
    # In growing batches, since reading the clock costs as much as the quickest calls.
    while elapsed < at_least:
        start = clock()
        for _ in range(batch):
            call()
        elapsed += clock() - start
        calls += batch
        batch = 1 + calls // 4
    return elapsed / calls


def compare(
    work: str,
    ours: Call,
    peer_name: str,
    peer: Call,
    *,
    agree: Callable[[Any, Any], object],
    target: float | None = None,
    at_most: float | None = None,
    memory_at_most: float | None = None,
    rounds: int = 3,
    clock: Call = cpu_seconds,
    memory: bool = True,
    note: str = "",
) -> Row:
    """Check with `agree`, which asserts, that both give one answer; then time them in turns.

    `target` is the least speed-up; `at_most` is instead the most that ours may take, in units of
    the peer's time, and `memory_at_most` likewise. Without `memory`, each side is called once less.
    """

    def run() -> Result:
        try:
            sides = _sides({"hcol": ours, peer_name: peer}, agree, rounds, clock, memory)
        except _Refused as error:
            return Failed(work, f"hcol and {peer_name} disagree, so neither is timed\n{error}")
        return Comparison(work, *sides, target, at_most, memory_at_most, note)

    return Row(f"{work}, against {peer_name}", run)


def alone(
    work: str,
    call: Call,
    *,
    check: Callable[[Any], object] = lambda answer: None,
    rounds: int = 3,
    clock: Call = cpu_seconds,
    note: str = "",
) -> Row:
    """The time and memory of work that has no peer. `check` asserts what it can of the answer."""

    def run() -> Result:
        try:
            (side,) = _sides({"hcol": call}, check, rounds, clock, memory=True)
        except _Refused as error:
            return Failed(work, f"the answer is wrong, so it is not timed\n{error}")
        return Figure(work, f"{side}\n{note}", numbers=asdict(side))

    return Row(work, run)


class _Refused(Exception):
    pass


def _sides(
    calls: dict[str, Call], check: Callable[..., object], rounds: int, clock: Call, memory: bool
) -> list[Side]:
    """A first call is checked and a second is weighed. Only the later ones are timed."""
    answers, resident = [], [resident_bytes()]
    for call in calls.values():
        answers.append(call())
        resident.append(resident_bytes())
    try:
        check(*answers)
    except AssertionError as error:
        raise _Refused(error) from error
    del answers
    weights = [
        _weigh(call, kept=max(after - before, 0)) if memory and MEASURABLE else ()
        for call, (before, after) in zip(calls.values(), pairwise(resident), strict=True)
    ]
    # Measuring the peer gave our free pages back to the system. Taking them again is not timed.
    if memory and len(calls) > 1 and not isinstance(calls["hcol"], Elsewhere):
        calls["hcol"]()
    clocks = [call.clock if isinstance(call, Elsewhere) else clock for call in calls.values()]
    turns = [
        list(map(seconds_per_call, calls.values(), clocks)) for _ in range(forced_rounds or rounds)
    ]
    return [
        Side(name, [turn[index] for turn in turns], *weights[index])
        for index, name in enumerate(calls)
    ]


def _weigh(call: Call, kept: int) -> tuple[int, ...]:
    return (call.peak_bytes(),) if isinstance(call, Elsewhere) else (peak_bytes(call), kept)
