"""hcol: a high-performance columnar engine for collider physics.

Public names load on first use, so a user of one kernel never imports torch or coffea.
"""

from hcol.lazy import names_from_stub

__version__ = "0.2.0.dev0"
__getattr__, __dir__, __all__ = names_from_stub(__name__)
