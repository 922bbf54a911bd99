"""The trained models of an output folder, and the folds that keep them from their own events."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from hcol.files import read_json, write_json
from hcol.kernels.hashing import uniform
from hcol.learn.discriminators import Routing
from hcol_hmumu.features import FEATURES

MANIFEST = "models/models.json"
_PURPOSES = 4
_FOLD, _SUBSAMPLE, VALIDATION, JACKKNIFE = range(_PURPOSES)


@dataclass(frozen=True)
class Folds:
    count: int
    seed: int

    def of(self, event_hash: np.ndarray) -> np.ndarray:
        return (self.draw(event_hash, _FOLD) * self.count).astype(np.int64)

    def sampled(self, event_hash: np.ndarray, wanted: int, available: float) -> np.ndarray:
        """Which events are among about `wanted` drawn from `available`."""
        return self.draw(event_hash, _SUBSAMPLE) < wanted / max(1, available)

    def draw(self, event_hash: np.ndarray, purpose: int) -> np.ndarray:
        """From 0 to 1, independent of the fold and of the draws for other purposes."""
        return uniform(event_hash, _PURPOSES * self.seed + purpose)


@dataclass(frozen=True)
class Model:
    """One discriminator on one set of features. File `k` has never seen fold `k`."""

    name: str
    features: str
    files: list[str]
    sha256: list[str]
    #: The λ of each file.
    strengths: list[float]

    @property
    def label(self) -> str:
        return f"{self.name}_{self.features}"


@dataclass(frozen=True)
class Models:
    folds: Folds
    models: list[Model]

    @property
    def featured(self) -> Model:
        """The one that is studied further: the decorrelated network on the most features."""
        return max(
            self.models,
            key=lambda m: (m.name == "disco_dnn", max(m.strengths) > 0, m.features == "J"),
        )

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": 1, **asdict(self)})

    @classmethod
    def load(cls, out: Path) -> "Models":
        content = read_json(out / MANIFEST)
        return cls(Folds(**content["folds"]), [Model(**model) for model in content["models"]])


def input_columns(features: str) -> tuple[str, ...]:
    """The columns of a model's input. Events with two jets use them all."""
    return FEATURES[features][-1]


def routing(features: str) -> Routing:
    columns = input_columns(features)
    inputs = [[columns.index(name) for name in names] for names in FEATURES[features]]
    return Routing(columns.index("n_jets"), inputs)
