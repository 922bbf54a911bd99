"""The ADL queries on full-width files: as unchanged coffea processors, and from the cache."""

import tempfile
import warnings
from functools import cache, partial
from statistics import geometric_mean

import numpy as np

import hcol
from bench import adl_compiled
from bench.adl_files import ADL_EVENTS, COMPRESSIONS, adl_file
from bench.event_files import FOLDER
from bench.peers.adl_coffea import QUERIES, QueryProcessor
from bench.peers.coffea_runner import under_runner
from bench.results import Comparison, Figure, NotRun
from bench.timing import Row, compare, seconds_per_call

#: What the cut of each of these queries is changed to for a rerun.
CHANGED_CUTS = {5: 70.0, 6: 170.0, 7: 35.0, 8: 90.0}
BEST = "coffea at its best chunk size"


def same_histograms(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, histogram in theirs.items():
        np.testing.assert_array_equal(ours[name].values(flow=True), histogram.values(flow=True))


def under_hcol(processor, compression, cache=None):
    with warnings.catch_warnings(action="ignore"):
        return hcol.run(processor, adl_file(compression=compression), cache=cache).output


def under_coffea(processor, compression, chunk_size):
    fileset = {"input": [str(adl_file(compression=compression))]}
    return under_runner(processor, fileset, chunksize=chunk_size)


@cache
def best_chunk_size(number, compression):
    def seconds(size):
        return seconds_per_call(partial(under_coffea, QueryProcessor(number), compression, size))

    return min((-(-ADL_EVENTS // parts) for parts in (3, 2, 1)), key=seconds)


def against_coffea(work, ours, number, compression, theirs, agree=same_histograms):
    size = best_chunk_size(number, compression)
    peer = partial(under_coffea, theirs, compression, size)
    note = f"coffea's chunks hold {size:,} events"
    return compare(work, ours, BEST, peer, agree=agree, target=1, note=note).run()


def unchanged(work, number, compression):
    ours = partial(under_hcol, QueryProcessor(number), compression)
    return against_coffea(work, ours, number, compression, QueryProcessor(number))


def scratch():
    """Beside the files, since the system's temporary folder may be in memory."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=FOLDER)


def rerun(work, number):
    changed = QueryProcessor(number, CHANGED_CUTS[number])
    with scratch() as folder:
        under_hcol(QueryProcessor(number), "lzma", folder)
        ours = partial(under_hcol, changed, "lzma", folder)
        return against_coffea(work, ours, number, "lzma", changed)


def above_met(query, least_met, events):
    return query(events[events.MET.pt > least_met])


def compiled_rerun(work, number):
    """The changed cut is one on the MET, before the query, which keeps 99% of the events."""
    compiled = partial(adl_compiled.ours, number)
    with scratch() as folder:
        under_hcol(partial(above_met, compiled, 0.0), "lzma", folder)
        ours = partial(under_hcol, partial(above_met, compiled, 4.0), "lzma", folder)
        theirs = partial(above_met, QUERIES[number], 4.0)
        return against_coffea(work, ours, number, "lzma", theirs, adl_compiled.agree)


def filling(work, number):
    plain = partial(under_hcol, partial(adl_compiled.ours, number), "lzma")
    with scratch() as folder:
        options = {"agree": same_histograms, "at_most": 1.15, "memory": False, "rounds": 5}
        empty = partial(tempfile.mkdtemp, dir=folder)
        return compare(work, lambda: plain(empty()), "no cache", plain, **options).run()


def series(title, numbers, measure, peer, target=None):
    """A row for each query, and then their geometric mean."""
    results = []

    def one(work, number):
        results.append(measure(work, number))
        return results[-1]

    def mean(work):
        ratios = [result.ratio for result in results if isinstance(result, Comparison)]
        if len(ratios) < len(numbers):
            return NotRun(work, "it needs the row of every query")
        ratio = geometric_mean(ratios)
        text = f"{ratio:.1f}× the speed, from {min(ratios):.1f} to {max(ratios):.1f}"
        text += f"; target {target}×" if target else ""
        return Figure(work, text, target and ratio >= target, {"ratio": ratio})

    for number in numbers:
        work = f"{title}, query {number}"
        yield Row(f"{work}, against {peer}", partial(one, work, number))
    if peer == BEST or target:
        work = f"{title}, geometric mean, against {peer}"
        yield Row(work, partial(mean, work))


def rows():
    size = f"{ADL_EVENTS:,} events"
    for compression in COMPRESSIONS:
        title = f"ADL, unchanged processors, {compression.upper()}, {size}"
        yield from series(title, QUERIES, partial(unchanged, compression=compression), BEST, 3)
    title = f"ADL, unchanged processors, rerun on LZMA with a changed cut, {size}"
    yield from series(title, CHANGED_CUTS, rerun, BEST)
    title = f"ADL as per_event, rerun on LZMA with a changed cut, {size}"
    yield from series(title, CHANGED_CUTS, compiled_rerun, BEST, 20)
    title = f"ADL as per_event, filling the cache from LZMA, {size}"
    yield from series(title, CHANGED_CUTS, filling, "no cache")
