"""The stage that generates a study's samples, in shards that are spread over Dask."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hcol.engine.fingerprints import code_fingerprint, fingerprint
from hcol.engine.stages import StageContext
from hcol.engine.study_samples import MANIFEST, Sample, Simulation
from hcol.engine.tasks import map_tasks
from hcol.files import read_json, write_json
from hcol.simulate.settings import MAX_SEED, Detector, Generator
from hcol.simulate.shards import simulate_shard


@dataclass(frozen=True)
class _Shard:
    generator: Generator
    detector: Detector
    seed: int
    events: int
    path: Path

    @property
    def summary(self) -> Path:
        """Written after the events, so its presence marks the shard as complete."""
        return self.path.with_suffix(".json")


def simulate(context: StageContext) -> None:
    """Needs the settings `samples`, `simulation` and `detector`. Finished shards are kept."""
    settings = context.settings
    shards = {
        name: _plan(name, sample, settings.simulation, settings.detector, context.out)
        for name, sample in settings.samples.items()
        if sample.is_generated
    }
    everything = [shard for planned in shards.values() for shard in planned]
    context.outputs(
        str(path.relative_to(context.out))
        for shard in everything
        for path in (shard.path, shard.summary)
    )
    if missing := [s for s in everything if not (s.path.exists() and s.summary.exists())]:
        map_tasks(_generate, missing, client=context.client(), progress=context.progress)
    samples = {name: _describe(planned, context.out) for name, planned in shards.items()}
    write_json(context.output(MANIFEST), {"format_version": 1, "samples": samples})


def _plan(
    name: str, sample: Sample, simulation: Simulation, detector: Detector, out: Path
) -> list[_Shard]:
    generator = sample.generator
    assert generator is not None
    if not generator.hepmc:
        generator = generator.model_copy(update={"pythia": generator.pythia + simulation.commands})
    total = max(1, round(sample.events * simulation.scale))
    size = total if generator.file else simulation.shard_events  # a file is read from its start
    first_seed = int(fingerprint(name, simulation.seed)[:12], 16)
    recipe = fingerprint(generator, detector, code_fingerprint("hcol.simulate.shards"))
    shards = []
    for index in range(math.ceil(total / size)):
        seed, events = 1 + (first_seed + index) % MAX_SEED, min(size, total - index * size)
        path = out / "samples" / name / f"{index:05}-{fingerprint(recipe, seed, events)[:12]}.root"
        shards.append(_Shard(generator, detector, seed, events, path))
    return shards


def _generate(shard: _Shard) -> None:
    summary = simulate_shard(
        shard.generator, shard.detector, seed=shard.seed, events=shard.events, path=shard.path
    )
    write_json(shard.summary, asdict(summary))


def _describe(shards: list[_Shard], out: Path) -> dict[str, Any]:
    summaries = [read_json(shard.summary) for shard in shards]
    generated = sum(summary["events_generated"] for summary in summaries)
    cross_section = None
    if all(summary["cross_section_pb"] is not None for summary in summaries):
        cross_section = sum(s["cross_section_pb"] * s["events_generated"] for s in summaries)
        cross_section /= generated
    return {
        "files": [str(shard.path.relative_to(out)) for shard in shards],
        "events_generated": generated,
        "cross_section_pb": cross_section,
    }
