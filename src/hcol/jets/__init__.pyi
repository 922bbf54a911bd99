from hcol.jets.substructure import jet_substructure as jet_substructure
