"""Cross entropy plus distance correlation, as an objective for gradient boosting."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from hcol.errors import InputError
from hcol.stats.dependence import distance_correlation_gradient

_LEAST_CURVATURE = 1e-6


class DisCoObjective:
    """Minimises mean cross entropy + `strength` × (R² for signal + R² for background).

    R is the distance correlation between the score and `protected`, over the whole sample. It is
    no sum over events, but boosting needs only each event's gradient. The arrays are in the order
    of the training events. Give the objective to `lightgbm.train` as `params["objective"]` or to
    `xgboost.train` as `obj`; the model then predicts logits.

    >>> objective = DisCoObjective([0, 0, 1, 1], [110.0, 130.0, 124.0, 126.0])
    >>> gradient, curvature = objective(np.zeros(4))
    >>> gradient.tolist(), curvature.tolist()
    ([0.5, 0.5, -0.5, -0.5], [0.25, 0.25, 0.25, 0.25])
    """

    def __init__(
        self,
        labels: ArrayLike,
        protected: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        strength: float = 5.0,
    ) -> None:
        self.labels, self.protected = np.asarray(labels, float), np.asarray(protected, float)
        self.weights = np.ones_like(self.labels) if weights is None else np.asarray(weights, float)
        if {self.protected.shape, self.weights.shape} != {self.labels.shape}:
            raise InputError("labels, protected and weights must have one value for each event")
        if not np.isin(self.labels, (0, 1)).all():
            raise InputError("labels must be 0 for background and 1 for signal")
        if not (strength >= 0 and (self.weights >= 0).all()):
            raise InputError("neither the strength nor a weight may be negative or NaN")
        self.strength = strength

    def __call__(self, logits: np.ndarray, dataset: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Each event's first and second derivative of the loss, times the sum of weights."""
        if logits.shape != self.labels.shape:
            raise InputError(f"the objective has {len(self.labels)} events, not {len(logits)}")
        score = expit(logits.astype(float))
        slope = score * (1 - score)
        gradient = self.weights * (score - self.labels)
        curvature = self.weights * np.maximum(slope, _LEAST_CURVATURE)
        if self.strength:
            _, pull = distance_correlation_gradient(
                score, self.protected, self.weights, self.labels, squared=True
            )
            gradient += self.strength * self.weights.sum() * pull * slope
        return gradient, curvature
