"""A study of one's own: `pip install` this folder, then `hcol run z_peak --set files=FILE`."""

from pathlib import Path
from typing import Annotated

from hcol.settings import Location, OneOrMore
from hcol.study.definition import Stage, Study, StudySettings


class ZPeakSettings(StudySettings):
    files: Annotated[tuple[Location, ...], OneOrMore]
    muon_pt: float


STUDY = Study(
    settings=ZPeakSettings,
    defaults=Path(__file__).with_name("study.yaml"),
    stages=(
        Stage("fill", "z_peak.stages:fill", ("files", "muon_pt"), inputs="z_peak.stages:inputs"),
        Stage("measure", "z_peak.stages:measure", after=("fill",)),
    ),
    headline=lambda results: [
        ["Pairs", "Mean mass"],
        [str(results["pairs"]), f"{results['mean']:.1f} GeV"],
    ],
)
