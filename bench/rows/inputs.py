"""Input that the engine was not tuned to: many small files, other formats, plain processors."""

import warnings

import awkward as ak
import numpy as np
import uproot

import hcol
from bench.event_files import EVENTS, event_file
from bench.peers.awkward_selection import select
from bench.peers.coffea_runner import (
    DEFAULT_CHUNK_SIZE,
    AwkwardProcessor,
    run_coffea,
    same_summary,
)
from bench.timing import compare
from hcol.files import atomic_path
from hcol_hmumu import HmumuProcessor

SMALL_EVENTS = 1000
QUICKLY = {"rounds": 1, "memory": False, "target": 2}


def small_file(seed, wide):
    return str(event_file(SMALL_EVENTS, wide=wide, seed=seed))


def write_parquet(path, events):
    ak.to_parquet(events, path, row_group_size=DEFAULT_CHUNK_SIZE, extensionarray=False)


def write_rntuple(path, events):
    with uproot.recreate(path) as file:
        file.mkrntuple("Events", events)


def converted(ending, write):
    original = event_file(EVENTS // 10)
    path = original.with_suffix(ending)
    if not path.exists():
        with uproot.open(original) as file, atomic_path(path) as partial:
            write(partial, file["Events"].arrays())
    return str(path)


def selected(files):
    return hcol.run(HmumuProcessor(), files).output["input"]


def plainly(files):
    with warnings.catch_warnings(action="ignore"):
        return hcol.run(AwkwardProcessor(select), files).output


def coffea_on_root(files):
    return run_coffea(dict.fromkeys(files, "Events"), DEFAULT_CHUNK_SIZE, select)


def same_output(ours, theirs):
    np.testing.assert_allclose(ours["mass"].values(), theirs["mass"].values(), atol=1e-6)


def rows():
    narrow = [small_file(seed, False) for seed in range(max(EVENTS // 10_000, 2))]
    yield compare(
        f"{len(narrow):,} files of {SMALL_EVENTS:,} events and 30 branches",
        lambda: selected(narrow),
        "coffea",
        lambda: coffea_on_root(narrow),
        agree=same_summary,
        **QUICKLY,
    )
    wide = [small_file(seed, True) for seed in range(max(EVENTS // 200_000, 2))]
    yield compare(
        f"A plain coffea processor on {len(wide)} such files of 1,500 branches",
        lambda: plainly(wide),
        "coffea's Runner",
        lambda: coffea_on_root(wide),
        agree=same_output,
        **QUICKLY,
    )
    rntuple = converted(".rntuple.root", write_rntuple)
    parquet = converted(".parquet", write_parquet)
    for name, path, peer in [
        ("RNTuple", rntuple, lambda: coffea_on_root([rntuple])),
        (
            "Parquet",
            parquet,
            lambda: run_coffea(parquet, DEFAULT_CHUNK_SIZE, select, format="parquet"),
        ),
    ]:
        yield compare(
            f"{name} to histograms, {EVENTS // 10:,} events",
            lambda path=path: selected(path),
            "coffea",
            peer,
            agree=same_summary,
            target=2,
        )
