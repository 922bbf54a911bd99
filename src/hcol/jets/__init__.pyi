from hcol.jets.boosted import (
    energy_correlators as energy_correlators,
    lund_plane as lund_plane,
    n_subjettiness as n_subjettiness,
    soft_drop as soft_drop,
)
from hcol.jets.links import constituents as constituents
from hcol.jets.substructure import jet_substructure as jet_substructure
