"""A binned search for a peak on a falling background, from histograms to workspaces."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
