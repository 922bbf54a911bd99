"""Select events from every sample."""

from hcol.study import skim_samples
from hcol_hmumu.processor import HmumuProcessor
from hcol_hmumu.settings import Context, HmumuSettings


def make_processor(settings: HmumuSettings, device: str) -> HmumuProcessor:
    features = "J" if "J" in settings.features else "S" if settings.features else "auto"
    return HmumuProcessor(
        settings.selection, settings.branches, settings.corrections, features, device
    )


def skim(context: Context) -> None:
    skim_samples(context, data_are_added=True)
