"""Boosted trees over flat features, one ensemble for each kind of event, trained jointly."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from scipy.special import expit

from hcol.errors import InputError
from hcol.files import read_json, write_json
from hcol.learn.boosting_objective import DisCoObjective
from hcol.learn.discriminators.interface import Labelled, Routing
from hcol.learn.discriminators.settings import TreeSettings
from hcol.stopwatch import phase

FORMAT_VERSION = 1
_LEAST_LEAF_EVENTS = 20


@dataclass(frozen=True)
class RoutedTrees:
    """The counterpart of `RoutedNetwork`. A kind with no ensemble scores as its offset."""

    routing: Routing
    offsets: Sequence[float]
    ensembles: Sequence[lightgbm.Booster | None]

    @phase("score")
    def score(self, features: np.ndarray) -> np.ndarray:
        pooled = np.asarray(self.offsets)[self.routing.kinds(features)]
        for (rows, inputs), ensemble in zip(
            self.routing.split(features), self.ensembles, strict=True
        ):
            if ensemble and len(rows):
                pooled[rows] += ensemble.predict(inputs, raw_score=True, num_threads=1)
        return np.where(np.isfinite(features).all(axis=1), expit(pooled), np.nan)

    def save(self, path: Path) -> None:
        """As JSON, which holds each ensemble in LightGBM's own text format."""
        content = {
            "format_version": FORMAT_VERSION,
            "route": self.routing.route,
            "inputs": self.routing.inputs,
            "offsets": self.offsets,
            "ensembles": [ensemble and ensemble.model_to_string() for ensemble in self.ensembles],
        }
        write_json(path, content)

    @classmethod
    def load(cls, path: Path) -> "RoutedTrees":
        try:
            content = read_json(path)
            if content["format_version"] != FORMAT_VERSION:
                raise ValueError(f"its format is version {content['format_version']}")
            ensembles = [text and lightgbm.Booster(model_str=text) for text in content["ensembles"]]
            return cls(Routing(content["route"], content["inputs"]), content["offsets"], ensembles)
        except (OSError, ValueError, KeyError, TypeError, lightgbm.basic.LightGBMError) as error:
            raise InputError(f"{path} is not a model that this hcol can load: {error}") from error


def train_trees(
    events: Labelled, routing: Routing, settings: TreeSettings, seed: int
) -> RoutedTrees:
    """Grow the ensembles in step, each round from the gradient of the loss on the pooled score."""
    offsets = events.log_prior_ratios(routing)
    objective = DisCoObjective(
        events.is_signal, events.protected, events.balanced_weights(), strength=settings.strength
    )
    kinds = [
        (rows, _empty_ensemble(inputs, settings, seed))
        for rows, inputs in routing.split(events.features)
    ]
    logits = offsets[routing.kinds(events.features)]
    for _ in range(settings.trees):
        gradient, curvature = objective(logits)
        for (rows, ensemble), offset in zip(kinds, offsets, strict=True):
            if ensemble:
                logits[rows] = offset + _grow(ensemble, gradient[rows], curvature[rows])
    return RoutedTrees(routing, offsets.tolist(), [ensemble for _, ensemble in kinds])


def _empty_ensemble(inputs: np.ndarray, settings: TreeSettings, seed: int) -> Any:
    """None if no split of these events is possible."""
    least = max(_LEAST_LEAF_EVENTS, round(settings.min_leaf_fraction * len(inputs)))
    if len(inputs) * settings.subsample < 2 * least or not np.ptp(inputs, axis=0).any():
        return None
    parameters = {
        "objective": "none",
        "metric": "none",
        "num_leaves": settings.leaves,
        "min_data_in_leaf": least,
        "learning_rate": settings.learning_rate,
        "bagging_fraction": settings.subsample,
        "bagging_freq": 1,
        "max_bin": 63,
        "feature_pre_filter": False,
        "seed": seed,
        "deterministic": True,
        "force_row_wise": True,
        "num_threads": 1,
        "verbosity": -1,
    }
    return lightgbm.Booster(parameters, lightgbm.Dataset(inputs, np.zeros(len(inputs))))


def _grow(ensemble: lightgbm.Booster, gradient: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Add one tree, and give the training events' new logits."""
    ensemble.update(fobj=lambda logits, dataset: (gradient, curvature))
    # A metric is the public way to the running sums, which spares predicting every tree again.
    running: Any = ensemble.eval_train(lambda logits, dataset: ("logits", logits, False))
    return running[-1][2]
