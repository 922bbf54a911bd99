"""Generate the samples, preselecting the νν channel on the way."""

from collections.abc import Mapping
from typing import Any

from hcol.study.generating import generate_samples
from hcol.study.stages import StageContext
from hcol_holistic.selection import NeutrinoCuts


def simulate(context: StageContext) -> None:
    generate(context, context.settings.samples, context.settings.selection)


def generate(
    context: StageContext, samples: Mapping[str, Any], selection: Any, within: str = ""
) -> None:
    preselections = {
        name: NeutrinoCuts(selection.preselection, selection.energy)
        for name, sample in samples.items()
        if sample.channel == "nunu" and selection.preselection
    }
    generate_samples(context, samples, preselections, within=within)


def resized(context: StageContext, sample: Any, events: float) -> Any:
    """The sample with so many events, whatever `simulation.scale` is."""
    scaled = events / context.settings.simulation.scale
    return sample.model_copy(update={"events": scaled, "shard_events": None})
