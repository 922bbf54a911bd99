"""One seed's events, from the generator through the detector into one ROOT file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hcol.columns.particles.model import FORMAT_VERSION, VERSION_BRANCH, Particles
from hcol.errors import InputError
from hcol.kernels.hashing import mix
from hcol.simulate.hepmc import HepMCSource
from hcol.simulate.pfnano import pfnano_collections
from hcol.simulate.pythia import PythiaSource
from hcol.simulate.response import reconstruct
from hcol.simulate.settings import MAX_SEED, Detector, Generator
from hcol.simulate.tree_writer import write_trees
from hcol.simulate.truth import Source, Truth

__all__ = ["Preselection", "ShardSummary", "simulate_shard"]

#: From a batch of events to whether each passes each cut, by name, in the order of the cutflow.
Preselection = Callable[[Particles], Mapping[str, np.ndarray]]

_RUN = 1
_PARTONS = (1, 2, 3, 4, 5, 6, 21)
_FIRST_BATCH = 50
#: Entries of the generator's record held at once, at about 200 bytes each.
_BATCH_ENTRIES = 200_000


@dataclass
class ShardSummary:
    """What a shard holds. `dataclasses.asdict` makes it JSON."""

    events_generated: int = 0
    events_written: int = 0
    #: Over all generated events, written or not.
    sum_weights: float = 0.0
    sum_weights_squared: float = 0.0
    #: The generator's, before any preselection; None if a HepMC file states none, or if it
    #: would lack the branching ratio of a forced decay.
    cross_section_pb: float | None = None
    cross_section_error_pb: float | None = None
    #: For each cut of the preselection, the `events` and `sum_weights` left after it.
    cutflow: dict[str, dict[str, float]] = field(default_factory=dict)


def simulate_shard(
    generator: Generator,
    detector: Detector,
    *,
    seed: int,
    events: int,
    path: Path,
    preselection: Preselection | None = None,
    max_generated: int | None = None,
) -> ShardSummary:
    """Write `events` events to `path`. The same arguments always give the same events.

    An event's identity is (run 1, luminosityBlock `seed`, event 1, 2, ...). With a `preselection`
    only events that pass are written, until there are `events` of them or `max_generated` (by
    default `events`) have been tried. An LHE or HepMC file is read from its start, and may
    end sooner.
    """
    max_generated = events if max_generated is None else max_generated
    if not 1 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be from 1 to {MAX_SEED:,}, not {seed}")
    if min(events, max_generated) < 1:
        raise InputError(f"a shard needs at least one event, not {min(events, max_generated)}")
    summary = ShardSummary()
    with ExitStack() as cleanup:
        source: Source
        if generator.hepmc:
            source = HepMCSource(generator.hepmc, cleanup)
        else:
            source = PythiaSource(generator, seed, cleanup)
        writer = cleanup.enter_context(write_trees(Path(path)))
        for truth in _batches(source, summary, events, max_generated):
            _require_hadrons(truth, generator)
            size = len(truth.weight)
            flat: dict[str, np.ndarray] = {
                "run": np.full(size, _RUN, np.uint32),
                "luminosityBlock": np.full(size, seed, np.uint32),
                "event": summary.events_generated + np.arange(1, size + 1, dtype=np.uint64),
            }
            particles = reconstruct(truth, mix(*flat.values()), detector)
            flat["genWeight"] = truth.weight.astype(np.float32)
            flat[VERSION_BRANCH] = np.full(size, FORMAT_VERSION, np.uint8)
            cuts = preselection(particles) if preselection else {}
            kept = _select(cuts, flat["genWeight"], events - summary.events_written, summary)
            if detector.layout == "pfnano":
                writer.add_events(flat, pfnano_collections(particles, truth, detector), kept)
            else:
                writer.add_events(flat, {"Particle": particles.records()}, kept)
        if not summary.events_generated:
            raise InputError(f"{generator.file} has no event that the generator's settings accept")
        writer.add_run(
            run=np.uint32(_RUN),
            genEventCount=np.int64(summary.events_generated),
            genEventSumw=np.float64(summary.sum_weights),
            genEventSumw2=np.float64(summary.sum_weights_squared),
        )
        if stated := source.cross_section():
            summary.cross_section_pb, summary.cross_section_error_pb = stated
    return summary


def _batches(
    source: Source, summary: ShardSummary, events: int, max_generated: int
) -> Iterator[Truth]:
    """Batches of bounded memory, until `summary` shows that there are enough events."""
    most = _FIRST_BATCH
    while summary.events_written < events and summary.events_generated < max_generated:
        generated, written = summary.events_generated, summary.events_written
        likely_needed = (events - written) * (generated + 1) // (written + 1)
        truth = source.take(min(most, likely_needed, max_generated - generated))
        if truth is None:
            return
        size = len(truth.weight)
        most = max(1, _BATCH_ENTRIES * size // max(len(truth.pdg), size))
        yield truth


def _require_hadrons(truth: Truth, generator: Generator) -> None:
    """The detector does not see quarks and gluons, so their jets would vanish without a word."""
    if np.isin(abs(truth.pdg[truth.final]), _PARTONS).any():
        raise InputError(
            f"the events of {generator.hepmc or 'Pythia'} end in quarks or gluons, which no "
            "detector sees: generate them with hadronisation on"
        )


def _select(
    cuts: Mapping[str, np.ndarray], weight: np.ndarray, wanted: int, summary: ShardSummary
) -> np.ndarray:
    """The positions of at most `wanted` events that pass, counting all up to the last of them."""
    passing = np.logical_and.accumulate([np.ones(len(weight), bool), *cuts.values()])
    kept = np.flatnonzero(passing[-1])[:wanted]
    tried = int(kept[-1]) + 1 if len(kept) == wanted else len(weight)
    weight = weight[:tried].astype(np.float64)
    summary.events_generated += tried
    summary.events_written += len(kept)
    summary.sum_weights += float(weight.sum())
    summary.sum_weights_squared += float(weight @ weight)
    for name, passed in zip(cuts, passing[1:, :tried], strict=True):
        left = summary.cutflow.setdefault(name, {"events": 0, "sum_weights": 0.0})
        left["events"] += int(passed.sum())
        left["sum_weights"] += float(weight[passed].sum())
    return kept
