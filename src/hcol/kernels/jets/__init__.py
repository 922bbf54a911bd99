"""Loops over the constituents of jets, which `hcol.jets` runs on awkward arrays."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
