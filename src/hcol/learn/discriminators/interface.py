"""What every discriminator takes and gives: labelled events in, a model that scores out.

Networks are in `dense` and `joint_training`, and trees in `trees`. Each library is imported only
when it is needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hcol.errors import InputError
from hcol.files import at_hand
from hcol.learn.discriminators.settings import NetworkSettings, TreeSettings

#: The settings of either kind of discriminator.
ModelSettings = NetworkSettings | TreeSettings


@dataclass(frozen=True)
class Routing:
    """Which model scores each kind of event, such as each number of jets.

    Attributes:
        route: The column of the features that holds the kind, 0, 1, .... The last model takes all
            higher values too.
        inputs: For each kind, the columns that its model sees.

    >>> Routing(route=0, inputs=[[1], [1, 2]]).kinds(np.array([[0, 5, 5], [3, 5, 5]])).tolist()
    [0, 1]
    """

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
    """Events of two classes. They are checked here, so that no training step has to stop and look.

    Attributes:
        features: The inputs, events × features.
        is_signal: Whether each event is signal.
        weights: Each event's weight, none negative.
        protected: The variable that the score is to be independent of, such as a mass.
    """

    features: np.ndarray
    is_signal: np.ndarray
    weights: np.ndarray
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


class Discriminator(Protocol):
    """A trained model, whether a network or trees.

    Attributes:
        score: Takes events × features, and gives a number from 0 to 1 for each event.
        save: Writes the model under the first name that `model_files` gives.
    """

    def score(self, features: np.ndarray) -> np.ndarray:
        """From 0 to 1 for each event; NaN where an input is not finite."""

    def save(self, path: Path) -> None: ...


class _Network:
    def __init__(self, network: Any, device: str) -> None:
        from hcol.learn.scoring.scorer import Scorer

        self._network, self._scorer = network, Scorer(network, device)

    def score(self, features: np.ndarray) -> np.ndarray:
        return self._scorer(features)[:, 1]

    def save(self, path: Path) -> None:
        from hcol.learn.model_files import save_network

        save_network(self._network, path)


def model_files(stem: str, settings: ModelSettings) -> list[str]:
    """The names of the files that saving a discriminator writes.

    Args:
        stem: Their name without a suffix.
        settings: Those of the training, whose class says which kind of model it is.

    Returns:
        The names. The first is the one to save and load by.

    >>> model_files("tagger", NetworkSettings())
    ['tagger.safetensors', 'tagger.json']
    """
    suffixes = [".json"] if isinstance(settings, TreeSettings) else [".safetensors", ".json"]
    return [stem + suffix for suffix in suffixes]


def train_discriminator(
    events: Labelled, routing: Routing, settings: ModelSettings, seed: int = 0, device: str = "cpu"
) -> Discriminator:
    """Train a network or trees for each kind of event, jointly.

    The loss is the cross entropy plus `settings.strength` times the distance correlations between
    the pooled score and `events.protected`, in signal and in background.

    Args:
        events: The training events.
        routing: The kinds of event, and the columns that each one's model sees.
        settings: `NetworkSettings` for networks, or `TreeSettings` for boosted trees.
        seed: Seeds all that is random in the training.
        device: "cpu" or "cuda". Trees use the CPU whatever it says.

    Returns:
        The trained model.

    >>> x = np.random.default_rng(0).normal(size=(1000, 3))
    >>> events = Labelled(x, is_signal=x[:, 1] > 0, weights=np.ones(1000), protected=x[:, 2])
    >>> model = train_discriminator(events, Routing(0, [[1, 2]]), TreeSettings(trees=5))
    >>> (model.score(np.array([[0, -1, 0], [0, 1, 0]])) > 0.5).tolist()
    [False, True]
    """
    if isinstance(settings, TreeSettings):
        from hcol.learn.discriminators.trees import train_trees

        return train_trees(events, routing, settings, seed)
    from hcol.learn.discriminators.joint_training import train_network

    return _Network(train_network(events, routing, settings, seed, device), device)


def load_discriminator(path: Path, device: str = "cpu") -> Discriminator:
    """Read a saved discriminator. A process reads each file once, unless it changes.

    Args:
        path: The first of the model's files.
        device: "cpu" or "cuda". Trees use the CPU whatever it says.

    Returns:
        The model, ready to score.
    """
    return _load(path, at_hand(path).stat().st_mtime_ns, device)


@lru_cache(maxsize=256)
def _load(path: Path, modified: int, device: str) -> Discriminator:
    if path.suffix == ".json":
        from hcol.learn.discriminators.trees import RoutedTrees

        return RoutedTrees.load(path)
    from hcol.learn.model_files import load_network

    return _Network(load_network(path), device)
