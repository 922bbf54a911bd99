"""Cross entropy plus distance correlation, as an objective for gradient boosting."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from hcol.errors import InputError
from hcol.stats.dependence.correlation import distance_correlation_gradient

_LEAST_CURVATURE = 1e-6
#: R ignores the score's scale, so its gradient is huge while the scores are close together. The
#: strength therefore grows with their variance, until they are spread this widely.
_FULL_STRENGTH_SPREAD = 0.1
#: The share of the way to the minimum, along its own direction, that a tree should go.
_BEST_STRIDE = 0.8


class DisCoObjective:
    """Minimises mean cross entropy + `strength` × (R² for signal + R² for background).

    R is the distance correlation between the score and `protected`, over the whole sample. It is
    no sum over events, but boosting needs only each event's gradient. Give the objective to
    `lightgbm.train` as `params["objective"]` or to `xgboost.train` as `obj`; the model then
    predicts logits.

    Args:
        labels: 0 for background and 1 for signal, in the order of the training events.
        protected: The variable that the score is to be independent of, such as a mass.
        weights: Each event's weight, none negative. The default is 1.
        strength: The weight λ of the squared correlations.

    >>> objective = DisCoObjective([0, 0, 1, 1], [110.0, 130.0, 124.0, 126.0])
    >>> gradient, curvature = objective(np.zeros(4))
    >>> gradient.tolist()
    [0.5, 0.5, -0.5, -0.5]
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
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._damping = 1 + 4 * strength  # enough even if one input is the protected variable

    def __call__(self, logits: np.ndarray, dataset: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Each event's first and second derivative of the loss, times the sum of weights."""
        if logits.shape != self.labels.shape:
            raise InputError(f"the objective has {len(self.labels)} events, not {len(logits)}")
        logits = logits.astype(float)
        score = expit(logits)
        slope = score * (1 - score)
        gradient = self.weights * (score - self.labels)
        if self.strength:
            _, pull = distance_correlation_gradient(
                score, self.protected, self.weights, self.labels, squared=True
            )
            strength = self.strength * min(1, score.var() / _FULL_STRENGTH_SPREAD**2)
            gradient += strength * self.weights.sum() * pull * slope
            self._adapt_damping(logits, gradient)
        return gradient, self.weights * (
            np.maximum(slope, _LEAST_CURVATURE) + (self._damping - 1) / 4
        )

    def _adapt_damping(self, logits: np.ndarray, gradient: np.ndarray) -> None:
        """Stand in for the curvature of R², which is large in a few directions and else nil.

        The gradients before and after the last tree show how far it went. If it overshot, the next
        is shortened; otherwise the trees may lengthen again.
        """
        if self._last is not None:
            step = logits - self._last[0]
            before, after = self._last[1] @ step, gradient @ step
            stride = 1 - after / before if before < 0 else 0
            self._damping = max(1, self._damping * np.clip(stride / _BEST_STRIDE, 0.7, 4))
        self._last = logits, gradient.copy()
