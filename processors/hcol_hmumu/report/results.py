"""Gathering the stages' outputs into results.json."""

from typing import Any

import numpy as np

from hcol.study import common_results, jackknife_error
from hcol_hmumu.report.view import Row, label
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.evaluate import EVALUATION
from hcol_hmumu.stages.fill import data_events
from hcol_hmumu.stages.fit import FITS, REPLICAS
from hcol_hmumu.stages.infer import INFERENCE
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.train import STRENGTH_SCAN


def gather(context: Context, histograms: Any) -> dict[str, Any]:
    common = common_results(context, ("lightgbm", "pyhf", "torch"))
    for name, sample in common["samples"].items():
        if sample["role"] == "data" and context.settings.blinded:
            sample["events_selected"] = sidebands = data_events(histograms, [name])
            left = {"events": sidebands, "yield": float(sidebands)}
            sample["cutflow"]["outside_blinded_masses"] = left
    evaluation, fits, replicas = (context.load(n)["models"] for n in (EVALUATION, FITS, REPLICAS))
    boundaries = context.load(BOUNDARIES)
    discriminators = [
        {
            "name": model.name,
            "features": model.features,
            **evaluation[model.label],
            **fits[model.label],
            "significance_error": None
            if fits[model.label]["significance"] is None
            else jackknife_error(replicas[model.label]),
            "strengths": model.strengths,
            "boundaries": [
                [first / boundaries["score_bins"] for first in fold]
                for fold in boundaries["first_bins"][model.label]
            ],
            "models": dict(zip(model.files, model.sha256, strict=True)),
        }
        for model in Models.load(context.out).models
    ]
    return {
        "discriminators": discriminators,
        "gain_from_substructure": _gains(discriminators, replicas),
        "strength_scan": context.load(STRENGTH_SCAN)["trials"],
        "inference": context.load(INFERENCE)["inference"],
        **common,
    }


def _gains(discriminators: list[dict[str, Any]], replicas: dict[str, list[float]]) -> list[Any]:
    """What J adds to S, for each discriminator that was trained on both."""
    plain = {row["name"]: row for row in discriminators if row["features"] == "S"}
    return [
        {
            "name": name,
            "auc": row["auc"] - plain[name]["auc"],
            "auc_error": jackknife_error(
                np.subtract(row["auc_replicas"], plain[name]["auc_replicas"])
            ),
            **_significance_gain(plain[name], row, replicas),
        }
        for row in discriminators
        if row["features"] == "J" and (name := row["name"]) in plain
    ]


def _significance_gain(plain: Row, full: Row, replicas: dict[str, list[float]]) -> Row:
    gain = error = None
    withheld = [label(row) for row in (plain, full) if row["significance"] is None]
    if not withheld:
        gain = full["significance"] / plain["significance"] - 1
        error = jackknife_error(np.divide(replicas[label(full)], replicas[label(plain)]))
    reason = f"there is no significance for {' or '.join(withheld)}" if withheld else None
    return {"significance": gain, "significance_error": error, "significance_null_reason": reason}
