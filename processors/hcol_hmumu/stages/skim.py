"""Select events from every sample."""

from typing import Any

from hcol.study.skimming import skim_samples
from hcol.study.stages import StageContext
from hcol_hmumu.processor import HmumuProcessor


def make_processor(settings: Any, device: str) -> HmumuProcessor:
    features = "J" if "J" in settings.features else "S" if settings.features else "auto"
    return HmumuProcessor(
        settings.selection, settings.branches, settings.corrections, features, device
    )


def skim(context: StageContext) -> None:
    processor = make_processor(context.settings, context.execution.device)
    skim_samples(context, processor, data_are_added=True)
