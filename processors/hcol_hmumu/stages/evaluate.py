"""Measure each discriminator's power, and its dependence on the mass, on events it never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hcol import distance_correlation, independence_test
from hcol.engine.tasks import map_tasks
from hcol.files import write_json
from hcol.stats.roc import roc_curve
from hcol.study.stages import StageContext
from hcol_hmumu.settings import Independence
from hcol_hmumu.stages.jackknife import Blocks, jackknife_error
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.score_layout import FOLDER
from hcol_hmumu.stages.simulated import SimulatedEvents

EVALUATION = "evaluation.json"
_ROC_POINTS = 101


@dataclass(frozen=True)
class _Evaluator:
    events: SimulatedEvents
    settings: Independence
    blocks: Blocks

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
                for rows in self.blocks.kept(event_hash)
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
            role, [label, "mass"], lambda hashes: self.blocks.folds.sampled(hashes, *sizes)
        )

    def _dependence(self, events: dict[str, np.ndarray], label: str) -> Any:
        score, mass, weight = events[label], events["mass"], np.abs(events["weight"])
        replicas = [
            distance_correlation(score[rows], mass[rows], weight[rows])
            for rows in self.blocks.kept(events["event_hash"])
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


def evaluate(context: StageContext) -> None:
    out = context.out
    events = SimulatedEvents.of(out, FOLDER)
    models = Models.load(out)
    labels = [model.label for model in models.models]
    blocks = Blocks(models.folds, context.settings.jackknife_blocks)
    evaluator = _Evaluator(events, context.settings.independence, blocks)
    rows = map_tasks(evaluator, labels, client=context.client(), progress=context.progress)
    content = {"format_version": 1, "models": dict(zip(labels, rows, strict=True))}
    write_json(context.output(EVALUATION), content)
