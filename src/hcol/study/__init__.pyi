from hcol.settings import (
    Location as Location,
    OneOrMore as OneOrMore,
    Settings as Settings,
    WithoutNulls as WithoutNulls,
)
from hcol.study.context import Execution as Execution, StageContext as StageContext, Work as Work
from hcol.study.definition import Stage as Stage, Study as Study, StudySettings as StudySettings
from hcol.study.filling import fill_samples as fill_samples
from hcol.study.generating import generate_samples as generate_samples
from hcol.study.samples import (
    Sample as Sample,
    SampleName as SampleName,
    Samples as Samples,
    SampleSettings as SampleSettings,
    Simulation as Simulation,
)
from hcol.study.skimmed import (
    SkimmedSample as SkimmedSample,
    SkimmedSamples as SkimmedSamples,
    common_results as common_results,
)
from hcol.study.skimming import (
    check_given_files as check_given_files,
    sample_fileset as sample_fileset,
    skim_samples as skim_samples,
)
from hcol.study.splits import Folds as Folds, jackknife_error as jackknife_error
