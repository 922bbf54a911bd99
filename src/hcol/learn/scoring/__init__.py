"""Running torch modules and ONNX graphs over chunks of events, behind `hcol.Scorer`."""

from hcol.lazy import names_from_stub

__getattr__, __dir__, __all__ = names_from_stub(__name__)
