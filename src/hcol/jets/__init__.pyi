from hcol.jets.links import constituents as constituents
from hcol.jets.substructure import jet_substructure as jet_substructure
