"""Networks and trees on flat features, plain or decorrelated, behind one interface."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
