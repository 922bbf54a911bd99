"""Hadronic Higgs decays at 240 GeV, told apart by a ParticleNet that sees the whole event."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
