"""The stage that generates a study's samples, in shards that are spread over Dask."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from hcol.engine.fingerprints import fingerprint, has_own_fingerprint
from hcol.engine.loaded_code import LoadedCode
from hcol.engine.merging import add_into
from hcol.errors import import_extra
from hcol.files import read_json, write_json
from hcol.simulate.settings import MAX_SEED, Detector, Generator
from hcol.simulate.shards import Preselection, simulate_shard
from hcol.study.samples import MANIFEST, Sample, Simulation
from hcol.study.stages import StageContext

#: Raise this whenever the same settings come to give other events.
_VERSION = 1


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
    shards = {
        name: _plan(context, name, sample, (preselections or {}).get(name), within)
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
        context.map(_generate, missing)
    described = {name: _describe(planned, context.out / within) for name, planned in shards.items()}
    manifest = context.output(str(Path(within, MANIFEST)))
    write_json(manifest, {"format_version": 1, "samples": described})


def _plan(
    context: StageContext, name: str, sample: Sample, preselection: Preselection | None, within: str
) -> list[_Shard]:
    simulation: Simulation = context.settings.simulation
    detector, generator = context.settings.detector, sample.generator
    assert generator is not None
    if not generator.hepmc:
        generator = generator.model_copy(update={"pythia": generator.pythia + simulation.commands})
    total = max(1, round(sample.events * simulation.scale))
    # A file is read from its start.
    size = total if generator.file else sample.shard_events or simulation.shard_events
    first_seed = int(fingerprint(name, simulation.seed)[:12], 16)
    recipe = fingerprint(generator.model_dump(), detector.model_dump(), _stated(preselection))
    sizes = [min(size, total - start) for start in range(0, total, size)]
    seeds = [1 + (first_seed + index) % MAX_SEED for index in range(len(sizes))]
    stems = context.lasting(
        {
            str(Path(within, "samples", name, f"{index:05}")): (recipe, seed, events)
            for index, (seed, events) in enumerate(zip(seeds, sizes, strict=True))
        },
        version=_VERSION,
        libraries=("fastjet",) if generator.hepmc else ("pythia8mc", "fastjet"),
    )
    return [
        _Shard(generator, detector, preselection, seed, events, context.out / f"{stem}.root")
        for seed, events, stem in zip(seeds, sizes, stems, strict=True)
    ]


def _stated(preselection: Any) -> Any:
    """What decides which events a preselection keeps: its own word, or else its code too."""
    if preselection is None or has_own_fingerprint(preselection):
        return preselection and preselection.fingerprint()
    loaded = LoadedCode(preselection)
    return loaded.state, loaded.code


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
