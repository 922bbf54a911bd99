"""Measure each discriminator's power, and its dependence on the mass, on events it never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hcol import distance_correlation, independence_test
from hcol.stats.roc import roc_curve
from hcol.study import Folds, SkimmedSamples, jackknife_error
from hcol_hmumu.settings import Context, Independence
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.score_layout import FOLDER

EVALUATION = "evaluation.json"
_ROC_POINTS = 101


@dataclass(frozen=True)
class _Evaluator:
    events: SkimmedSamples
    settings: Independence
    folds: Folds
    blocks: int

    def __call__(self, label: str) -> dict[str, Any]:
        signal, background = (self._read(role, label) for role in ("signal", "background"))
        score, weight, event_hash = (
            np.concatenate([signal[name], background[name]])
            for name in (label, "weight", "event_hash")
        )
        is_signal = np.arange(len(score)) < len(signal[label])
        roc = roc_curve(score, is_signal, weight)
        grid = np.linspace(0, 1, _ROC_POINTS)
        rising = np.maximum.accumulate(roc.signal_efficiency)  # negative weights make it dip
        dependence = {
            role: self._dependence(each, label)
            for role, each in (("signal", signal), ("background", background))
        }
        return {
            "auc": roc.auc,
            "auc_error": roc.auc_error,
            "auc_replicas": [
                roc_curve(score[rows], is_signal[rows], weight[rows]).auc
                for rows in self.folds.jackknife(event_hash, self.blocks)
            ],
            "dcor_signal": dependence["signal"]["dcor"],
            "dcor_background": dependence["background"]["dcor"],
            "dependence": dependence,
            "roc": {
                "signal_efficiency": grid.tolist(),
                "background_efficiency": np.interp(
                    grid, rising, roc.background_efficiency
                ).tolist(),
            },
        }

    def _read(self, role: str, label: str) -> dict[str, np.ndarray]:
        sizes = self.settings.max_events, self.events.count(role)
        return self.events.read(
            role, [label, "mass"], lambda hashes: self.folds.sampled(hashes, *sizes)
        )

    def _dependence(self, events: dict[str, np.ndarray], label: str) -> Any:
        score, mass, weight = events[label], events["mass"], np.abs(events["weight"])
        replicas = [
            distance_correlation(score[rows], mass[rows], weight[rows])
            for rows in self.folds.jackknife(events["event_hash"], self.blocks)
        ]
        whole = independence_test(score, mass, weight, permutations=self.settings.permutations)
        size, generator = min(self.settings.sample_size, len(score)), np.random.default_rng(0)
        samples = (
            generator.choice(len(score), size, replace=False) for _ in range(self.settings.samples)
        )
        statistics = [
            independence_test(score[rows], mass[rows], weight[rows], permutations=0).statistic
            for rows in samples
        ]
        return {
            "dcor": whole.correlation,
            "dcor_error": jackknife_error(replicas),
            "events": len(score),
            "effective_events": whole.n,
            "noise_floor": whole.noise_floor,
            "p_value": whole.p_value,
            "sample_size": size,
            "sqrt_v_mean": float(np.mean(statistics)),
            "sqrt_v_spread": float(np.std(statistics, ddof=1)),
        }


def evaluate(context: Context) -> None:
    settings, models = context.settings, Models.load(context.out)
    events, labels = SkimmedSamples(context.out, FOLDER), [model.label for model in models.models]
    evaluator = _Evaluator(events, settings.independence, models.folds, settings.jackknife_blocks)
    rows = context.map(evaluator, labels)
    context.save(EVALUATION, {"models": dict(zip(labels, rows, strict=True))})
