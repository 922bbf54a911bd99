"""The holistic study's stages. Light to import: each stage's module loads only if it has to run."""

from pathlib import Path
from typing import Any

import hcol_holistic
from hcol.errors import InputError
from hcol.study import Stage, Study
from hcol_holistic.settings import HolisticSettings

_STAGES = "hcol_holistic.stages"
_GENERATING = ("samples", "simulation", "detector", "selection")
_TRAINING = ("samples", "channels", "training")
_MEASURING = (*_TRAINING, "luminosity_fb", "measurement", "assumptions")
_HOW = "make them with `python -m hcol_holistic.herwig_samples`"


def headline(results: dict[str, Any]) -> list[list[str]]:
    """The table that ends a run."""
    methods = ("cut", "binned", "fit", "limit")
    rows = [["Channel", "Accuracy", "Decay", "Cut", "Four regions", "Fit", "Limit"]]
    for name, channel in results["channels"].items():
        lead = [name, "too few" if channel["accuracy"] is None else f"{channel['accuracy']:.1%}"]
        for mode, precision in channel["precision"].items():
            values = (precision[method] for method in methods)
            rows.append([*lead, mode, *("too few" if v is None else f"{v:.2%}" for v in values)])
            lead = ["", ""]
    return rows


def make_processor(settings: HolisticSettings, device: str) -> "hcol_holistic.HolisticProcessor":
    """The same for every device: only the networks run on a GPU."""
    return hcol_holistic.HolisticProcessor(settings.selection)


def herwig_files(settings: HolisticSettings) -> dict[str, Path]:
    """The HepMC file of each sample of the channel."""
    if settings.herwig.folder is None:
        raise InputError(f"herwig.folder must name the folder of HepMC files: {_HOW}")
    files = {
        name: settings.herwig.folder / f"{name}.hepmc.gz"
        for name, sample in settings.samples.items()
        if sample.channel == settings.scaling.channel
    }
    if missing := [path.name for path in files.values() if not path.is_file()]:
        raise InputError(f"{settings.herwig.folder} lacks {', '.join(missing)}: {_HOW}")
    return files


def herwig_stamps(settings: HolisticSettings) -> list[tuple[int, int]]:
    return [(p.stat().st_size, p.stat().st_mtime_ns) for p in herwig_files(settings).values()]


STUDY = Study(
    settings=HolisticSettings,
    defaults=Path(__file__).with_name("study.yaml"),
    processor="hcol_holistic.study:make_processor",
    headline=headline,
    stages=(
        Stage("simulate", f"{_STAGES}.simulate:simulate", settings=_GENERATING),
        Stage(
            "skim",
            "hcol.study:skim_samples",
            settings=("samples", "selection"),
            after=("simulate",),
            check="hcol.study:check_given_files",
        ),
        Stage("train", f"{_STAGES}.train:train", settings=_TRAINING, after=("skim",)),
        Stage("score", f"{_STAGES}.score:score", settings=_TRAINING, after=("skim", "train")),
        Stage(
            "measure", f"{_STAGES}.measure:measure", settings=_MEASURING, after=("skim", "score")
        ),
        Stage(
            "peaks",
            f"{_STAGES}.peaks:peaks",
            settings=(*_GENERATING, "peaks"),
        ),
        Stage(
            "scaling",
            f"{_STAGES}.comparisons:scaling",
            settings=(*_MEASURING, "scaling"),
            after=("skim", "train", "score"),
            optional=True,
        ),
        Stage(
            "herwig",
            f"{_STAGES}.comparisons:herwig",
            settings=(*_GENERATING, *_MEASURING, "scaling", "herwig"),
            after=("skim", "scaling"),
            inputs="hcol_holistic.study:herwig_stamps",
            optional=True,
        ),
        Stage(
            "inputs",
            f"{_STAGES}.comparisons:compare_inputs",
            settings=(*_MEASURING, "scaling", "inputs_comparison"),
            after=("skim", "scaling"),
            optional=True,
        ),
        Stage(
            "preselection",
            f"{_STAGES}.comparisons:compare_preselection",
            settings=(*_GENERATING, *_MEASURING, "preselection_comparison"),
            after=("skim",),
            optional=True,
        ),
        Stage(
            "report",
            "hcol_holistic.report.page:report",
            settings=tuple(HolisticSettings.model_fields),
            after=("simulate", "skim", "train", "score", "measure", "peaks"),
        ),
    ),
)
