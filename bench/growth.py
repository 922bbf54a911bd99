"""The same work on ten times the events, for ten times the time and no more memory."""

from functools import cache, partial

from bench.clusters import OnWorkers
from bench.event_files import event_file
from bench.peers import awkward_selection
from bench.peers.coffea_runner import run_coffea
from bench.timing import compare

WHOLE_WORKER = "the memory is all that a worker holds"


@cache
def by_coffea(events, seed=0):
    """The right answer for one of the benchmarks' files."""
    return run_coffea(event_file(events, seed=seed), 500_000, awkward_selection.select)


def ten_times(name, work, events, clients, *, check):
    """`work(events, client)` against a tenth of it. `check(events, answer)` sees both.

    Each size has its own client, or the smaller would count what the larger left in the worker.
    """
    sizes = events, events // 10
    large, small = map(OnWorkers, (partial(work, size) for size in sizes), clients)
    return compare(
        f"Ten times the events: {name}",
        large,
        "a tenth of them",
        small,
        agree=lambda *answers: list(map(check, sizes, answers)),
        at_most=11,
        memory_at_most=1.2,
        rounds=2,
        note=WHOLE_WORKER,
    )
