"""The fixed costs that decide how far a run scales: per file, chunk, merge and task."""

import pickle
import statistics
import time
from functools import cache, partial

import cloudpickle
import psutil
from coffea.nanoevents import BaseSchema
from distributed import get_worker

import bench
import hcol
from bench.clusters import separate_cluster
from bench.event_files import EVENTS, event_file
from bench.results import Figure, duration, megabytes
from bench.timing import Row, seconds_per_call
from hcol.engine.merging import add_into, own_copy
from hcol.engine.processor import Processed
from hcol_hmumu import HmumuProcessor

MANY_CHUNKS, MANY_WORKERS = EVENTS // 10, 200


class Repeating(HmumuProcessor):
    """Checks files as the selection does, but gives one real summary for each chunk, unread."""

    def __init__(self, summary):
        super().__init__()
        self.summary = summary

    def process_branches(self, branches, *, keep_rows=False):
        return Processed(self.summary)


def run(path, **options):
    return hcol.run(HmumuProcessor(), path, **options)


@cache
def summary():
    return run(event_file(1000)).output["input"]


def warm_seconds(call):
    call()
    return seconds_per_call(call, at_least=0.5)


def per_file(work, wide):
    runs = [hcol.run(Repeating(summary()), event_file(wide=wide)) for _ in range(6)]
    seconds = statistics.median(result.seconds["check"] for result in runs[1:])
    text = f"{duration(seconds)} of wall clock to open it, check it and cut it into chunks"
    return Figure(work, text, numbers={"seconds": seconds})


def per_chunk(work):
    """The slope of the time against the number of chunks, for the same events."""
    path, chunks = event_file(1000), 200
    one, many = (warm_seconds(partial(run, path, chunk_size=1000 // n)) for n in (1, chunks))
    seconds = (many - one) / (chunks - 1)
    text = f"{duration(seconds)} beyond the cost of its events, adding its output included"
    return Figure(work, text, numbers={"seconds": seconds})


def per_merge(work):
    total, size = own_copy(summary()), len(pickle.dumps(summary()))
    adding = warm_seconds(partial(add_into, total, summary()))
    sending = warm_seconds(lambda: pickle.loads(pickle.dumps(summary())))
    return Figure(
        work,
        f"{duration(adding)} to add two outputs of {size / 1e3:.0f} kB, "
        f"and {duration(sending)} to pack and unpack one",
        numbers={"adding_seconds": adding, "packing_seconds": sending, "bytes": size},
    )


def per_task(work, workers=2):
    """Dask's default settings, with the scheduler in a process of its own."""
    cloudpickle.register_pickle_by_value(bench)
    processor, path = Repeating(summary()), event_file(MANY_CHUNKS)
    with separate_cluster(workers, simulated=workers > 2) as client:
        scheduler = psutil.Process(client.run_on_scheduler(lambda: psutil.Process().pid))
        processes = {"scheduler": scheduler, "client": psutil.Process()}
        resident = {}

        def counters():
            return {
                "tasks": client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
                "scheduler": client.run_on_scheduler(time.process_time),
                "client": time.process_time(),
            }

        def watch(done, total):
            if (tenth := 10 * done // total) not in resident:
                resident[tenth] = {name: one.memory_info().rss for name, one in processes.items()}

        hcol.run(processor, path, client=client, chunk_size=max(MANY_CHUNKS // 100, 1))
        before = counters()
        result = hcol.run(processor, path, client=client, chunk_size=1, progress=watch)
        used = {name: value - before[name] for name, value in counters().items()}
    assert result.output["input"]["cutflow"]["all"]["events"] == 1000 * MANY_CHUNKS
    tasks = used.pop("tasks")
    lines = [f"{tasks:,} tasks, merges included"]
    numbers = {"chunks": MANY_CHUNKS, "tasks": tasks}
    for name, seconds in used.items():
        early, late = resident[1][name], resident[10][name]
        lines.append(
            f"the {name}: {duration(seconds / tasks)} of CPU a task; "
            f"{megabytes(early)} after a tenth, and {megabytes(late)} at the end"
        )
        numbers[name] = {"seconds_per_task": seconds / tasks, "resident_bytes": [early, late]}
    return Figure(work, "\n".join(lines), numbers=numbers)


def with_a_slow_worker(work):
    """The chunks sleep, so the time that the run needs is known."""
    chunks, seconds, slowdown = 1000, 0.1, 10

    def sleep(events):
        time.sleep(seconds * (slowdown if get_worker().address == slow else 1))
        return len(events)

    cloudpickle.register_pickle_by_value(bench)
    with separate_cluster(8, simulated=True) as client:
        slow = min(client.nthreads())
        timed = partial(hcol.run, sleep, event_file(chunks), client=client, schema=BaseSchema)
        timed(chunk_size=chunks // 16)
        start = time.perf_counter()
        assert timed(chunk_size=1).output == chunks
        took = time.perf_counter() - start
    least = chunks * seconds / (7 + 1 / slowdown)
    assert took > 0.97 * least
    text = f"{duration(took)}, which is {took / least:.2f}× the least possible"
    return Figure(work, text, numbers={"seconds": took, "least": least})


def rows():
    for work, measure in {
        f"Cost per file of 30 branches and {EVENTS:,} events": partial(per_file, wide=False),
        f"Cost per file of 1,500 branches and {EVENTS:,} events": partial(per_file, wide=True),
        "Cost per chunk of the H → μμ selection": per_chunk,
        "Cost per merge of the H → μμ selection": per_merge,
        f"Cost per task, over {MANY_CHUNKS:,} chunks": per_task,
        f"The same on {MANY_WORKERS} simulated workers": partial(per_task, workers=MANY_WORKERS),
        "A run of which one worker in eight is ten times slower": with_a_slow_worker,
    }.items():
        yield Row(work, partial(measure, work))
