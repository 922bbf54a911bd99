from hcol.columns.corrections.applying import Chosen as Chosen, Corrections as Corrections
from hcol.columns.corrections.settings import CorrectionSettings as CorrectionSettings
