"""How `hcol.run` grows with workers and events."""

from functools import partial

import hcol
from bench.clusters import OnWorkers
from bench.event_files import EVENTS, event_file
from bench.growth import WHOLE_WORKER, by_coffea, ten_times
from bench.peers.coffea_runner import same_summary
from bench.timing import compare
from hcol.engine.cluster.connecting import connect
from hcol_hmumu import HmumuProcessor

LARGE = 5 * EVENTS


def histograms(events, client):
    return hcol.run(HmumuProcessor(), event_file(events), client=client).output["input"]


def like_coffea(events, *summaries):
    for summary in summaries:
        same_summary(summary, by_coffea(events))


def rows():
    with connect(1) as one:
        with connect(2) as two:
            yield compare(
                f"Two workers, {LARGE:,} events",
                OnWorkers(partial(histograms, LARGE), two, wall_clock=True),
                "one worker",
                OnWorkers(partial(histograms, LARGE), one, wall_clock=True),
                agree=partial(like_coffea, LARGE),
                target=1.8,
                note=f"wall clock; {WHOLE_WORKER}",
            )
        with connect(1) as another:
            name = f"file to histograms, {LARGE:,}"
            yield ten_times(name, histograms, LARGE, (one, another), check=like_coffea)
