"""The H → μμ selection under twenty systematic shifts, and inside coffea's own `Runner`."""

from functools import partial

import awkward as ak
import numpy as np

from bench.event_files import EVENTS, event_file
from bench.peers import awkward_selection
from bench.peers.coffea_runner import (
    DEFAULT_CHUNK_SIZE,
    AwkwardProcessor,
    run_coffea,
    same_summary,
    under_runner,
)
from bench.peers.toy_events import toy_events
from bench.timing import compare
from hcol_hmumu import HmumuProcessor

SHIFTS = {
    f"scale{number}": {"objects": "jet" if number else "muon", "size": 0.01 + 0.003 * number}
    for number in range(10)
}


def masses(processor, events):
    return processor.process(events)["events"]["mass"]


def peer_masses(events):
    peer = AwkwardProcessor(awkward_selection.select)
    filled = {"nominal": peer.process(events)["mass"]}
    for name, shift in SHIFTS.items():
        kind, size = shift["objects"].capitalize(), np.float32(shift["size"])
        for direction, scale in (("up", 1 + size), ("down", 1 - size)):
            objects = events[kind]
            for field in {"pt", "mass"} & set(objects.fields):
                objects = ak.with_field(objects, objects[field] * scale, field)
            moved = ak.with_field(events, objects, kind)
            filled[f"{name}_{direction}"] = peer.process(moved)["mass"]
    return filled


def same_variations(ours, theirs):
    assert list(ours.axes["variation"]) == list(theirs)
    for name, histogram in theirs.items():
        np.testing.assert_allclose(ours[name, :].values(), histogram.values(), atol=1e-6)


def same_nominal(shifted, plain):
    np.testing.assert_array_equal(shifted["nominal", :].values(), plain["nominal", :].values())


def rows():
    shifted, events = HmumuProcessor(corrections={"shifts": SHIFTS}), toy_events(100_000)
    yield compare(
        f"Selection under {2 * len(SHIFTS)} shifts, {len(events):,} events in memory",
        partial(masses, shifted, events),
        "awkward and hand-tuned NumPy",
        partial(peer_masses, events),
        agree=same_variations,
        target=2,
    )
    events = toy_events(50_000, constituents=25)
    yield compare(
        f"Selection and substructure under {2 * len(SHIFTS)} shifts, {len(events):,} events",
        partial(masses, shifted, events),
        "hcol with no shift",
        partial(masses, HmumuProcessor(), events),
        agree=same_nominal,
        at_most=5,
    )
    path = event_file()
    yield compare(
        f"HmumuProcessor inside coffea's Runner, {EVENTS:,} events",
        lambda: under_runner(HmumuProcessor(), {"input": [str(path)]})["input"],
        "a hand-tuned awkward processor there",
        partial(run_coffea, path, DEFAULT_CHUNK_SIZE, awkward_selection.select),
        agree=same_summary,
        target=2,
        note="coffea reads the file for both",
    )
