"""The stage that generates a study's samples, in shards that are spread over Dask."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

from hcol.engine.fingerprints import fingerprint, has_own_fingerprint
from hcol.engine.loaded_code import LoadedCode
from hcol.engine.merging import add_into
from hcol.files import read_json, write_json
from hcol.simulate.settings import MAX_SEED
from hcol.simulate.shards import Preselection, simulate_shard
from hcol.study.context import StageContext, Work
from hcol.study.samples import MANIFEST, Sample, SampleSettings

#: Raise this whenever the same settings come to give other events.
_VERSION = 1


def generate_samples(
    context: StageContext[SampleSettings],
    samples: Mapping[str, Sample] | None = None,
    preselections: Mapping[str, Preselection] | None = None,
    *,
    within: str = "",
) -> None:
    """Generate the samples that have no `files`, into `samples/`. Finished shards are kept.

    It is a whole stage by itself, which needs the settings `samples`, `simulation` and `detector`.

    Args:
        context: The stage's own.
        samples: By default, `context.settings.samples`.
        preselections: For some samples, the cuts that an event must pass to be written.
        within: A subfolder of the output folder, for samples besides the study's own.

    >>> from hcol.study import Stage
    >>> needed = ("samples", "simulation", "detector")
    >>> stage = Stage("simulate", "hcol.study:generate_samples", needed)
    """
    shards = {
        name: _shards(context.settings, name, sample, (preselections or {}).get(name), within)
        for name, sample in (context.settings.samples if samples is None else samples).items()
        if sample.is_generated
    }
    work = [shard for planned in shards.values() for shard in planned]
    files = iter(
        context.cached(_generate, work, version=_VERSION, libraries=("pythia8mc", "fastjet"))
    )
    out = context.out / within
    described = {name: _describe([*islice(files, len(shards[name]))], out) for name in shards}
    context.save(str(Path(within, MANIFEST)), {"samples": described})


def _shards(
    settings: SampleSettings, name: str, sample: Sample, cuts: Preselection | None, within: str
) -> list[Work[dict[str, Any]]]:
    """Each shard's task is the arguments of `simulate_shard`."""
    simulation, generator = settings.simulation, sample.generator
    assert generator is not None
    if not generator.hepmc:
        generator = generator.model_copy(update={"pythia": generator.pythia + simulation.commands})
    total = max(1, round(sample.events * simulation.scale))
    # A file is read from its start.
    size = total if generator.file else sample.shard_events or simulation.shard_events
    first_seed = int(fingerprint(name, simulation.seed)[:12], 16)
    shared = {"generator": generator, "detector": settings.detector, "preselection": cuts}
    recipe = fingerprint(generator.model_dump(), settings.detector.model_dump(), _stated(cuts))
    shards = []
    for index, start in enumerate(range(0, total, size)):
        share = {"seed": 1 + (first_seed + index) % MAX_SEED, "events": min(size, total - start)}
        place = str(Path(within, "samples", name, f"{index:05}"))
        shards.append(Work(shared | share, place, (recipe, share), (".root", ".json")))
    return shards


def _stated(preselection: Any) -> Any:
    """What decides which events a preselection keeps: its own word, or else its code too."""
    if preselection is None or has_own_fingerprint(preselection):
        return preselection and preselection.fingerprint()
    loaded = LoadedCode(preselection)
    return loaded.state, loaded.code


def _generate(arguments: dict[str, Any], paths: list[Path]) -> None:
    summary = simulate_shard(**arguments, path=paths[0])
    write_json(paths[1], {"format_version": 1, **asdict(summary)})


def _describe(shards: list[list[Path]], out: Path) -> dict[str, Any]:
    summaries = [read_json(summary) for _, summary in shards]
    generated = sum(summary["events_generated"] for summary in summaries)
    cross_section = None
    if all(summary["cross_section_pb"] is not None for summary in summaries):
        cross_section = sum(s["cross_section_pb"] * s["events_generated"] for s in summaries)
        cross_section /= generated
    return {
        "files": [str(events.relative_to(out)) for events, _ in shards],
        "events_generated": generated,
        "sum_weights": sum(summary["sum_weights"] for summary in summaries),
        "cross_section_pb": cross_section,
        "cutflow": reduce(add_into, (summary["cutflow"] for summary in summaries)),
    }
