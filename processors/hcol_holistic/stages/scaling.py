"""Accuracy, efficiencies, confusions and precisions against the training size."""

from pathlib import Path
from typing import Any

from hcol.files import read_json
from hcol_holistic.report.curve_pages import publish
from hcol_holistic.scoring import model_notes
from hcol_holistic.settings import Context
from hcol_holistic.stages.curves import (
    fit_curve,
    measure_points,
    open_channel,
    series_requests,
    signal_size,
)
from hcol_holistic.stages.score import main_scores, score_events
from hcol_holistic.stages.train import channel_training, main_model, train_networks

FOLDER = "scaling"
_MODELS = f"{FOLDER}/models.json"


def scaling(context: Context) -> None:
    """The channel's own network is the last point."""
    settings, out, channel = context.settings, context.out, context.settings.scaling.channel
    events, training = open_channel(context, channel), channel_training(settings, channel)
    main = main_model(out, channel)
    requests = series_requests(events, training, settings.scaling, size_of(out / main))
    models = train_networks(context, requests, FOLDER)
    scores = [
        *score_events(context, models, events, FOLDER),
        str(main_scores(out, channel).relative_to(out)),
    ]
    context.save(_MODELS, {"models": [*models, main], "scores": scores})
    curve = fit_curve(measure_points(context, scores, events), settings.scaling.fit_from)
    publish(
        context,
        FOLDER,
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
