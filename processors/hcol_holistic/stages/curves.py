"""Learning curves: a series of networks, what each achieves, and the laws that fit."""

from collections.abc import Iterable, Sequence
from typing import Any

from hcol.errors import InputError
from hcol.stats.precision import counting_precision
from hcol.stats.precision_cuts import optimal_cut
from hcol.stats.scaling import fit_scaling_law
from hcol_holistic.settings import Context
from hcol_holistic.stages.measure import classification
from hcol_holistic.stages.score import score_events
from hcol_holistic.stages.scored import Scored
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import Request
from hcol_holistic.training_settings import MODES, Training

#: The paper's training size, to which every law is extrapolated.
TARGET_SIZE = 1_000_000
#: A fifth of the training events are enough to choose the best epoch, but no fewer than these.
_LEAST_VALIDATION = 200


def open_channel(context: Context, channel: str) -> Skimmed:
    if channel not in context.settings.channels:
        raise InputError(f"this stage needs the channel {channel}, which the study leaves out")
    return Skimmed.open(context.out, context.settings.samples, channel)


def signal_size(events_by_class: Iterable[tuple[str, int]]) -> int:
    """A network's training size: the events of its smallest Higgs class."""
    return min(count for name, count in events_by_class if name in MODES)


def series_requests(
    events: Skimmed, training: Training, series: Any, largest: int | None = None
) -> list[Request]:
    """One for each size and seed, but for sizes that the samples cannot fill or past `largest`."""
    available = signal_size(events.training_events(training).items())
    requests = []
    for size, offset in series.runs():
        if size <= min(available, largest or available) and (size, offset) != (largest, 0):
            validation = min(
                training.validation_events_per_class, max(_LEAST_VALIDATION, size // 5)
            )
            changes = {
                "events_per_class": size,
                "validation_events_per_class": validation,
                "seed": training.seed + offset,
            }
            requests.append(Request(events, training.model_copy(update=changes)))
    return requests


def measure_points(
    context: Context, scores: Sequence[str], events: Skimmed, **options: Any
) -> list[dict[str, Any]]:
    """What each network achieves, from the files of their scores. `options` go to `Scored.load`."""
    least, points = context.settings.measurement.min_effective_events, []
    for name in scores:
        scored = Scored.load(context.out / name, events, context.settings, **options)
        sizes = dict(zip(scored.notes["classes"], scored.notes["training_events"], strict=True))
        point = {"size": signal_size(sizes.items()), "training_events": sizes, "scores": name}
        classified = classification(scored)
        point |= {key: classified[key] for key in ("untrained", "test_events")}
        figures, limits = _classification_figures(classified), {}
        for mode, index in scored.signals.items():
            figures[f"precision/{mode}"] = optimal_cut(scored.events, index, least).precision
            limits[mode] = counting_precision(scored.produced[mode])
        points.append(point | {"figures": figures, "limits": limits})
    return points


def curve_of(
    context: Context, models: Sequence[str], events: Skimmed, within: str, series: Any
) -> dict[str, Any]:
    """Score the models on `events`, and fit what they achieve."""
    points = measure_points(context, score_events(context, models, events, within), events)
    return fit_curve(points, series.fit_from)


def fit_curve(points: list[dict[str, Any]], fit_from: int) -> dict[str, Any]:
    """The points, and the law of each of their `figures`: None where too few sizes have one."""
    laws: dict[str, Any] = {}
    for name in dict.fromkeys(name for point in points for name in point["figures"]):
        known = [
            (point["size"], *figure)
            for point in points
            if point["size"] >= fit_from
            and (figure := point["figures"].get(name))
            and figure[1] > 0
        ]
        kind, _, mode = name.partition("/")
        bounds = (
            (points[-1]["limits"].get(mode, 0), float("inf")) if kind == "precision" else (0, 1)
        )
        sizes, values, errors = zip(*known, strict=True) if known else ((), (), ())
        law = fit_scaling_law(sizes, values, errors, bounds)
        laws[name] = law and {
            **{key: value for key, value in vars(law).items() if key != "covariance"},
            "smallest_size": min(sizes),
            "extrapolated": law(TARGET_SIZE),
        }
    return {"points": points, "laws": laws}


def _classification_figures(result: dict[str, Any]) -> dict[str, Any]:
    """Each a value and its error, or None."""
    figures = {"accuracy": (result["accuracy"], result["accuracy_error"])}
    classes, matrix, errors = (result["migration"][key] for key in ("classes", "matrix", "errors"))
    for row, true in enumerate(classes):
        for column, taken in enumerate(classes):
            name = f"efficiency/{true}" if row == column else f"confusion/{true}/{taken}"
            figures[name] = matrix[row][column], errors[row][column]
    return {name: None if value[0] is None else value for name, value in figures.items()}
