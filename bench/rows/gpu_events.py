"""ADL queries 5 to 8 as functions of one event, on a GPU beside one CPU core."""

from functools import partial

import awkward as ak
import numpy as np

from bench.adl_compiled import QUERIES
from bench.gpus import card, compare, finished
from bench.rows.adl_events import events_in_memory

EVENTS = 3_000_000


def agree(ours, theirs):
    """A few events have a tie that rounding breaks the other way."""
    for name in theirs.fields:
        found, expected = (
            ak.to_numpy(ak.fill_none(ak.to_backend(each, "cpu")[name], -1))
            for each in (ours, theirs)
        )
        assert np.isclose(found, expected, rtol=1e-6).mean() > 1 - 1e-5


def rows():
    name, sample = card(), events_in_memory()
    on_host = ak.to_packed(sample[np.arange(EVENTS) % len(sample)])
    on_card = ak.to_backend(on_host, "cuda")
    for where, events, target in [("on the card", on_card, 50), ("from the host", on_host, 1)]:
        for number, query in QUERIES.items():
            yield compare(
                f"ADL {number} as per_event, {EVENTS:,} events {where}, {name}",
                finished(partial(query, events, device="cuda")),
                "one CPU core",
                partial(query, on_host),
                agree=agree,
                target=target,
                rounds=1,
            )
