"""The paper's inputs against the extended ones, on the same events."""

from hcol_holistic.report.curve_pages import publish
from hcol_holistic.settings import Context
from hcol_holistic.stages.curves import (
    curve_of,
    fit_curve,
    measure_points,
    open_channel,
    series_requests,
)
from hcol_holistic.stages.scaling import scaling_files, size_of
from hcol_holistic.stages.train import Request, channel_training, train_networks

_FOLDER = "inputs"


def compare(context: Context) -> None:
    """The study's own inputs are the scaling series. The others are trained here."""
    settings, channel = context.settings, context.settings.scaling.channel
    events, own = open_channel(context, channel), channel_training(settings, channel)
    other = own.model_copy(update={"inputs": "paper" if own.inputs == "extended" else "extended"})
    files, series = scaling_files(context.out), settings.inputs_comparison
    requests = series_requests(events, other, series, size_of(context.out / files["models"][-1]))
    models = train_networks(context, [*requests, Request(events, other)], _FOLDER)
    points = measure_points(context, files["scores"], events)
    curves = {
        f"{other.inputs} inputs": curve_of(context, models, events, _FOLDER, series),
        f"{own.inputs} inputs": fit_curve(points, settings.scaling.fit_from),
    }
    publish(
        context,
        _FOLDER,
        "The paper's inputs and the extended ones",
        channel,
        "At each size both networks have the same training events, epochs and test events.",
        curves,
    )
