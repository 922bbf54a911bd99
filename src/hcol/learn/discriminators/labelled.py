"""Events of two classes, as every discriminator's training takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hcol.errors import InputError


@dataclass(frozen=True)
class Routing:
    """Which column holds each event's kind, and which columns each kind's model sees."""

    route: int
    inputs: Sequence[Sequence[int]]

    def kinds(self, features: np.ndarray) -> np.ndarray:
        kinds = np.nan_to_num(features[:, self.route])
        return np.clip(kinds, 0, len(self.inputs) - 1).astype(np.int64)

    def split(self, features: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each kind: its rows, and a copy of the columns that its model sees."""
        kinds = self.kinds(features)
        for kind, columns in enumerate(self.inputs):
            rows = np.flatnonzero(kinds == kind)
            yield rows, features[rows[:, None], columns]


@dataclass(frozen=True)
class Labelled:
    """Checked once here, so that no training step has to stop and look."""

    features: np.ndarray
    is_signal: np.ndarray
    weights: np.ndarray
    #: The variable that the score is to be independent of.
    protected: np.ndarray

    def __post_init__(self) -> None:
        for name in ("features", "weights", "protected"):
            if not np.isfinite(getattr(self, name)).all():
                raise InputError(f"the training {name} hold NaN or infinite values")
        if (self.weights < 0).any():
            raise InputError("training weights must not be negative: use their absolute values")
        for name, members in (("signal", self.is_signal), ("background", ~self.is_signal)):
            if not self.weights[members].any():
                raise InputError(f"no {name} event is left to train on: give more, or loosen cuts")

    def balanced_weights(self) -> np.ndarray:
        """The weights, scaled so that the classes weigh the same and their mean is 1."""
        labels = self.is_signal.astype(np.int64)
        return self.weights * (len(labels) / 2 / np.bincount(labels, self.weights))[labels]

    def log_prior_ratios(self, routing: Routing) -> np.ndarray:
        """For each kind of event, the log of its share of signal over its share of background."""
        kinds, weights = routing.kinds(self.features), self.balanced_weights()
        # One event's weight on each side keeps the ratio finite for a kind that a class lacks.
        signal, background = (
            1 + np.bincount(kinds[members], weights[members], len(routing.inputs))
            for members in (self.is_signal, ~self.is_signal)
        )
        return np.log(signal / background)
