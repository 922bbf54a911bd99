"""The cuts on a classifier's scores that count one of its classes most precisely."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hcol.stats.precision.counting import Estimate, ScoredEvents

__all__ = ["CutResult", "four_region_cut", "optimal_cut", "precision_curve"]

#: The cuts that are tried, evenly spaced in the logit, and none at all.
THRESHOLDS = np.r_[0, expit(np.linspace(-10, 10, 101))]
_BOUNDARIES = np.r_[0, expit(np.linspace(-10, 1, 23))]


class Regions(NamedTuple):
    """Events are divided at `boundaries` of the `rivals`' scores, and each region has its own cut.

    With two rivals the regions are low-low, low-high, high-low and high-high; with none, there is
    one. A region whose cut is None has too few simulated events to be counted.
    """

    signal_class: int
    rivals: tuple[int, ...]
    boundaries: tuple[float, ...]
    cuts: tuple[float | None, ...]

    def passing(self, scores: np.ndarray) -> np.ndarray:
        """Each event's region, or -1 if it fails that region's cut."""
        region = np.zeros(len(scores), np.int64)
        for rival, boundary in zip(self.rivals, self.boundaries, strict=True):
            region = 2 * region + (scores[:, rival] >= np.float64(boundary))
        cuts = np.array([np.inf if cut is None else cut for cut in self.cuts])
        return np.where(scores[:, self.signal_class] >= cuts[region], region, -1)


@dataclass(frozen=True)
class CutResult:
    """What counting a signal after its cuts gives.

    Attributes:
        precision: √(S + B) / S over all regions; None if there are too few simulated events to
            tell.
        signal: S, the expected signal events that pass.
        background: B, the expected background events that pass.
        regions: The cuts with which each half of the events was counted.
    """

    precision: Estimate | None
    signal: float
    background: float
    regions: list[Regions]


def optimal_cut(events: ScoredEvents, signal_class: int, min_effective: float = 10) -> CutResult:
    """Cut on a class's own score where efficiency × purity is highest.

    Each half of the events is counted with the cut that is best for the other half. Every other
    class is a known background.

    Args:
        events: The simulated events, with their scores.
        signal_class: The column of the scores that belongs to the signal.
        min_effective: The effective simulated events, (Σw)²/Σw², that a region must keep.

    Returns:
        The precision √(S + B) / S, with the yields and the cuts behind it.

    >>> rng = np.random.default_rng(0)
    >>> label = np.arange(20_000) % 2
    >>> score = expit(rng.normal(4 - 8 * label, 8**0.5))
    >>> events = ScoredEvents(
    ...     np.c_[score, 1 - score], np.ones(20_000), label, rng.integers(2, size=20_000),
    ...     sample_class=np.arange(2), unit=np.ones(2),
    ... )
    >>> f"{optimal_cut(events, signal_class=0).precision.value:.2%}"
    '1.08%'
    """
    return _cross_count(events, lambda half: _best_cut(half, signal_class, min_effective))


def four_region_cut(
    events: ScoredEvents, signal_class: int, min_effective: float = 10
) -> CutResult:
    """As `optimal_cut`, in four regions of the scores of the two largest backgrounds.

    Those are the classes of which most is left after the single cut. The two boundaries are
    scanned for the best combined precision.

    Args:
        events: The simulated events, with their scores.
        signal_class: The column of the scores that belongs to the signal.
        min_effective: The effective simulated events, (Σw)²/Σw², that a region must keep.

    Returns:
        The precision √(S + B) / S, with the yields and the cuts behind it.

    >>> rng = np.random.default_rng(0)
    >>> label = np.arange(9000) % 3
    >>> odds = np.exp(2 * (rng.normal(size=(9000, 3)) + 2 * np.eye(3)[label]))
    >>> scores, half = odds / odds.sum(axis=1, keepdims=True), rng.integers(2, size=9000)
    >>> events = ScoredEvents(scores, np.ones(9000), label, half, np.arange(3), np.ones(3))
    >>> f"{four_region_cut(events, signal_class=0).precision.value:.2%}"
    '2.06%'
    """
    return _cross_count(events, lambda half: _best_regions(half, signal_class, min_effective))


def precision_curve(
    events: ScoredEvents, signal_class: int, min_effective: float
) -> tuple[np.ndarray, np.ndarray]:
    """The precision of counting a class, against the cut on its own score.

    Args:
        events: The simulated events, with their scores.
        signal_class: The column of the scores that belongs to the signal.
        min_effective: The effective simulated events, (Σw)²/Σw², that a region must keep.

    Returns:
        The cuts, and √(S + B) / S above each. It is NaN where there are too few simulated events.

    >>> rng = np.random.default_rng(0)
    >>> label = np.arange(9000) % 3
    >>> odds = np.exp(2 * (rng.normal(size=(9000, 3)) + 2 * np.eye(3)[label]))
    >>> scores, half = odds / odds.sum(axis=1, keepdims=True), rng.integers(2, size=9000)
    >>> events = ScoredEvents(scores, np.ones(9000), label, half, np.arange(3), np.ones(3))
    >>> cuts, precision = precision_curve(events, 0, min_effective=10)
    >>> print(f"{np.nanmin(precision):.2%}")
    2.11%
    """
    information = _by_cut(events, signal_class, min_effective)
    return THRESHOLDS.copy(), np.where(information > 0, information, np.nan) ** -0.5


def _cross_count(events: ScoredEvents, choose: Callable[[ScoredEvents], Regions]) -> CutResult:
    chosen, tallies = [], []
    for choosing, counted in events.halves():
        chosen.append(regions := choose(choosing))
        tally = counted.tally(regions.passing(counted.scores), len(regions.cuts))
        tallies.append(tally[..., [cut is not None for cut in regions.cuts]])
    yields, signal_class = events.yields(np.concatenate(tallies, axis=-1)), regions.signal_class
    signal = float(yields.signal(signal_class).sum())
    # One half alone would give the precision of half the luminosity.
    precision = yields.precision(signal_class) if all(t.shape[-1] for t in tallies) else None
    return CutResult(precision, signal, float(yields.total.sum()) - signal, chosen)


def _bin(scores: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges, scores.astype(np.float64), side="right") - 1


def _at_least(tally: np.ndarray, axis: int) -> np.ndarray:
    return np.flip(np.flip(tally, axis).cumsum(axis), axis)


def _by_cut(events: ScoredEvents, signal_class: int, least: float) -> np.ndarray:
    """The information that is left by each single cut."""
    bins = _bin(events.scores[:, signal_class], THRESHOLDS)
    tally = _at_least(events.tally(bins, len(THRESHOLDS)), -1)
    return _scan(events, tally, signal_class, least)


def _scan(events: ScoredEvents, tally: np.ndarray, signal_class: int, least: float) -> np.ndarray:
    yields = events.yields(tally)
    return yields.information(signal_class) * yields.is_known(least)


def _cut_of(information: np.ndarray) -> float | None:
    return float(THRESHOLDS[information.argmax()]) if information.any() else None


def _best_cut(events: ScoredEvents, signal_class: int, min_effective: float) -> Regions:
    information = _by_cut(events, signal_class, min_effective)
    return Regions(signal_class, (), (), (_cut_of(information),))


def _best_regions(events: ScoredEvents, signal_class: int, min_effective: float) -> Regions:
    single, classes = _best_cut(events, signal_class, min_effective), events.scores.shape[1]
    if classes < 3:
        return single
    passed = single.passing(events.scores) >= 0
    left = np.bincount(events.true_class, events.weights * passed, classes)[:classes].astype(float)
    left[signal_class] = -np.inf
    rivals = tuple(np.argsort(-left, kind="stable")[:2].tolist())

    shape = (len(_BOUNDARIES), len(_BOUNDARIES), len(THRESHOLDS))
    first, second = (_bin(events.scores[:, rival], _BOUNDARIES) for rival in rivals)
    third = _bin(events.scores[:, signal_class], THRESHOLDS)
    tally = events.tally(np.ravel_multi_index((first, second, third), shape), int(np.prod(shape)))
    by_cut = _at_least(tally.reshape(2, -1, *shape), -1)
    # [region, first boundary, second boundary, cut]. A boundary at 0 leaves its low side empty.
    information = np.array(
        [
            _scan(events, region, signal_class, min_effective)
            for side in _sides(by_cut, -3)
            for region in _sides(side, -2)
        ]
    )
    best = np.unravel_index(information.max(axis=-1).sum(axis=0).argmax(), shape[:2])
    cuts = tuple(_cut_of(region[best]) for region in information)
    return Regions(signal_class, rivals, tuple(_BOUNDARIES[list(best)].tolist()), cuts)


def _sides(tally: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """What lies below each boundary, and what lies at or above it."""
    return tally.cumsum(axis) - tally, _at_least(tally, axis)
