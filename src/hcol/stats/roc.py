"""How well a score separates two weighted classes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError

__all__ = ["Roc", "roc_curve"]


class Roc(NamedTuple):
    """A ROC curve, from (0, 0) to (1, 1) with a point for each distinct score.

    Attributes:
        signal_efficiency: The share of the signal's weight that passes each cut.
        background_efficiency: The same for the background.
        auc: The area under the curve.
        auc_error: Its standard deviation.
    """

    signal_efficiency: np.ndarray
    background_efficiency: np.ndarray
    auc: float
    auc_error: float


def roc_curve(score: ArrayLike, is_signal: ArrayLike, weights: ArrayLike | None = None) -> Roc:
    """The efficiencies of every cut `score >= c`, and the area under them.

    AUC = P(signal scores higher) + P(tie) / 2, over weighted pairs. Its error is DeLong's: the
    variance is the sum over events of (share of its class's weight × (placement − AUC))², where
    the placement is the fraction of the other class that the event is ranked correctly against.

    Args:
        score: One number for each event, higher for signal.
        is_signal: Whether each event is signal.
        weights: Each event's weight, which may be negative. The default is 1.

    Returns:
        The efficiencies, and the area with its error.

    >>> roc_curve([0.1, 0.4, 0.4, 0.8], [False, False, True, True]).auc
    0.875
    """
    score, is_signal = np.asarray(score), np.asarray(is_signal, dtype=bool)
    weights = np.ones(score.shape) if weights is None else np.asarray(weights, dtype=np.float64)
    if score.ndim != 1 or not score.shape == is_signal.shape == weights.shape:
        raise InputError("score, is_signal and weights must be flat arrays of one length")
    if bad := np.count_nonzero(np.isnan(score) | ~np.isfinite(weights)):
        raise InputError(f"{bad} events have a NaN score or a weight that is not finite")

    order = np.argsort(score)[::-1]
    score, is_signal, weights = score[order], is_signal[order], weights[order]
    signal = weights * is_signal
    classes = signal, weights - signal
    if min(each.sum() for each in classes) <= 0:
        raise InputError("a ROC curve needs a positive total weight of signal and of background")

    starts = np.flatnonzero(np.r_[True, score[1:] != score[:-1]])
    efficiencies, squares = [], []
    for each in classes:
        passed = np.r_[0.0, np.cumsum(each)]
        efficiencies.append(np.r_[passed[starts], passed[-1]] / passed[-1])
        squared = (each / passed[-1]) ** 2
        squares.append(squared if len(starts) == len(score) else np.add.reduceat(squared, starts))
    signal_above, background_above = ((each[1:] + each[:-1]) / 2 for each in efficiencies)
    auc = np.diff(efficiencies[1]) @ signal_above
    variance = squares[0] @ (1 - background_above - auc) ** 2
    variance += squares[1] @ (signal_above - auc) ** 2
    return Roc(efficiencies[0], efficiencies[1], float(auc), float(np.sqrt(variance)))
