from hcol.columns.corrections.applying import Corrections as Corrections
from hcol.columns.corrections.settings import CorrectionSettings as CorrectionSettings
