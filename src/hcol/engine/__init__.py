"""Filesets, execution on Dask, accounting, and the stages of a study."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
