"""The optional stages, each of which measures learning curves against the training size."""

from pathlib import Path
from typing import Any

from hcol.errors import InputError
from hcol.files import read_json
from hcol.simulate.settings import Generator
from hcol.study import SkimmedSamples, skim_samples
from hcol_holistic.processor import HolisticProcessor
from hcol_holistic.report.curve_pages import publish
from hcol_holistic.settings import Context
from hcol_holistic.stages.curves import (
    curve_of,
    fit_curve,
    measure_points,
    open_channel,
    series_requests,
    signal_size,
)
from hcol_holistic.stages.score import main_scores, model_notes, score_events
from hcol_holistic.stages.scored import Scored
from hcol_holistic.stages.simulate import generate, resized
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import Request, channel_training, main_model, train_networks
from hcol_holistic.study import herwig_files

_SCALING = "scaling"
_MODELS = f"{_SCALING}/models.json"
_HERWIG = "herwig"
_WHOLE_FILE = 10**9
_INPUTS = "inputs"
_PRESELECTION = "preselection"


def scaling(context: Context) -> None:
    """The channel's own network is the last point."""
    settings, out, channel = context.settings, context.out, context.settings.scaling.channel
    events, training = open_channel(context, channel), channel_training(settings, channel)
    main = main_model(out, channel)
    requests = series_requests(events, training, settings.scaling, size_of(out / main))
    models = train_networks(context, requests, _SCALING)
    scores = [
        *score_events(context, models, events, _SCALING),
        str(main_scores(out, channel).relative_to(out)),
    ]
    context.save(_MODELS, {"models": [*models, main], "scores": scores})
    curve = fit_curve(measure_points(context, scores, events), settings.scaling.fit_from)
    publish(
        context,
        _SCALING,
        "Scaling with the training size",
        channel,
        "The paper finds an accuracy of about 86% in the μμ channel, for the full network at "
        "1,000,000 events of each class.",
        {f"{training.inputs} inputs": curve},
    )


def size_of(model: Path) -> int:
    notes = model_notes(model)
    return signal_size(zip(notes["classes"], notes["training_events"], strict=True))


def scaling_files(out: Path) -> dict[str, Any]:
    """The `models` of the series, and their `scores`."""
    return read_json(out / _MODELS)


def herwig(context: Context) -> None:
    """The scaling series' networks, trained on Pythia and tested on Herwig."""
    settings, out, channel = context.settings, context.out, context.settings.scaling.channel
    pythia, normalised = open_channel(context, channel), SkimmedSamples(out).samples
    samples = {
        name: resized(context, settings.samples[name], _WHOLE_FILE).model_copy(
            update={
                "files": (),
                "generator": Generator(hepmc=path),
                "cross_section_pb": normalised[name].cross_section_pb,
            }
        )
        for name, path in herwig_files(settings).items()
    }
    generate(context, samples, settings.selection, _HERWIG)
    skim_samples(context, HolisticProcessor(settings.selection), samples, within=_HERWIG)
    other, series = Skimmed.open(out / _HERWIG, samples, channel), scaling_files(out)
    tests = {
        "Pythia": (series["scores"], pythia),
        "Herwig": (score_events(context, series["models"], other, _HERWIG, 1.0), other),
    }
    # A smaller sample gives a worse precision by itself, so both are cut down to the smaller.
    sizes = [Scored.load(out / s[-1], events, settings).test_events for s, events in tests.values()]
    common = {name: min(size[name] for size in sizes) for name in samples}
    curves = {
        label: fit_curve(measure_points(context, *test, at_most=common), settings.scaling.fit_from)
        for label, test in tests.items()
    }
    publish(
        context,
        _HERWIG,
        "Trained on Pythia, tested on Herwig",
        channel,
        "Both have the same cross sections, detector and number of test events, and the cuts are "
        "chosen anew on each. The paper finds that the two converge for bb, cc and gg, and drift "
        "apart for WW and ZZ.",
        curves,
    )


def compare_inputs(context: Context) -> None:
    """The paper's inputs against the extended ones. The study's own are the scaling series."""
    settings, channel = context.settings, context.settings.scaling.channel
    events, usual = open_channel(context, channel), channel_training(settings, channel)
    other = usual.model_copy(
        update={"inputs": "paper" if usual.inputs == "extended" else "extended"}
    )
    files, series = scaling_files(context.out), settings.inputs_comparison
    requests = series_requests(events, other, series, size_of(context.out / files["models"][-1]))
    models = train_networks(context, [*requests, Request(events, other)], _INPUTS)
    points = measure_points(context, files["scores"], events)
    curves = {
        f"{other.inputs} inputs": curve_of(context, models, events, _INPUTS, series),
        f"{usual.inputs} inputs": fit_curve(points, settings.scaling.fit_from),
    }
    publish(
        context,
        _INPUTS,
        "The paper's inputs and the extended ones",
        channel,
        "At each size both networks have the same training events, epochs and test events.",
        curves,
    )


def compare_preselection(context: Context) -> None:
    """The νν channel with and without its preselection."""
    settings, series = context.settings, context.settings.preselection_comparison
    preselected, training = open_channel(context, "nunu"), channel_training(settings, "nunu")
    if settings.selection.preselection is None:
        raise InputError("selection.preselection is null, so there is nothing to compare")
    # The signals keep their proportions, so that fusion has the same share of each class.
    largest = max(each.events for each in preselected.samples.values() if each.role == "signal")
    samples = {
        name: resized(
            context, each, series.events * (each.events / largest if each.role == "signal" else 1)
        )
        for name, each in preselected.samples.items()
    }
    selection = settings.selection.model_copy(update={"preselection": None})
    generate(context, samples, selection, _PRESELECTION)
    skim_samples(context, HolisticProcessor(selection), samples, within=_PRESELECTION)
    everything = Skimmed.open(context.out / _PRESELECTION, samples, "nunu")

    cut, uncut = (series_requests(each, training, series) for each in (preselected, everything))
    if not (cut and uncut):
        raise InputError("preselection_comparison.sizes are all larger than the samples allow")
    models = train_networks(context, cut + uncut, _PRESELECTION)
    tests = {
        "with": (models[: len(cut)], preselected),
        "without": (models[len(cut) :], everything),
        "without in training only": (models[len(cut) :], preselected),
    }
    publish(
        context,
        _PRESELECTION,
        "With and without the preselection",
        "nunu",
        "Without the preselection each simulated qq event stands for far more real ones, and that "
        "alone costs precision. The third curve is free of this: it trains without the "
        "preselection and tests on the same events as the first. Accuracies on different test "
        "events cannot be compared. The paper finds the preselection better at every size.",
        {label: curve_of(context, *test, _PRESELECTION, series) for label, test in tests.items()},
    )
