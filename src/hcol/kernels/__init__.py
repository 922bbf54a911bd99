"""Compiled loops over flat buffers, for CPU and CUDA."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
