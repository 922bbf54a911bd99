"""Choose each fold's category boundaries on the events of the other folds."""

from statistics import median_low
from typing import Any

import numpy as np

from hcol.engine.stored_outputs import load_output
from hcol.files import write_json
from hcol.stats.categories import choose_boundaries
from hcol.study.skimming import skimmed_samples
from hcol.study.stages import StageContext
from hcol_hmumu.settings import Categories
from hcol_hmumu.stages.score_layout import HISTOGRAMS, SCORE_BINS

BOUNDARIES = "categories.json"


def categorise(context: StageContext) -> None:
    histograms, samples = load_output(context.out / HISTOGRAMS), skimmed_samples(context.out)

    def total(role: str) -> Any:
        return sum(histograms[name] * s.scale() for name, s in samples.items() if s.role == role)

    signal, background = total("signal"), total("background")
    boundaries = {
        label: fold_boundaries(
            signal[label, :, :].values(),
            background[label, :, :].values(),
            background[label, :, :].variances(),
            context.settings.categories,
        )
        for label in signal.axes["model"]
    }
    content = {"format_version": 1, "score_bins": SCORE_BINS, "first_bins": boundaries}
    write_json(context.output(BOUNDARIES), content)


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
