"""How `hcol.run` grows with workers, events and chunks."""

import time
from pathlib import Path

import numpy as np
import psutil

import hcol
from bench.event_files import EVENTS, event_file
from bench.timing import Figure, compare
from hcol.engine.cluster import connect
from hcol.engine.processor import ColumnProcessor, Processed
from hcol_hmumu import HmumuProcessor

SMALL, LARGE = EVENTS // 2, 5 * EVENTS
MANY_CHUNKS = min(100_000, SMALL)


class Counting(ColumnProcessor):
    def columns(self, available, origin):
        return ["genWeight"]

    def process_branches(self, branches, *, keep_rows=False):
        return Processed(len(branches.flat("genWeight")))


def run(events, client=None):
    return hcol.run(HmumuProcessor(), event_file(events), client=client).output["input"]


def peak_megabytes():
    """This process's highest resident memory. Linux's `ru_maxrss` would include its parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def same_result(first, second):
    assert first["cutflow"]["mass_window"]["events"] == second["cutflow"]["mass_window"]["events"]
    np.testing.assert_allclose(first["mass"].values(), second["mass"].values(), atol=1e-6)


def worker_memory(client):
    peaks = []
    for events in (SMALL, LARGE):
        run(events, client)
        peaks += client.run(peak_megabytes).values()
    return Figure(
        f"A worker's peak memory, {SMALL:,} and {LARGE:,} events",
        f"{peaks[0]:.0f} and {peaks[1]:.0f} MB: {peaks[1] / peaks[0]:.2f}×, target at most 1.2×",
    )


def client_memory(client):
    resident = {}

    def watch(done, total):
        resident[10 * done // total] = psutil.Process().memory_info().rss / 2**20

    start = time.perf_counter()
    options = {"client": client, "chunk_size": SMALL // MANY_CHUNKS, "progress": watch}
    result = hcol.run(Counting(), event_file(SMALL), **options)
    assert result.output["input"] == SMALL
    each = 1e3 * (time.perf_counter() - start) / result.account.chunks
    return Figure(
        f"Memory of the client and its scheduler over {result.account.chunks:,} chunks",
        f"{resident[0]:.0f} MB after a tenth, {resident[10]:.0f} MB at the end; {each:.2f} ms each",
    )


def rows():
    yield compare(
        f"{LARGE:,} events",
        lambda: run(LARGE),
        f"ten runs of {SMALL:,}",
        lambda: [run(SMALL) for _ in range(10)],
        agree=lambda *_: None,
        target=10 / 11,
    )
    with connect(1) as one, connect(2) as two:
        if psutil.LINUX:
            yield worker_memory(one)
        yield compare(
            f"Two workers, {LARGE:,} events",
            lambda: run(LARGE, two),
            "one worker",
            lambda: run(LARGE, one),
            agree=same_result,
            target=1.8,
            clock=time.perf_counter,
            note="wall clock",
        )
        yield client_memory(two)
