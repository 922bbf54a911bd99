"""Which class a classifier takes each true class for."""

from dataclasses import dataclass

import numpy as np

from hcol.stats.precision.counting import Estimate, ScoredEvents


@dataclass(frozen=True)
class Migration:
    #: [true class, class of the highest score]. A row sums to 1, or is NaN if it has no events.
    matrix: np.ndarray
    errors: np.ndarray
    #: The mean of the diagonal; None if a class has no events.
    accuracy: Estimate | None


def migration(events: ScoredEvents) -> Migration:
    """The weighted migration matrix of the classes that have a score, with binomial errors.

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
