"""Measuring several signal strengths at once, in categories of a classifier's scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from hcol.stats._histfactory.minimizer import FitError
from hcol.stats.fitting import fit
from hcol.stats.precision.counting import Estimate, ScoredEvents, Yields

#: The values of a purity or a score at which a category may be split.
_EDGES = expit(np.linspace(-9, 9, 73))
#: A split must improve the precisions by this fraction, on average.
_MIN_GAIN = 2e-4
#: Stands in for no information, as a share of the most that there could be.
_NOTHING = 1e-4
_TOYS = 200


#: (category, variable, edge): the category's events above that edge move to a new category.
_Split = tuple[int, int, int]


@dataclass(frozen=True)
class CategoryYields:
    """The expected events in each category of one pyhf channel.

    Attributes:
        signals: The events of each signal, by its name.
        signal_variances: The sums of their squared weights.
        background: The events of all other classes.
        background_variance: The sums of their squared weights.
    """

    signals: dict[str, np.ndarray]
    signal_variances: dict[str, np.ndarray]
    background: np.ndarray
    background_variance: np.ndarray


@dataclass(frozen=True)
class StrengthFit:
    #: The error on each strength, with all of them free, and with the others fixed at 1.
    floating: dict[str, Estimate]
    alone: dict[str, Estimate]
    #: In the same order.
    correlation: np.ndarray


def score_categories(
    events: ScoredEvents,
    signals: Mapping[str, int],
    min_effective: float = 10,
    max_categories: int = 40,
) -> list[CategoryYields] | None:
    """Choose categories of the scores in which several signals can be fitted at once.

    A network trained on equal classes gives a signal's purity as Y s / Σ Y s, with Y each class's
    yield and s its score. Categories are split, one at a time, at the purity or score that most
    improves the geometric mean of the precisions.

    Args:
        events: The simulated events, with their scores.
        signals: The class of each signal, by its name.
        min_effective: A category with fewer effective simulated events, (Σw)²/Σw², is left out.
        max_categories: The most categories for each half of the events.

    Returns:
        The yields of each half of the events, in categories that were chosen on the other half.
        None means that every category was left out.

    >>> rng = np.random.default_rng(0)
    >>> label = np.arange(9000) % 3
    >>> odds = np.exp(2 * (rng.normal(size=(9000, 3)) + 2 * np.eye(3)[label]))
    >>> scores, half = odds / odds.sum(axis=1, keepdims=True), rng.integers(2, size=9000)
    >>> events = ScoredEvents(scores, np.ones(9000), label, half, np.arange(3), np.ones(3))
    >>> halves = score_categories(events, {"bb": 0, "cc": 1}, max_categories=4)
    >>> [len(half.background) for half in halves]
    [4, 4]
    """
    classes, templates = list(signals.values()), []
    for choosing, counted in events.halves():
        priors = np.bincount(choosing.true_class, abs(choosing.weights), events.scores.shape[1])
        bins = _variable_bins(choosing, priors, classes)
        splits, known = _grow(choosing, bins, classes, min_effective, max_categories)
        if not known.any():
            return None
        bins, category = _variable_bins(counted, priors, classes), np.zeros(len(counted.half), int)
        for number, (parent, variable, edge) in enumerate(splits, start=1):
            category[(category == parent) & (bins[variable] > edge)] = number
        yields = events.yields(counted.tally(category, len(known))[..., known])
        templates.append(_templates(yields, signals))
    return templates


def _variable_bins(events: ScoredEvents, priors: np.ndarray, classes: list[int]) -> np.ndarray:
    """[variable, event]: each signal's purity, then each class's score."""
    expected = events.scores * priors[: events.scores.shape[1]]
    purities = expected.T[classes] / (expected.sum(axis=1) + 1e-30)
    return np.searchsorted(_EDGES, np.vstack([purities, events.scores.T])).astype(np.int8)


def _grow(
    events: ScoredEvents, bins: np.ndarray, classes: list[int], least: float, most: int
) -> tuple[list[_Split], np.ndarray]:
    """The splits in their order, and whether each resulting category has enough events."""

    def information(tally: np.ndarray) -> np.ndarray:
        yields = events.yields(tally)
        return np.stack(
            [yields.information(label) * yields.is_known(least) for label in classes], -1
        )

    def options(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A category's information, and [variable, edge, signal]: that of its two parts."""
        part = events.take(rows)
        tally = np.stack([part.tally(each[rows], len(_EDGES) + 1) for each in bins], axis=2)
        below, above = tally.cumsum(-1), tally[..., ::-1].cumsum(-1)[..., ::-1]
        whole = information(below[..., 0, -1])
        return whole, information(below[..., :-1]) + information(above[..., 1:])

    def merit(information: np.ndarray) -> np.ndarray:
        """Minus the mean logarithm of the precisions, up to a constant."""
        return np.log(np.maximum(information, 0) / limits + _NOTHING).mean(axis=-1) / 2

    limits = np.array([abs(events.weights[events.true_class == label]).sum() for label in classes])
    limits[limits == 0] = np.inf
    members = [np.arange(len(events.half))]
    choices, splits = [options(members[0])], list[_Split]()
    while len(members) < most:
        now = np.sum([whole for whole, _ in choices], axis=0)
        gains = np.array([merit(now - whole + parts) for whole, parts in choices]) - merit(now)
        if gains.max() < _MIN_GAIN:
            break
        category, variable, edge = map(int, np.unravel_index(gains.argmax(), gains.shape))
        splits.append((category, variable, edge))
        rows = members[category]
        moved = bins[variable, rows] > edge
        members[category] = rows[~moved]
        members.append(rows[moved])
        choices[category] = options(members[category])
        choices.append(options(members[-1]))
    return splits, np.array([whole.any() for whole, _ in choices])


