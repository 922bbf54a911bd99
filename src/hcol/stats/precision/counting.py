"""A classifier's scored events, and what counting them gives: precisions and confusions.

Every figure comes with how well the simulation knows it. `hcol.stats.precision_cuts` and
`strengths` choose the regions in which to count.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError


class Estimate(NamedTuple):
    """A number that was worked out from simulated events.

    Attributes:
        value: The number.
        error: Its standard deviation, from the size of the simulated samples.
    """

    value: float
    error: float


def counting_precision(signal: ArrayLike, background: ArrayLike = 0.0) -> float:
    """The relative precision of counting a signal over a known background, δ = √(S + B) / S.

    Several regions combine as 1/δ² = Σ 1/δᵢ². Without a background, δ is the statistical limit.

    Args:
        signal: The expected signal events, in one region or in each of several.
        background: The expected background events there.

    Returns:
        δ, as a fraction. It is infinite without a signal.

    >>> f"{counting_precision(83_000):.2%} {counting_precision(4_200):.2%}"
    '0.35% 1.54%'
    >>> counting_precision([50, 50], [150, 150])
    0.2
    """
    signal, background = np.broadcast_arrays(np.asarray(signal, float), background)
    if not (np.isfinite(signal + background) & (signal >= 0) & (background >= 0)).all():
        raise InputError("yields must be finite, and not negative")
    information = float(squared_ratio(signal, signal + background).sum())
    return information**-0.5 if information else math.inf


def combine_precisions(precisions: list[Estimate]) -> Estimate:
    """The precision of independent measurements together, 1/δ² = Σ 1/δᵢ².

    Args:
        precisions: The relative precision of each measurement.

    Returns:
        δ, with the error that follows from theirs.

    >>> combine_precisions([Estimate(0.5, 0.0)] * 4).value
    0.25
    """
    values, errors = np.array(precisions).T
    value = float((values**-2).sum() ** -0.5)
    return Estimate(value, value**3 * float(np.linalg.norm(errors / values**3)))


@dataclass(frozen=True)
class ScoredEvents:
    """Simulated events of several samples, with a classifier's probability for each class.

    Attributes:
        scores: The probabilities, events × classes.
        weights: How many real events each event stands for. It may be negative.
        sample: The index of each event's sample.
        half: 0 or 1 for each event, at random. Each half is counted in regions that were chosen on
            the other.
        sample_class: The true class of each sample, which may lie beyond those that have a score.
        unit: For each sample, how many real events a typical one stands for, even if it has none.

    >>> events = ScoredEvents(
    ...     scores=np.array([[0.9, 0.1], [0.2, 0.8]]), weights=np.array([0.5, 20.0]),
    ...     sample=np.array([0, 1]), half=np.array([0, 1]),
    ...     sample_class=np.array([0, 1]), unit=np.array([0.5, 20.0]),
    ... )
    >>> events.true_class.tolist()
    [0, 1]
    """

    scores: np.ndarray
    weights: np.ndarray
    sample: np.ndarray
    half: np.ndarray
    sample_class: np.ndarray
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
        return squared_ratio(self.signal(signal_class), self.total)

    def precision(self, signal_class: int) -> Estimate | None:
        """Of all regions together; None if they hold no signal."""
        information = float(self.information(signal_class).sum())
        if not information:
            return None
        purity = self.signal(signal_class) / self.total
        is_signal = (self.sample_class == signal_class).reshape(-1, *[1] * purity.ndim)
        slope = 2 * purity * is_signal - purity**2
        spread = math.sqrt((slope**2 * self.variance).sum())
        return Estimate(information**-0.5, spread / (2 * information**1.5))


def squared_ratio(signal: np.ndarray, total: np.ndarray) -> np.ndarray:
    """S² / total; zero where either is not positive."""
    return np.maximum(signal, 0) ** 2 / np.where(total > 0, total, np.inf)


@dataclass(frozen=True)
class Migration:
    #: [true class, class of the highest score]. A row sums to 1, or is NaN if it has no events.
    matrix: np.ndarray
    errors: np.ndarray
    #: The mean of the diagonal; None if a class has no events.
    accuracy: Estimate | None


def migration(events: ScoredEvents) -> Migration:
    """Which class a classifier takes each true class for, by the highest score.

    Args:
        events: The simulated events, with their scores.

    Returns:
        The weighted `matrix` [true class, class taken], its binomial `errors`, and the `accuracy`,
        which is the mean of the diagonal. A class without events has a row of NaN, and the
        accuracy is then None.

    >>> scores = np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]])
    >>> sample, half = np.array([0, 0, 1]), np.zeros(3, int)
    >>> result = migration(ScoredEvents(scores, np.ones(3), sample, half, np.arange(2), np.ones(2)))
    >>> result.matrix.tolist(), result.accuracy.value
    ([[0.5, 0.5], [0.0, 1.0]], 0.75)
    """
    classes = events.scores.shape[1]
    membership = events.sample_class == np.arange(classes)[:, None]
    sums, squares = membership @ events.tally(events.scores.argmax(axis=1), classes)
    total = sums.sum(axis=1, keepdims=True)
    total[total <= 0] = np.nan
    matrix = sums / total
    others = squares.sum(axis=1, keepdims=True) - squares
    errors = np.sqrt((1 - matrix) ** 2 * squares + matrix**2 * others) / total
    accuracy = Estimate(
        float(matrix.trace()) / classes, float(np.linalg.norm(errors.diagonal())) / classes
    )
    return Migration(matrix, errors, None if np.isnan(accuracy.value) else accuracy)
