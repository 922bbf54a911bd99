"""Muons, electrons and jets under the same names, from NanoAOD, PFNano or Delphes branches."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
