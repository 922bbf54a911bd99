from hcol.kernels.jets.shapes import (
    OVER_JET_PT as OVER_JET_PT,
    Constituents as Constituents,
    JetAxes as JetAxes,
    substructure as substructure,
)
