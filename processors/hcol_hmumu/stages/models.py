"""The trained models of an output folder, and the inputs that each takes."""

from dataclasses import dataclass
from pathlib import Path

from hcol.files import read_json
from hcol.learn.discriminators import Routing
from hcol.study import Folds
from hcol_hmumu.features import FEATURES

MANIFEST = "models/models.json"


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
