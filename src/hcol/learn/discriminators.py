"""Networks and trees behind one interface: train into a file, then score from that file."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from hcol.learn.labelled import Labelled, Routing
from hcol.learn.settings import NetworkSettings, TreeSettings

ModelSettings = NetworkSettings | TreeSettings
_NETWORK, _TREES = ".safetensors", ".json"


def model_files(stem: str, settings: ModelSettings) -> list[str]:
    """The files that training writes; the first is the one to score from."""
    if isinstance(settings, TreeSettings):
        return [stem + _TREES]
    return [stem + _NETWORK, stem + ".json"]


def train_discriminator(
    events: Labelled,
    routing: Routing,
    settings: ModelSettings,
    path: Path,
    *,
    seed: int = 0,
    device: str = "cpu",
) -> None:
    """Trees are grown on the CPU whatever the device."""
    if isinstance(settings, TreeSettings):
        from hcol.learn.trees import train_trees

        train_trees(events, routing, settings, seed=seed).save(path)
    else:
        from hcol.learn.joint_training import train_network
        from hcol.learn.model_files import save_network

        save_network(train_network(events, routing, settings, seed=seed, device=device), path)


def signal_score(path: Path, features: np.ndarray, device: str = "cpu") -> np.ndarray:
    """Each event's score from 0 to 1, or NaN. A process loads each model once."""
    model = _load(path, path.stat().st_mtime_ns, device)
    return expit(model.logits(features)) if path.suffix == _TREES else model(features)[:, 1]


@lru_cache(maxsize=256)
def _load(path: Path, modified: int, device: str) -> Any:
    if path.suffix == _TREES:
        from hcol.learn.trees import RoutedTrees

        return RoutedTrees.load(path)
    from hcol.learn.scoring import Scorer

    return Scorer(path, device)
