"""Score each channel's test events on the workers."""

from collections.abc import Sequence
from pathlib import Path

from hcol.engine.fingerprints import fingerprint
from hcol.engine.source_code import code_fingerprint
from hcol.engine.stored_outputs import save_output
from hcol.engine.tasks import map_tasks
from hcol.files import read_json, write_json
from hcol.study.stages import StageContext
from hcol_holistic.scoring import ScoringTask, model_notes, score_part
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.stages.train import main_model

MANIFEST = "scores/scores.json"


def score(context: StageContext) -> None:
    settings, files = context.settings, {}
    for channel in settings.channels:
        events = Skimmed.open(context.out, settings.samples, channel)
        (files[channel],) = score_events(context, [main_model(context.out, channel)], events)
    write_json(context.output(MANIFEST), {"format_version": 1, "scores": files})


def main_scores(out: Path, channel: str) -> Path:
    return out / read_json(out / MANIFEST)["scores"][channel]


def score_events(
    context: StageContext,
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
    shared = fingerprint(events.digest, fraction, code_fingerprint(score_part.__module__))
    names = []
    for done, model in enumerate(context.out / name for name in models):
        key = fingerprint(shared, model)[:12]
        names.append(str(Path(within, "scores", f"{events.channel}-{key}.hcol")))
        if (path := context.output(names[-1])).exists():
            continue
        tasks = [
            ScoringTask(model, p, fraction, device) for ps in events.parts.values() for p in ps
        ]

        def progress(parts: int, of: int, done: int = done) -> None:
            context.progress(done * of + parts, len(models) * of)

        scored = iter(
            map_tasks(score_part, tasks, client=context.client(), progress=progress, device=device)
        )
        samples = {name: [next(scored) for _ in parts] for name, parts in events.parts.items()}
        save_output(path, {"notes": model_notes(model), "fraction": fraction, "samples": samples})
    return names
