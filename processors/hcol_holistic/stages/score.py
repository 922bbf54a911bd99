"""Score each channel's test events on the workers."""

from collections.abc import Sequence
from pathlib import Path

from hcol.engine.stored_outputs import save_output
from hcol.files import read_json
from hcol.study import Work
from hcol_holistic.scoring import ScoringTask, model_notes, score_part
from hcol_holistic.settings import Context
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import main_model

MANIFEST = "scores/scores.json"


def score(context: Context) -> None:
    settings, files = context.settings, {}
    for channel in settings.channels:
        events = Skimmed.open(context.out, settings.samples, channel)
        (files[channel],) = score_events(context, [main_model(context.out, channel)], events)
    context.save(MANIFEST, {"scores": files})


def main_scores(out: Path, channel: str) -> Path:
    return out / read_json(out / MANIFEST)["scores"][channel]


def score_events(
    context: Context,
    models: Sequence[str],
    events: Skimmed,
    within: str = "",
    test_fraction: float | None = None,
) -> list[str]:
    """For each model, the file of its scores. Those that are finished are kept."""
    fraction, device = (
        test_fraction or context.settings.training.test_fraction,
        context.execution.device,
    )
    parts = {name: events.everything.parts[name] for name in events.samples}

    def write(model: Path, paths: list[Path]) -> None:
        tasks = [
            ScoringTask(model, part, fraction, device) for name in parts for part in parts[name]
        ]
        scored = iter(context.map(score_part, tasks, device))
        samples = {name: [next(scored) for _ in parts[name]] for name in parts}
        save_output(
            paths[0], {"notes": model_notes(model), "fraction": fraction, "samples": samples}
        )

    place = str(Path(within, "scores", events.channel))
    files = (context.out / name for name in models)
    work = [Work(model, place, (events.digests, fraction, model), [".hcol"]) for model in files]
    return [
        str(path.relative_to(context.out)) for (path,) in context.cached(write, work, device=None)
    ]
