"""How names and numbers are written in the reports."""

from collections.abc import Sequence
from typing import Any

from hcol_holistic.training_settings import MODES

CHANNELS = {"mumu": "μμH", "nunu": "ννH", "ee": "eeH", "tautau": "ττH", "qq": "qqH", "all": "All"}
TOO_FEW = "too few events"


def process_label(process: str) -> str:
    return f"H → {process}" if process in MODES else process


def percent(estimate: Sequence[Any] | None, digits: int = 2) -> str:
    """Of a fraction and its error, if it has one."""
    if not estimate or estimate[0] is None:
        return TOO_FEW
    value, error = estimate
    if not error:
        return f"{100 * value:.{digits}f}"
    digits += 100 * error < 0.95 * 10**-digits
    return f"{100 * value:.{digits}f} ± {100 * error:.{digits}f}"


def network_label(training: Any) -> str:
    name = "ParticleNet-Lite" if training.network == "lite" else "the full ParticleNet"
    return f"{name}, {training.epochs} epochs"