def _templates(yields: Yields, signals: Mapping[str, int]) -> CategoryYields:
    seen = {name: yields.signal(label) for name, label in signals.items()}
    variances = {
        name: yields.variance[yields.sample_class == label].sum(axis=0)
        for name, label in signals.items()
    }
    others = ~np.isin(yields.sample_class, list(signals.values()))
    background = np.maximum(yields.total - sum(seen.values()), 0)
    return CategoryYields(seen, variances, background, yields.variance[others].sum(axis=0))


def strength_workspace(channels: Mapping[str, CategoryYields]) -> dict[str, Any]:
    """A pyhf workspace with Asimov data, in which the signal NAME is scaled by `mu_NAME`.

    Args:
        channels: The yields of each channel, by its name.

    Returns:
        The workspace, as a plain dict.

    >>> signals = {"bb": np.array([90.0, 10.0]), "cc": np.array([10.0, 90.0])}
    >>> yields = CategoryYields(signals, signals, np.full(2, 300.0), np.full(2, 300.0))
    >>> strength_workspace({"all": yields})["observations"]
    [{'name': 'all', 'data': [400.0, 400.0]}]
    """
    models, observations = [], []
    for channel, yields in channels.items():
        samples: list[dict[str, Any]] = [
            {
                "name": name,
                "data": values.tolist(),
                "modifiers": [{"name": f"mu_{name}", "type": "normfactor", "data": None}],
            }
            for name, values in yields.signals.items()
        ]
        samples.append({"name": "background", "data": yields.background.tolist(), "modifiers": []})
        models.append({"name": channel, "samples": samples})
        expected = np.sum([sample["data"] for sample in samples], axis=0)
        observations.append({"name": channel, "data": expected.tolist()})
    strengths = [f"mu_{name}" for name in _signal_names(channels)]
    config = {"poi": strengths[0], "parameters": []}
    return {
        "channels": models,
        "observations": observations,
        "measurements": [{"name": "strengths", "config": config}],
        "version": "1.0.0",
    }


def fit_strengths(channels: Mapping[str, CategoryYields]) -> StrengthFit | None:
    """How precisely one fit measures the strengths of all the signals.

    The simulation's uncertainty is the spread of the errors when every yield fluctuates.

    Args:
        channels: The yields of each channel, by its name.

    Returns:
        The error on each strength with all of them free (`floating`) and with the others fixed at
        1 (`alone`), and their `correlation`. None means that the signals cannot be told apart.

    >>> signals = {"bb": np.array([90.0, 10.0]), "cc": np.array([10.0, 90.0])}
    >>> yields = CategoryYields(signals, signals, np.full(2, 300.0), np.full(2, 300.0))
    >>> round(fit_strengths({"all": yields}).floating["bb"].value, 3)
    0.226
    """
    names = _signal_names(channels)
    strengths = [f"mu_{name}" for name in names]
    try:
        result = fit(strength_workspace(channels), strengths)
    except FitError:
        return None
    correlation, errors = result.correlation(strengths), [result.errors[s] for s in strengths]
    alone = errors / np.sqrt(np.diag(np.linalg.inv(correlation)))
    floating, fixed = (
        dict(zip(names, map(Estimate, np.array(values).tolist(), spread.tolist()), strict=True))
        for values, spread in zip((errors, alone), _spreads(channels, names), strict=True)
    )
    return StrengthFit(floating, fixed, correlation)


def _signal_names(channels: Mapping[str, CategoryYields]) -> list[str]:
    return list(dict.fromkeys(name for each in channels.values() for name in each.signals))


def _spreads(channels: Mapping[str, CategoryYields], names: list[str]) -> np.ndarray:
    """[floating or alone, signal]: half the central 68% range of the errors."""

    def rows(signals: Mapping[str, np.ndarray], background: np.ndarray) -> list[np.ndarray]:
        return [*(signals.get(name, 0 * background) for name in names), background]

    parts = channels.values()
    mean = np.hstack([rows(each.signals, each.background) for each in parts])
    variance = np.hstack([rows(each.signal_variances, each.background_variance) for each in parts])
    # Gamma distributions, which stay positive where a template rests on one event.
    scale = np.maximum(variance, 1e-30) / np.maximum(mean, 1e-30)
    toys = np.random.default_rng(0).gamma(mean / scale, scale, (_TOYS, *mean.shape))
    signals = toys[:, :-1]
    fisher = signals / (toys.sum(axis=1, keepdims=True) + 1e-30) @ signals.transpose(0, 2, 1)
    floating, alone = (np.diagonal(m, 0, 1, 2) for m in (np.linalg.pinv(fisher), fisher))
    low, high = np.percentile(np.sqrt([abs(floating), 1 / (alone + 1e-30)]), [15.87, 84.13], axis=1)
    return (high - low) / 2
