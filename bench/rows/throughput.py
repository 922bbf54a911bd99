"""Files to scores and histograms, on any cluster and any files, and where the time goes."""

import time
from functools import partial

import cloudpickle
import hist
import numpy as np

import bench
import hcol
from bench.event_files import event_file
from bench.peers import awkward_selection
from bench.peers.coffea_runner import DEFAULT_CHUNK_SIZE, run_coffea, same_summary
from bench.results import Figure, duration, number
from bench.timing import Row, compare
from hcol.engine.cluster.connecting import connect
from hcol.engine.processor import Processed
from hcol.errors import UnavailableError
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.discriminators.settings import NetworkSettings
from hcol.stopwatch import phase
from hcol_hmumu import HmumuProcessor
from hcol_hmumu.stages.models import input_columns, routing

SPLIT, HISTOGRAMS = "Throughput: select, score and fill", "Throughput: files to histograms"
_PEERS_BRANCHES = {
    "genWeight",
    *(f"{name}_{field}" for name, fields in awkward_selection.FIELDS.items() for field in fields),
}


class Scoring(HmumuProcessor):
    """Also scores each selected event with the study's network, whose weights do not matter."""

    def __init__(self):
        super().__init__(features="S")
        kinds, hidden = routing("S"), NetworkSettings().hidden
        network = RoutedNetwork(len(input_columns("S")), kinds.route, kinds.inputs, hidden)
        self.scorer = hcol.Scorer(network)

    def process_branches(self, branches, *, keep_rows=False):
        processed = super().process_branches(branches, keep_rows=True)
        table = processed.tables["events"]
        with phase("score"):
            inputs = np.stack([table[name] for name in input_columns("S")], 1, dtype=np.float32)
            scores = hist.Hist.new.Reg(100, 0, 1).Int64().fill(self.scorer(inputs)[:, 1])
        foreign = not _PEERS_BRANCHES.issubset(branches.names)
        return Processed(processed.summary | {"scores": scores, "unlike_peers": int(foreign)})


def split(run, client):
    start = time.perf_counter()
    result = run()
    wall, events = time.perf_counter() - start, result.account.events_read
    # Data and simulation come as two datasets.
    cutflows = [list(summary["cutflow"].values()) for summary in result.output.values()]
    seen, selected = (sum(cutflow[step]["events"] for cutflow in cutflows) for step in (0, -1))
    scored = sum(summary["scores"].sum(flow=True) for summary in result.output.values())
    assert (seen, scored) == (events, selected), "an event was lost"
    threads = sum(client.nthreads().values()) if client else 1
    seconds = {name: value for name, value in result.seconds.items() if value}
    seconds["waiting and the rest"] = max(threads * wall - sum(seconds.values()), 0)
    counts = {"events": events, "selected": selected, "files": len(result.account.files)}
    counts |= {"chunks": result.account.chunks, "threads": threads}
    lines = [
        ", ".join(f"{name} {count:,}" for name, count in counts.items()),
        f"{duration(wall)} of wall clock: {number(events / wall)} events a second",
        *(
            f"{name:>20} {value / sum(seconds.values()):6.1%}  {duration(value)}"
            for name, value in seconds.items()
        ),
    ]
    return Figure(SPLIT, "\n".join(lines), numbers=counts | {"wall": wall, "seconds": seconds})


def against_coffea(first, ours, chunk_size, client):
    trees = {file.path: file.tree for file in first.account.files}
    if None in trees.values() or any(one["unlike_peers"] for one in first.output.values()):
        raise UnavailableError(
            "the peer's selection reads only simulated NanoAOD in ROOT files, with "
            + ", ".join(sorted(_PEERS_BRANCHES))
        )
    if not all(map(str.isascii, trees)):
        raise UnavailableError("coffea takes only ASCII paths: link the files under such names")
    return compare(
        HISTOGRAMS,
        lambda: ours(HmumuProcessor(features="S")).output["input"],
        f"coffea in chunks of {chunk_size:,}",
        partial(run_coffea, trees, chunk_size, awkward_selection.select, client),
        agree=same_summary,
        clock=time.perf_counter,
        memory=client is None,
        note="wall clock",
    ).run()


def rows(options):
    # A user's workers have hcol, but not this folder.
    cloudpickle.register_pickle_by_value(bench)
    fileset = {"input": list(options.files) or [str(event_file())]}
    with connect(0, options.scheduler) as client:
        ours = partial(hcol.run, fileset=fileset, client=client, chunk_size=options.chunk_size)
        run = partial(ours, Scoring())
        first = run()  # Each worker imports and compiles.
        yield Row(SPLIT, partial(split, run, client))
        # The files benchmark already has this row for the default file in one process.
        if options.scheduler or options.files:
            chunk_size = options.chunk_size or DEFAULT_CHUNK_SIZE
            row = partial(against_coffea, first, ours, chunk_size, client)
            yield Row(f"{HISTOGRAMS}, against coffea", row)
