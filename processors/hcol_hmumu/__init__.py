"""The H → μμ study."""

from typing import Any

__all__ = ["HmumuProcessor"]


def __getattr__(name: str) -> Any:
    # On first use, so that reading the study's settings imports neither numba nor coffea.
    if name != "HmumuProcessor":
        raise AttributeError(f"module 'hcol_hmumu' has no attribute {name!r}")
    from hcol_hmumu.processor import HmumuProcessor

    return HmumuProcessor
