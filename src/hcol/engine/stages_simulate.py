"""The stage that generates a study's samples, in shards that are spread over Dask."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from hcol.engine.fingerprints import code_fingerprint, fingerprint
from hcol.engine.merging import add_into
from hcol.engine.stages import StageContext
from hcol.engine.study_samples import MANIFEST, Sample, Simulation
from hcol.engine.tasks import map_tasks
from hcol.errors import import_extra
from hcol.files import read_json, write_json
from hcol.simulate.settings import MAX_SEED, Detector, Generator
from hcol.simulate.shards import Preselection, simulate_shard


@dataclass(frozen=True)
class _Shard:
    generator: Generator
    detector: Detector
    preselection: Preselection | None
    seed: int
    events: int
    path: Path

    @property
    def summary(self) -> Path:
        """Written after the events, so its presence marks the shard as complete."""
        return self.path.with_suffix(".json")


def simulate(context: StageContext) -> None:
    """Needs the settings `samples`, `simulation` and `detector`."""
    generate_samples(context, context.settings.samples)


def generate_samples(
    context: StageContext,
    samples: Mapping[str, Sample],
    preselections: Mapping[str, Preselection] | None = None,
    *,
    within: str = "",
) -> None:
    """Generate into `samples/` of the output folder, or of its subfolder `within`.

    Of a sample named in `preselections`, only the events that pass are written. Finished shards
    are kept.
    """
    settings, out = context.settings, context.out / within
    shards = {
        name: _plan(
            name,
            sample,
            settings.simulation,
            settings.detector,
            (preselections or {}).get(name),
            out,
        )
        for name, sample in samples.items()
        if sample.is_generated
    }
    everything = [shard for planned in shards.values() for shard in planned]
    context.outputs(
        str(path.relative_to(context.out))
        for shard in everything
        for path in (shard.path, shard.summary)
    )
    if missing := [s for s in everything if not (s.path.exists() and s.summary.exists())]:
        if not context.execution.scheduler and not all(s.generator.hepmc for s in missing):
            import_extra("pythia8mc", "sim")  # before a cluster is started in vain
        map_tasks(_generate, missing, client=context.client(), progress=context.progress)
    described = {name: _describe(planned, out) for name, planned in shards.items()}
    manifest = context.output(str(Path(within, MANIFEST)))
    write_json(manifest, {"format_version": 1, "samples": described})


def _plan(
    name: str,
    sample: Sample,
    simulation: Simulation,
    detector: Detector,
    preselection: Preselection | None,
    out: Path,
) -> list[_Shard]:
    generator = sample.generator
    assert generator is not None
    if not generator.hepmc:
        generator = generator.model_copy(update={"pythia": generator.pythia + simulation.commands})
    total = max(1, round(sample.events * simulation.scale))
    # A file is read from its start.
    size = total if generator.file else sample.shard_events or simulation.shard_events
    first_seed = int(fingerprint(name, simulation.seed)[:12], 16)
    recipe = fingerprint(
        generator, detector, preselection, code_fingerprint("hcol.simulate.shards")
    )
    shards = []
    for index in range(math.ceil(total / size)):
        seed, events = 1 + (first_seed + index) % MAX_SEED, min(size, total - index * size)
        path = out / "samples" / name / f"{index:05}-{fingerprint(recipe, seed, events)[:12]}.root"
        shards.append(_Shard(generator, detector, preselection, seed, events, path))
    return shards


def _generate(shard: _Shard) -> None:
    summary = simulate_shard(
        shard.generator,
        shard.detector,
        seed=shard.seed,
        events=shard.events,
        path=shard.path,
        preselection=shard.preselection,
    )
    write_json(shard.summary, {"format_version": 1, **asdict(summary)})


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
        "sum_weights": sum(summary["sum_weights"] for summary in summaries),
        "cross_section_pb": cross_section,
        "cutflow": reduce(add_into, (summary["cutflow"] for summary in summaries)),
    }
