"""How precisely a classifier's scores let a signal be counted or fitted."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
