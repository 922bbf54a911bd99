"""ParticleNet on jagged events, and its training on skims."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
