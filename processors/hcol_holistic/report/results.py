"""Gathering the stages' outputs into results.json."""

from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from hcol.engine.skims.reading import open_skim
from hcol.files import read_json, sha256_of
from hcol.study.samples import MANIFEST
from hcol.study.skimming import SKIM_FOLDER, skimmed_samples
from hcol_holistic.scoring import model_notes
from hcol_holistic.settings import HolisticSettings
from hcol_holistic.stages.measure import MEASUREMENT
from hcol_holistic.stages.peaks import PEAKS
from hcol_holistic.stages.train import main_model

FORMAT_VERSION = 1


def gather(out: Path, settings: HolisticSettings) -> dict[str, Any]:
    summary, measured = open_skim(out / SKIM_FOLDER).summary, read_json(out / MEASUREMENT)
    for name, channel in measured["channels"].items():
        model = main_model(out, name)
        digest = sha256_of(out / model)
        channel["network"] = {"file": model, "sha256": digest, **model_notes(out / model)}
    peaks = {
        boson: {key: value for key, value in peak.items() if key != "histogram"}
        for boson, peak in read_json(out / PEAKS)["peaks"].items()
    }
    libraries = {name: metadata.version(name) for name in ("pyhf", "torch")}
    return {
        **measured,
        "format_version": FORMAT_VERSION,
        "study": "holistic",
        "peaks": peaks,
        "samples": _samples(out, settings, summary["datasets"]),
        "failed_files": summary["failed_files"],
        "inputs": summary["account"]["datasets"],
        "selection": summary["processor"],
        "settings": settings.model_dump(mode="json"),
        "versions": summary["versions"] | libraries,
    }


def _samples(out: Path, settings: HolisticSettings, skimmed: dict[str, Any]) -> dict[str, Any]:
    generated, samples = read_json(out / MANIFEST)["samples"], {}
    for name, sample in skimmed_samples(out).items():
        made, scale = generated.get(name, {}), sample.scale(settings.luminosity_fb)
        cuts = {
            cut: (left["events"], left["weight"]) for cut, left in skimmed[name]["cutflow"].items()
        }
        if made.get("cutflow"):  # the skim saw only what had passed already
            cuts = {"all": (made["events_generated"], made["sum_weights"])}
            cuts |= {
                cut: (left["events"], left["sum_weights"]) for cut, left in made["cutflow"].items()
            }
        samples[name] = {
            **asdict(sample),
            "channel": settings.samples[name].channel,
            "generator_cross_section_pb": made.get("cross_section_pb"),
            "cutflow": {cut: {"events": n, "yield": w * scale} for cut, (n, w) in cuts.items()},
        }
    return samples
