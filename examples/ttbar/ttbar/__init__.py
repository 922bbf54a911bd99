"""Top quark pairs with one lepton: `pip install` this folder, then `hcol run ttbar`."""

from pathlib import Path

from hcol.columns.corrections import CorrectionSettings
from hcol.study import SampleSettings, Settings, Stage, Study


class Cuts(Settings):
    lepton_pt: float
    jet_pt: float
    tagger: str
    b_tag: float


class TtbarSettings(SampleSettings):
    cuts: Cuts
    corrections: CorrectionSettings
    bins: int


FILLING = ("samples", "luminosity_fb", "cuts", "corrections")
STUDY = Study(
    settings=TtbarSettings,
    defaults=Path(__file__).with_name("study.yaml"),
    stages=(
        Stage("simulate", "hcol.study:generate_samples", ("samples", "simulation", "detector")),
        Stage("fill", "ttbar.stages:fill", (*FILLING, "bins"), after=("simulate",)),
        Stage("workspace", "ttbar.stages:save_workspace", ("samples",), after=("fill",)),
        Stage("fit", "ttbar.stages:fit", (*FILLING, "bins"), after=("fill", "workspace")),
    ),
    headline=lambda results: [["σ(tt) / prediction"], ["{mu:.3f} ± {error:.3f}".format(**results)]],
)
