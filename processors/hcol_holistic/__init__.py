"""Hadronic Higgs decays at 240 GeV, told apart by a ParticleNet that sees the whole event."""

from typing import Any

__all__ = ["HolisticProcessor"]


def __getattr__(name: str) -> Any:
    # On first use, so that reading the study's settings imports neither numba nor coffea.
    if name != "HolisticProcessor":
        raise AttributeError(f"module 'hcol_holistic' has no attribute {name!r}")
    from hcol_holistic.processor import HolisticProcessor

    return HolisticProcessor
