"""The precision of counting a signal in simulated events, and how well the simulation knows it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError


class Estimate(NamedTuple):
    value: float
    #: One standard deviation, from the size of the simulated samples.
    error: float


def counting_precision(signal: ArrayLike, background: ArrayLike = 0.0) -> float:
    """√(S + B) / S, as a fraction. Several regions combine as 1/δ² = Σ 1/δᵢ².

    Without a background it is the statistical limit.

    >>> f"{counting_precision(83_000):.2%} {counting_precision(4_200):.2%}"
    '0.35% 1.54%'
    >>> counting_precision([50, 50], [150, 150])
    0.2
    """
    signal, background = np.broadcast_arrays(np.asarray(signal, float), background)
    if not (np.isfinite(signal + background) & (signal >= 0) & (background >= 0)).all():
        raise InputError("yields must be finite, and not negative")
    information = float(_information(signal, signal + background).sum())
    return information**-0.5 if information else math.inf


def combine_precisions(precisions: list[Estimate]) -> Estimate:
    """Of independent measurements: 1/δ² = Σ 1/δᵢ².

    >>> combine_precisions([Estimate(0.5, 0.0)] * 4).value
    0.25
    """
    values, errors = np.array(precisions).T
    value = float((values**-2).sum() ** -0.5)
    return Estimate(value, value**3 * float(np.linalg.norm(errors / values**3)))


@dataclass(frozen=True)
class ScoredEvents:
    """Simulated events of several samples, with a classifier's probability for each class."""

    #: Events × classes.
    scores: np.ndarray
    #: How many real events each stands for. It may be negative.
    weights: np.ndarray
    #: The index of each event's sample.
    sample: np.ndarray
    #: 0 or 1, at random. Each half is counted in regions that were chosen on the other.
    half: np.ndarray
    #: Of each sample: its true class, which may lie beyond those that have a score.
    sample_class: np.ndarray
    #: Of each sample: how many real events a typical one stands for, even if it has none.
    unit: np.ndarray

    def __post_init__(self) -> None:
        if not (np.isfinite(self.scores).all() and np.isfinite(self.weights).all()):
            raise InputError("scores and weights must be finite: leave out the unscored events")

    @property
    def true_class(self) -> np.ndarray:
        return self.sample_class[self.sample]

    def take(self, rows: np.ndarray) -> Self:
        names = ("scores", "weights", "sample", "half")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def halves(self) -> list[tuple[Self, Self]]:
        """Twice: the events to choose on, and the events to count."""
        first, second = (self.take(np.flatnonzero(self.half == half)) for half in (0, 1))
        return [(second, first), (first, second)]

    def tally(self, bins: np.ndarray, count: int) -> np.ndarray:
        """[Σw or Σw², sample, bin], of the events whose bin is not negative."""
        kept, samples = bins >= 0, len(self.unit)
        cells, weights = (self.sample.astype(np.int64) * count + bins)[kept], self.weights[kept]
        sums = [np.bincount(cells, weights**power, samples * count) for power in (1, 2)]
        return np.array(sums, float).reshape(2, samples, count)

    def yields(self, tally: np.ndarray) -> "Yields":
        """From [Σw or Σw², sample, ...]."""
        sums, squares = tally
        unit = self.unit.reshape(-1, *[1] * (sums.ndim - 1))
        # That no simulated event passed does not mean that no real one would.
        unseen = np.maximum(unit - sums, 0)
        variance = np.where(unseen > 0, np.maximum(squares, unit**2), squares)
        return Yields(self.sample_class, np.maximum(sums, 0), np.maximum(sums, unit), variance)


@dataclass(frozen=True)
class Yields:
    """Expected events by sample, then by region along any further axes."""

    sample_class: np.ndarray
    seen: np.ndarray
    #: The same, but never less than what one simulated event stands for. The excess is background.
    floored: np.ndarray
    variance: np.ndarray

    @property
    def total(self) -> np.ndarray:
        return self.floored.sum(axis=0)

    def signal(self, signal_class: int) -> np.ndarray:
        return self.seen[self.sample_class == signal_class].sum(axis=0)

    def is_known(self, min_effective: float) -> np.ndarray:
        """Whether the total rests on that many effective simulated events, (Σw)²/Σw²."""
        enough = self.total**2 >= min_effective * self.variance.sum(axis=0)
        return enough & (self.seen.sum(axis=0) > 0)

    def information(self, signal_class: int) -> np.ndarray:
        """S²/(S + B), which is 1/δ²."""
        return _information(self.signal(signal_class), self.total)

    def precision(self, signal_class: int) -> Estimate | None:
        """Of all regions together; None if they hold no signal."""
        information = float(self.information(signal_class).sum())
        if not information:
            return None
        purity = self.signal(signal_class) / self.total
        own = (self.sample_class == signal_class).reshape(-1, *[1] * purity.ndim)
        slope = 2 * purity * own - purity**2
        spread = math.sqrt((slope**2 * self.variance).sum())
        return Estimate(information**-0.5, spread / (2 * information**1.5))


def _information(signal: np.ndarray, total: np.ndarray) -> np.ndarray:
    return signal**2 / np.where(total > 0, total, np.inf)
