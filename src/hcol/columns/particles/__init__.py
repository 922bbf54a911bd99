"""Every reconstructed particle of an event, from Delphes, EDM4hep or hcol's own samples."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
