"""The labelled events on either side of a fold."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hcol.learn.discriminators import Labelled
from hcol_hmumu.stages.models import VALIDATION, Folds, input_columns
from hcol_hmumu.stages.simulated import SimulatedEvents

_VALIDATION_SHARE = 0.3


@dataclass(frozen=True)
class TrainingSets:
    events: SimulatedEvents
    folds: Folds
    #: About the most events of each class outside a fold that are read.
    max_events: int

    def inside(self, features: str, fold: int) -> Labelled:
        return self._read(features, lambda hashes: self.folds.of(hashes) == fold)

    def outside(self, features: str, fold: int) -> Labelled:
        return self._read(features, lambda hashes: self.folds.of(hashes) != fold)

    def outside_split(self, features: str, fold: int) -> tuple[Labelled, Labelled]:
        """The events outside `fold`, as some to train on and some to validate with."""

        def part(validating: bool) -> Labelled:
            return self._read(
                features,
                lambda hashes: (
                    (self.folds.of(hashes) != fold)
                    & ((self.folds.draw(hashes, VALIDATION) < _VALIDATION_SHARE) == validating)
                ),
            )

        return part(False), part(True)

    def _read(self, features: str, keep: Callable[[np.ndarray], np.ndarray]) -> Labelled:
        columns = input_columns(features)

        def read(role: str) -> dict[str, np.ndarray]:
            outside = self.events.count(role) * (1 - 1 / self.folds.count)
            return self.events.read(
                role,
                [*columns, "mass"],
                lambda hashes: keep(hashes) & self.folds.sampled(hashes, self.max_events, outside),
            )

        signal, background = read("signal"), read("background")
        is_signal = np.repeat([True, False], [len(signal["mass"]), len(background["mass"])])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([signal.pop(name), background.pop(name)])

        inputs = np.stack([joined(name) for name in columns], axis=1, dtype=np.float32)
        return Labelled(inputs, is_signal, np.abs(joined("weight")), joined("mass"))
