"""Dask clusters: connecting to one, sending it work, and watching it."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
