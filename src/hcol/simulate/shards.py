"""One seed's events, from the generator through the detector into one ROOT file.

`pythia` or `event_files` gives the events, `response` measures them, and `pfnano` finds leptons and
jets. They are written as they come, in baskets large enough to read quickly.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from hcol.columns.particles.model import FORMAT_VERSION, VERSION_BRANCH, Particles
from hcol.columns.records import Records, concatenate
from hcol.errors import InputError
from hcol.files import atomic_path
from hcol.kernels.hashing import mix
from hcol.simulate.event_files import HepMCSource
from hcol.simulate.pfnano import pfnano_collections
from hcol.simulate.pythia import PythiaSource
from hcol.simulate.response import reconstruct
from hcol.simulate.settings import MAX_SEED, Detector, Generator
from hcol.simulate.truth import Truth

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
    """What a shard holds. `dataclasses.asdict` makes it JSON.

    Attributes:
        events_generated: How many events were tried.
        events_written: How many of them passed the preselection.
        sum_weights: The sum of the weights of all generated events, written or not.
        sum_weights_squared: The sum of their squares.
        cross_section_pb: The generator's, in pb, before any preselection. It is None if a HepMC
            file states none, or if it would lack the branching ratio of a forced decay.
        cross_section_error_pb: Its statistical error, in pb.
        cutflow: For each cut of the preselection, the `events` and `sum_weights` left after it.
    """

    events_generated: int = 0
    events_written: int = 0
    sum_weights: float = 0.0
    sum_weights_squared: float = 0.0
    cross_section_pb: float | None = None
    cross_section_error_pb: float | None = None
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
    """Generate events, pass them through a detector, and write them to one ROOT file.

    The same arguments always give the same events. An event's identity is (run 1,
    luminosityBlock `seed`, event 1, 2, ...).

    Args:
        generator: The source of events. An LHE or HepMC file is read from its start, and may end
            before there are enough.
        detector: The detector, and the layout of the file.
        seed: From 1 to 900,000,000. Another seed gives independent events.
        events: How many events to write.
        path: The file to write, which appears only once it is complete.
        preselection: A function from a batch of `Particles` to which events pass each cut, by
            name. Only the events that pass every cut are written.
        max_generated: The most events to try, which is `events` by default.

    Returns:
        The numbers of events, their weights and the cross section.

    >>> import tempfile
    >>> beams = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 240")
    >>> generator = Generator(pythia=(*beams, "HiggsSM:ffbar2HZ = on"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "zh.root")
    ...     summary = simulate_shard(generator, Detector(), seed=1, events=3, path=path)
    >>> summary.events_written
    3
    """
    max_generated = events if max_generated is None else max_generated
    if not 1 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be from 1 to {MAX_SEED:,}, not {seed}")
    if min(events, max_generated) < 1:
        raise InputError(f"a shard needs at least one event, not {min(events, max_generated)}")
    summary = ShardSummary()
    with ExitStack() as cleanup:
        source: HepMCSource | PythiaSource
        if generator.hepmc:
            source = HepMCSource(generator.hepmc, cleanup)
        else:
            source = PythiaSource(generator, seed, cleanup)
        # The file appears at `path` only if all goes well.
        stream = cleanup.enter_context(cleanup.enter_context(atomic_path(Path(path))).open("w+b"))
        # uproot's default UUID holds the machine's network address.
        file = uproot.recreate(stream, compression=uproot.ZSTD(1), uuid_function=uuid.uuid4)
        writer = TreeWriter(cleanup.enter_context(file))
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
        writer.finish(
            run=np.uint32(_RUN),
            genEventCount=np.int64(summary.events_generated),
            genEventSumw=np.float64(summary.sum_weights),
            genEventSumw2=np.float64(summary.sum_weights_squared),
        )
        if stated := source.cross_section():
            summary.cross_section_pb, summary.cross_section_error_pb = stated
    return summary


def _batches(
    source: HepMCSource | PythiaSource, summary: ShardSummary, events: int, max_generated: int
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


_FLUSH_BYTES = 16 << 20


class TreeWriter:
    """A list of records named `Muon` becomes the branches `nMuon`, `Muon_pt` and so on."""

    def __init__(self, file: uproot.WritableDirectory) -> None:
        self._file = file
        self._events: Any = None
        self._flat: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._lists: defaultdict[str, list[Records]] = defaultdict(list)
        self._held_bytes = 0

    def add_events(
        self, flat: Mapping[str, np.ndarray], lists: Mapping[str, Records], rows: np.ndarray
    ) -> None:
        """Add these rows of the columns."""
        for name, column in flat.items():
            self._flat[name].append(column[rows])
            self._held_bytes += len(rows) * column.itemsize
        for name, records in lists.items():
            kept = records.rows(rows)
            self._lists[name].append(kept)
            self._held_bytes += sum(part.nbytes for part in (kept.offsets, *kept.columns.values()))
        if self._held_bytes > _FLUSH_BYTES:
            self.flush()

    def flush(self) -> None:
        flat = {name: np.concatenate(parts) for name, parts in self._flat.items()}
        lists = {name: concatenate(parts).to_awkward() for name, parts in self._lists.items()}
        if self._events is None:
            types = {name: column.dtype for name, column in flat.items()}
            types |= {name: records.type.content for name, records in lists.items()}
            self._events = self._file.mktree("Events", types)
        if self._held_bytes and len(flat["event"]):
            self._events.extend(flat | lists)
        self._flat.clear()
        self._lists.clear()
        self._held_bytes = 0

    def finish(self, **run: np.generic) -> None:
        """Write the events that are still held, and the tree `Runs` with this one row."""
        tree = self._file.mktree("Runs", {name: value.dtype for name, value in run.items()})
        tree.extend({name: np.array([value]) for name, value in run.items()})
        self.flush()
