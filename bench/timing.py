"""Timing two implementations of the same work against each other."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Comparison:
    """One row of the results. Times are seconds per call, one for each round."""

    work: str
    peer: str
    our_times: list[float]
    peer_times: list[float]
    #: The least ratio of the peer's time to ours that counts as met.
    target: float | None = None
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.our_times, self.peer_times, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


@dataclass(frozen=True)
class Figure:
    """A row with no peer: a memory figure, an absolute time, or why something was not run."""

    work: str
    value: str


def seconds_per_call(
    call: Callable[[], object], clock: Callable[[], float], at_least: float = 0.2
) -> float:
    calls, start = 0, clock()
    while not calls or clock() - start < at_least:
        call()
        calls += 1
    return (clock() - start) / calls


def compare(
    work: str,
    ours: Callable[[], Any],
    peer_name: str,
    peer: Callable[[], Any],
    *,
    agree: Callable[[Any, Any], object],
    target: float | None = None,
    rounds: int = 3,
    clock: Callable[[], float] = time.process_time,
    note: str = "",
) -> Comparison:
    """Check with `agree`, which raises, that both give one answer; then time them in turns.

    That first call is also the warm-up. The clock is CPU time, unless the work leaves this process.
    """
    agree(ours(), peer())
    times = [(seconds_per_call(ours, clock), seconds_per_call(peer, clock)) for _ in range(rounds)]
    our_times, peer_times = map(list, zip(*times, strict=True))
    return Comparison(work, peer_name, our_times, peer_times, target, note)
