"""The H → μμ selection and its S features on events in memory, beside two awkward versions."""

from functools import partial

import numpy as np

from bench.peers import awkward_selection, vector_selection
from bench.peers.toy_events import toy_events
from bench.timing import compare
from hcol.columns.nanoevents import branches_of
from hcol_hmumu import HmumuProcessor

#: Events, the share that have a muon pair, and the target.
CASES = [(1_000_000, 0.15, 12), (1_000_000, 0.8, 12), (100, 0.8, None)]
PEERS = {"awkward and vector": vector_selection, "awkward and hand-tuned NumPy": awkward_selection}


def ours(processor, events):
    processed = processor.process_branches(branches_of(events), keep_rows=True)
    return processed.tables["events"], processed.summary["cutflow"]


def agree(found, expected):
    (table, cutflow), (columns, peer_cutflow) = found, expected
    assert all(cutflow[cut]["events"] == step["events"] for cut, step in peer_cutflow.items())
    np.testing.assert_array_equal(table["event"], columns.pop("index"))
    for name, column in columns.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-5, atol=1e-5, err_msg=name)


def rows():
    processor = HmumuProcessor()
    for count, dimuon_fraction, target in CASES:
        events = toy_events(count, dimuon_fraction=dimuon_fraction)
        kept = len(processor.select(events)) / count
        for name, peer in PEERS.items():
            yield compare(
                f"Selection and features, {count:,} events in memory, {kept:.0%} kept",
                partial(ours, processor, events),
                name,
                partial(peer.select, events),
                agree=agree,
                target=target,
                note="hcol also hashes the events and fills the histogram",
            )
