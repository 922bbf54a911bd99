"""What a row gives, in words and as JSON."""

import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import ClassVar

_VERDICTS = {True: ": met", False: ": MISSED", None: ""}


@dataclass(frozen=True)
class Side:
    """What one implementation costs."""

    name: str
    #: Seconds per call, one for each round.
    times: list[float]
    #: The most resident memory that a warm call adds; None where it was not measured.
    peak_bytes: int | None = None
    #: What the first call left resident: its answer, libraries, compiled code and memory pools.
    kept_bytes: int | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def __str__(self) -> str:
        text = f"{self.name}: {duration(self.seconds)}"
        if self.peak_bytes is not None:
            text += f", {megabytes(self.peak_bytes)}"
            if (self.kept_bytes or 0) > self.peak_bytes + 5e6:
                text += f" (and {megabytes(self.kept_bytes)} kept)"
        return text


@dataclass(frozen=True)
class Comparison:
    """Two sides that gave the same answer.

    The ratio is the peer's time over ours, and meets `target` if it is no lower. With `at_most`
    it is our time over the peer's, and may be no higher than that. `memory_at_most` bounds our
    peak memory over the peer's.
    """

    work: str
    ours: Side
    peer: Side
    target: float | None = None
    at_most: float | None = None
    memory_at_most: float | None = None
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.ours.times, self.peer.times, strict=True)
        return [ours / peer if self.at_most else peer / ours for ours, peer in pairs]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def met(self) -> bool | None:
        verdicts = [met for _, met in self._findings() if met is not None]
        return all(verdicts) if verdicts else None

    def _findings(self) -> Iterator[tuple[str, bool | None]]:
        text = f"{number(self.ratio)}× {'the time' if self.at_most else 'the speed'}"
        if len(self.ratios) > 1:
            text += f" ({number(min(self.ratios))} to {number(max(self.ratios))})"
        if self.at_most:
            yield f"{text}; target at most {self.at_most:g}×", self.ratio <= self.at_most
        elif self.target:
            yield f"{text}; target {self.target:g}×", self.ratio >= self.target
        else:
            yield text, None
        if (most := self.memory_at_most) and self.peer.peak_bytes:
            share = self.ours.peak_bytes / self.peer.peak_bytes
            yield f"{number(share)}× the memory; target at most {most:g}×", share <= most

    def __str__(self) -> str:
        findings = (text + _VERDICTS[met] for text, met in self._findings())
        return _lines(self.work, f"{self.ours} | {self.peer}", *findings, self.note)


@dataclass(frozen=True)
class Figure:
    """A row with no peer. `value` says it in words, and `numbers` holds it for the JSON."""

    work: str
    value: str
    met: bool | None = None
    numbers: dict = field(default_factory=dict)

    def __str__(self) -> str:
        return _lines(self.work, self.value + _VERDICTS[self.met])


@dataclass(frozen=True)
class _Unmeasured:
    work: str
    reason: str
    status: ClassVar[str]

    def __str__(self) -> str:
        return _lines(self.work, f"{self.status}: {self.reason}")


class NotRun(_Unmeasured):
    """A row whose peer or device is absent."""

    status = "not run"


class Failed(_Unmeasured):
    """A row whose sides disagreed, or that broke."""

    status = "failed"


Result = Comparison | Figure | NotRun | Failed


def status(result: Result) -> str:
    if isinstance(result, _Unmeasured):
        return result.status
    return {True: "met", False: "missed", None: "without a target"}[result.met]


def to_json(result: Result) -> dict:
    content = {"status": status(result), **asdict(result)}
    if isinstance(result, Comparison):
        content |= {"ratio": result.ratio, "ratios": result.ratios}
    return content


def number(value: float) -> str:
    """Three significant digits, with separators in place of an exponent."""
    return f"{float(f'{value:.3g}'):,.12g}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if abs(seconds) >= 1 else f"{number(1e3 * seconds)} ms"


def megabytes(count: float) -> str:
    """The system counts resident pages in batches, so smaller amounts are noise."""
    return "under 1 MB" if count < 1e6 else f"{number(count / 1e6)} MB"


def _lines(*parts: str) -> str:
    return "\n    ".join(line for part in parts for line in part.splitlines() if line.strip())
