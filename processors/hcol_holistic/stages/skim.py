"""Select events from every sample."""

from typing import Any

from hcol.study.skimming import skim_samples
from hcol.study.stages import StageContext
from hcol_holistic.processor import HolisticProcessor


def make_processor(settings: Any, device: str) -> HolisticProcessor:
    """The same for every device: only the networks run on a GPU."""
    return HolisticProcessor(settings.selection)


def skim(context: StageContext) -> None:
    skim_samples(context, make_processor(context.settings, context.execution.device))
