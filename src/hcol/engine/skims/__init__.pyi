from hcol.engine.skims.reading import Skim as Skim, open_skim as open_skim
from hcol.engine.skims.writing import skim as skim
