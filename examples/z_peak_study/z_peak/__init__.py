"""A study of one's own: `pip install` this folder, then `hcol run z_peak --set files=FILE`."""

from pathlib import Path
from typing import Annotated

from hcol.study import Location, OneOrMore, Stage, Study, StudySettings


class ZPeakSettings(StudySettings):
    files: Annotated[tuple[Location, ...], OneOrMore]
    muon_pt: float


STUDY = Study(
    settings=ZPeakSettings,
    defaults=Path(__file__).with_name("study.yaml"),
    stages=(
        Stage("fill", "z_peak.stages:fill", ("files", "muon_pt")),
        Stage("measure", "z_peak.stages:measure", ("files", "muon_pt"), after=("fill",)),
    ),
    headline=lambda results: [
        ["Pairs", "Mean mass"],
        [str(results["pairs"]), f"{results['mean']:.1f} GeV"],
    ],
)
