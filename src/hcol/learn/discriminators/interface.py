"""Networks and trees behind one interface. Each library is imported only when it is needed."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hcol.learn.discriminators.labelled import Labelled, Routing
from hcol.learn.discriminators.settings import NetworkSettings, TreeSettings

ModelSettings = NetworkSettings | TreeSettings


class Discriminator(Protocol):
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
    """The files that saving writes. The first is the one to name."""
    suffixes = [".json"] if isinstance(settings, TreeSettings) else [".safetensors", ".json"]
    return [stem + suffix for suffix in suffixes]


def train_discriminator(
    events: Labelled, routing: Routing, settings: ModelSettings, seed: int = 0, device: str = "cpu"
) -> Discriminator:
    """The settings' class says which kind. Trees use the CPU whatever the device."""
    if isinstance(settings, TreeSettings):
        from hcol.learn.discriminators.trees import train_trees

        return train_trees(events, routing, settings, seed=seed)
    from hcol.learn.discriminators.joint_training import train_network

    return _Network(train_network(events, routing, settings, seed=seed, device=device), device)


def load_discriminator(path: Path, device: str = "cpu") -> Discriminator:
    """A process reads each file once."""
    return _load(path, path.stat().st_mtime_ns, device)


@lru_cache(maxsize=256)
def _load(path: Path, modified: int, device: str) -> Discriminator:
    if path.suffix == ".json":
        from hcol.learn.discriminators.trees import RoutedTrees

        return RoutedTrees.load(path)
    from hcol.learn.model_files import load_network

    return _Network(load_network(path), device)
