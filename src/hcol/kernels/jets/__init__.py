"""Loops over the constituents of jets, which `hcol.jets` runs on awkward arrays."""
