"""Generate the samples, preselecting the νν channel on the way."""

from collections.abc import Mapping

from hcol.study import generate_samples
from hcol_holistic.selection import NeutrinoCuts
from hcol_holistic.selection_settings import SelectionSettings
from hcol_holistic.settings import Context, HolisticSample


def simulate(context: Context) -> None:
    generate(context, context.settings.samples, context.settings.selection)


def generate(
    context: Context,
    samples: Mapping[str, HolisticSample],
    selection: SelectionSettings,
    within: str = "",
) -> None:
    preselections = {
        name: NeutrinoCuts(selection.preselection, selection.energy)
        for name, sample in samples.items()
        if sample.channel == "nunu" and selection.preselection
    }
    generate_samples(context, samples, preselections, within=within)


def resized(context: Context, sample: HolisticSample, events: float) -> HolisticSample:
    """The sample with so many events, whatever `simulation.scale` is."""
    scaled = events / context.settings.simulation.scale
    return sample.model_copy(update={"events": scaled, "shard_events": None})
