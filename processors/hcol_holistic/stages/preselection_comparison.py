"""The νν channel's learning curves with and without its preselection."""

from hcol.errors import InputError
from hcol.study import skim_samples
from hcol_holistic.processor import HolisticProcessor
from hcol_holistic.report.curve_pages import publish
from hcol_holistic.settings import Context
from hcol_holistic.stages.curves import curve_of, open_channel, series_requests
from hcol_holistic.stages.simulate import generate, resized
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import channel_training, train_networks

_FOLDER = "preselection"


def compare(context: Context) -> None:
    settings, series = context.settings, context.settings.preselection_comparison
    preselected, training = open_channel(context, "nunu"), channel_training(settings, "nunu")
    if settings.selection.preselection is None:
        raise InputError("selection.preselection is null, so there is nothing to compare")
    # The signals keep their proportions, so that fusion has the same share of each class.
    largest = max(own.events for own in preselected.samples.values() if own.role == "signal")
    samples = {
        name: resized(
            context, own, series.events * (own.events / largest if own.role == "signal" else 1)
        )
        for name, own in preselected.samples.items()
    }
    selection = settings.selection.model_copy(update={"preselection": None})
    generate(context, samples, selection, _FOLDER)
    skim_samples(context, HolisticProcessor(selection), samples, within=_FOLDER)
    everything = Skimmed.open(context.out / _FOLDER, samples, "nunu")

    cut, uncut = (series_requests(own, training, series) for own in (preselected, everything))
    if not (cut and uncut):
        raise InputError("preselection_comparison.sizes are all larger than the samples allow")
    models = train_networks(context, cut + uncut, _FOLDER)
    tests = {
        "with": (models[: len(cut)], preselected),
        "without": (models[len(cut) :], everything),
        "without in training only": (models[len(cut) :], preselected),
    }
    publish(
        context,
        _FOLDER,
        "With and without the preselection",
        "nunu",
        "Without the preselection each simulated qq event stands for far more real ones, and that "
        "alone costs precision. The third curve is free of this: it trains without the "
        "preselection and tests on the same events as the first. Accuracies on different test "
        "events cannot be compared. The paper finds the preselection better at every size.",
        {label: curve_of(context, *test, _FOLDER, series) for label, test in tests.items()},
    )
