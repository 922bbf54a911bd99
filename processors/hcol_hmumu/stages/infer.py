"""What an experiment reports of μ, for the featured discriminator with the background floating."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from hcol.files import read_json
from hcol.stats.combine import write_datacard
from hcol.stats.intervals import impacts, interval, scan
from hcol.stats.limits import upper_limit
from hcol.stats.toys import inject
from hcol_hmumu.settings import Context
from hcol_hmumu.stages.fit import FITS, workspace_name
from hcol_hmumu.stages.models import Models

INFERENCE = "inference.json"


def _injection(task: tuple[Path, float, int, int]) -> dict[str, float]:
    path, mu, toys, seed = task
    result = inject(read_json(path), mu, toys=toys, seed=seed)
    names = ("injected", "bias", "bias_error", "pull_mean", "pull_width")
    return {"toys": toys, **{name: getattr(result, name) for name in names}}


def _limit(workspace: dict[str, Any]) -> dict[str, Any]:
    """A limit that does not exist is null."""
    limit = upper_limit(workspace)
    observed, *expected = (
        mu if math.isfinite(mu) else None for mu in (limit.observed, *limit.expected)
    )
    return {"observed": observed, "expected": expected, "notes": list(limit.notes)}


def infer(context: Context) -> None:
    out, settings = context.out, context.settings.inference
    label = Models.load(out).featured.label
    data = "observed" if context.load(FITS)["models"][label]["observed"] else "expected"
    workspace = context.load(workspace_name(label, f"{data}_floating"))
    datacard, shapes = context.outputs(f"combine/{label}_{data}{end}" for end in (".txt", ".root"))
    for claimed in (datacard, shapes):
        claimed.unlink(missing_ok=True)
    write_datacard(workspace, datacard)

    expected = out / workspace_name(label, "expected_floating")
    tasks = [(expected, mu, settings.toys, seed) for seed, mu in enumerate(settings.injected)]
    profile = scan(workspace)
    possible = np.isfinite(profile.q)  # with few events, a negative μ soon empties a bin
    content: dict[str, Any] = {
        "model": label,
        "data": data,
        "interval": interval(workspace)._asdict(),
        "scan": {"mu": profile.mu[possible].tolist(), "q": profile.q[possible].tolist()},
        "upper_limit": _limit(workspace),
        "impacts": [impact._asdict() for impact in impacts(workspace)],
        "injections": context.map(_injection, tasks),
    }
    context.save(INFERENCE, {"inference": content})
