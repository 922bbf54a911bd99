"""Muons, electrons and jets as flat buffers, from NanoAOD, PFNano or Delphes branches."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
