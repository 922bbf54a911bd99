"""Classes that are Gaussians on separate axes, scored by the ideal classifier."""

import numpy as np
from scipy.special import softmax

from hcol.stats.precision.counting import ScoredEvents


def toy_scores(yields, events=4000, distance=2.5, seed=0):
    rng, classes = np.random.default_rng(seed), len(yields)
    label = np.repeat(np.arange(classes), events)
    position = rng.normal(size=(len(label), classes)) + distance * np.eye(classes)[label]
    unit = np.array(yields) / events
    half = rng.integers(2, size=len(label))
    scores = softmax(distance * position, axis=1)
    return ScoredEvents(scores, unit[label], label, half, np.arange(classes), unit)
