"""The H → μμ study's stages. Light to import: each stage's module loads only if it has to run."""

from pathlib import Path
from typing import Any

import hcol.study
import hcol_hmumu
from hcol.errors import InputError
from hcol.study import Stage, Study
from hcol_hmumu.settings import Context, HmumuSettings

_STAGES = "hcol_hmumu.stages"
_BLOCKS = ("selection", "branches", "corrections")


def headline(results: dict[str, Any]) -> list[list[str]]:
    """The table that ends a run."""
    header = ["Model", "AUC", "R sig.", "R bkg.", "Z known", "Z float.", "Spurious"]
    return [header, *map(_cells, results["discriminators"])]


def _cells(row: dict[str, Any]) -> list[str]:
    significances = row["significance"], row["significance_floating"]
    return [
        "{name}, {features}".format(**row),
        *(f"{row[key]:.3f}" for key in ("auc", "dcor_signal", "dcor_background")),
        *("sculpted" if z is None else f"{z:.2f}σ" for z in significances),
        "{signal:+.0f} ± {noise:.0f}σ".format(**row["spurious_signal"]),
    ]


def make_processor(settings: HmumuSettings, device: str) -> "hcol_hmumu.HmumuProcessor":
    """It selects on the CPU whatever the device: reading is most of a skim, and needs the cores."""
    features = "J" if "J" in settings.features else "S" if settings.features else "auto"
    shared = {name: getattr(settings, name) for name in _BLOCKS}
    by_dataset = {
        name: hcol_hmumu.HmumuProcessor(**shared | own, features=features)
        for name, sample in settings.samples.items()
        if (own := {key: block for key in _BLOCKS if (block := getattr(sample, key))})
    }
    return hcol_hmumu.HmumuProcessor(**shared, features=features, by_dataset=by_dataset)


def skim(context: Context) -> None:
    hcol.study.skim_samples(context, data_are_added=True)


def refuse_wider_selection(settings: HmumuSettings) -> None:
    """Events would be missing from a selection that reaches past a generator's filter."""
    low, high = settings.selection.mass_window
    for name, sample in settings.samples.items():
        cuts = sample.selection or settings.selection
        if sample.files or not (kept := sample.generator and sample.generator.lepton_filter):
            continue
        least, most = kept.pair_mass or (low, high)
        if kept.min_pt > cuts.muon_pt or kept.max_eta < cuts.muon_eta or least > low or most < high:
            raise InputError(
                f"the selection is looser than samples.{name}.generator.lepton_filter, so events "
                "would be missing: widen that filter, and the generator's PhaseSpace:mHat range"
            )


STUDY = Study(
    settings=HmumuSettings,
    defaults=Path(__file__).with_name("study.yaml"),
    processor="hcol_hmumu.study:make_processor",
    headline=headline,
    variants=(("S features", ("features=[S]",)), ("J features", ("features=[J]",))),
    stages=(
        Stage(
            "simulate",
            "hcol.study:generate_samples",
            settings=("samples", "simulation", "detector"),
        ),
        Stage(
            "skim",
            "hcol_hmumu.study:skim",
            settings=("samples", "selection", "branches", "corrections", "features"),
            after=("simulate",),
            inputs="hcol_hmumu.study:refuse_wider_selection",
            check="hcol.study:check_given_files",
        ),
        Stage(
            "train", f"{_STAGES}.train:train", settings=("features", "training"), after=("skim",)
        ),
        Stage("score", f"{_STAGES}.score:score", after=("skim", "train")),
        Stage(
            "evaluate",
            f"{_STAGES}.evaluate:evaluate",
            settings=("independence", "jackknife_blocks"),
            after=("skim", "train", "score"),
        ),
        Stage(
            "categorise",
            f"{_STAGES}.categorise:categorise",
            settings=("categories",),
            after=("skim", "train", "score"),
        ),
        Stage(
            "fill",
            f"{_STAGES}.fill:fill",
            settings=("selection", "luminosity_fb", "fit"),
            after=("skim", "score", "categorise"),
        ),
        Stage(
            "fit",
            f"{_STAGES}.fit:fit",
            settings=("samples", "luminosity_uncertainty", "fit"),
            after=("fill",),
        ),
        Stage(
            "resample",
            f"{_STAGES}.fit:resample",
            settings=(
                "samples",
                "selection",
                "luminosity_fb",
                "luminosity_uncertainty",
                "fit",
                "jackknife_blocks",
            ),
            after=("skim", "train", "score", "categorise"),
        ),
        Stage("infer", f"{_STAGES}.infer:infer", settings=("inference",), after=("train", "fit")),
        Stage("scan", f"{_STAGES}.train:scan", settings=("training",), after=("skim", "train")),
        Stage(
            "report",
            "hcol_hmumu.report.page:report",
            settings=tuple(HmumuSettings.model_fields),
            after=(
                "skim",
                "train",
                "evaluate",
                "categorise",
                "fill",
                "fit",
                "resample",
                "infer",
                "scan",
            ),
        ),
    ),
)
