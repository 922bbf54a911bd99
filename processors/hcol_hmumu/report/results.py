"""Gathering the stages' outputs into results.json."""

from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from hcol.engine.skims.reading import open_skim
from hcol.files import read_json
from hcol.study.skimming import SKIM_FOLDER, skimmed_samples
from hcol_hmumu.report.view import Row, label
from hcol_hmumu.settings import HmumuSettings
from hcol_hmumu.stages.categorise import BOUNDARIES
from hcol_hmumu.stages.evaluate import EVALUATION
from hcol_hmumu.stages.fill import data_events
from hcol_hmumu.stages.fit import FITS
from hcol_hmumu.stages.infer import INFERENCE
from hcol_hmumu.stages.jackknife import jackknife_error
from hcol_hmumu.stages.models import Models
from hcol_hmumu.stages.resample import REPLICAS
from hcol_hmumu.stages.scan import STRENGTH_SCAN

FORMAT_VERSION = 1
_TOTALS = ("events_read", "sum_weights", "duplicates_dropped")


def gather(out: Path, settings: HmumuSettings, histograms: Any) -> dict[str, Any]:
    skim = open_skim(out / SKIM_FOLDER)
    summary = skim.summary
    blinded = [
        name for name, own in settings.samples.items() if own.role == "data" and settings.blinded
    ]
    accounts = skim.accounts(blinded)
    evaluation, fits, replicas = (
        read_json(out / name)["models"] for name in (EVALUATION, FITS, REPLICAS)
    )
    boundaries = read_json(out / BOUNDARIES)
    samples = {}
    for name, sample in skimmed_samples(out).items():
        skimmed, scale = summary["datasets"][name], sample.scale(settings.luminosity_fb)
        cutflow = {
            cut: {"events": left["events"], "yield": left["weight"] * scale}
            for cut, left in skimmed["cutflow"].items()
        }
        totals = {key: skimmed[key] for key in _TOTALS}
        samples[name] = {**asdict(sample), **totals, "cutflow": cutflow}
        if name in blinded:
            samples[name] |= _blinded_counts(cutflow, data_events(histograms, [name]))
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
        for model in Models.load(out).models
    ]
    libraries = {name: metadata.version(name) for name in ("lightgbm", "pyhf", "torch")}
    return {
        "format_version": FORMAT_VERSION,
        "study": "hmumu",
        "discriminators": discriminators,
        "gain_from_substructure": _gains(discriminators, replicas),
        "strength_scan": read_json(out / STRENGTH_SCAN)["trials"],
        "inference": read_json(out / INFERENCE)["inference"],
        "samples": samples,
        "failed_files": [file for own in accounts.values() for file in own["failed_files"]],
        "inputs": accounts,
        "selection": summary["processor"],
        "settings": settings.model_dump(mode="json"),
        "versions": summary["versions"] | libraries,
    }


def _blinded_counts(cutflow: dict[str, Any], sidebands: int) -> dict[str, Any]:
    """Any total, less the sidebands, would bound or give the count under the peak."""
    before = {cut: {"events": None, "yield": None} for cut in cutflow}
    last = {"outside_blinded_masses": {"events": sidebands, "yield": float(sidebands)}}
    return {**dict.fromkeys(_TOTALS), "events_selected": sidebands, "cutflow": before | last}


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
