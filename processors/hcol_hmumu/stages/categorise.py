"""Choose each fold's category boundaries on the events of the other folds."""

from statistics import median_low

import numpy as np

from hcol.stats.categories import choose_boundaries
from hcol.study import SkimmedSamples
from hcol_hmumu.settings import Categories, Context
from hcol_hmumu.stages.score_layout import HISTOGRAMS, SCORE_BINS

BOUNDARIES = "categories.json"


def categorise(context: Context) -> None:
    histograms, skimmed = context.load(HISTOGRAMS), SkimmedSamples(context.out)
    signal, background = (skimmed.total(role, histograms) for role in ("signal", "background"))
    boundaries = {
        label: fold_boundaries(
            signal[label, :, :].values(),
            background[label, :, :].values(),
            background[label, :, :].variances(),
            context.settings.categories,
        )
        for label in signal.axes["model"]
    }
    context.save(BOUNDARIES, {"score_bins": SCORE_BINS, "first_bins": boundaries})


def fold_boundaries(
    signal: np.ndarray, background: np.ndarray, variance: np.ndarray, settings: Categories
) -> list[list[int]]:
    """From yields by fold and score bin, the first bin of each fold's categories but the lowest.

    All folds get the same number, so that their categories can be added.
    """

    def choose(count: int | None) -> list[list[int]]:
        return [
            choose_boundaries(
                *(
                    np.delete(each, fold, axis=0).sum(axis=0)
                    for each in (signal, background, variance)
                ),
                min_gain=settings.min_gain,
                min_effective=settings.min_effective_events,
                count=count,
            )
            for fold in range(len(signal))
        ]

    wanted = median_low(map(len, choose(None)))
    return choose(min(map(len, choose(wanted))))
