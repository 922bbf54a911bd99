"""Skimming full-width files with a plain function, against a coffea processor that writes."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

import hcol
from bench.adl_files import ADL_EVENTS, adl_file
from bench.peers.coffea_runner import under_runner
from bench.timing import compare

COLLECTIONS = {
    "Muon": ("pt", "eta", "phi", "mass", "charge"),
    "Jet": ("pt", "eta", "phi", "mass", "btagDeepFlavB"),
}
NUMBERS = ("run", "luminosityBlock", "event", "genWeight")


def with_a_muon(events):
    return events[ak.any(events.Muon.pt > 20, axis=1)]


def event_numbers(folder):
    """Those of every part, so that both sides can be compared."""
    parts = [ak.from_parquet(p, columns=["event"]) for p in Path(folder).rglob("part*.parquet")]
    parts += [uproot.open(p)["Events"].arrays(["event"]) for p in Path(folder).rglob("part*.root")]
    return np.sort(ak.concatenate(parts).event.to_numpy())


def written(write):
    folder = tempfile.TemporaryDirectory()
    with warnings.catch_warnings(action="ignore"):
        write(folder.name)
    return folder


def by_hcol(format, folder):
    branches = [f"{name}_{member}" for name in COLLECTIONS for member in COLLECTIONS[name]]
    hcol.skim(with_a_muon, adl_file(), folder, format=format, branches=branches)


def write_chunk(format, folder, events):
    kept = with_a_muon(events)
    columns = {name: kept[name] for name in NUMBERS}
    for name, members in COLLECTIONS.items():
        columns[name] = ak.zip({member: kept[name][member] for member in members})
    columns = {name: ak.without_parameters(ak.to_packed(each)) for name, each in columns.items()}
    path = f"{folder}/part-{events.metadata['entrystart']}.{format}"
    if format == "parquet":
        ak.to_parquet(
            ak.Array(columns), path, extensionarray=False, parquet_metadata_statistics=False
        )
    else:
        with uproot.recreate(path, compression=uproot.ZSTD(3)) as file:
            file.mktree("Events", {n: v.type.content for n, v in columns.items()}).extend(columns)
    return {"sum_weights": ak.sum(events.genWeight)}


def by_coffea(format, folder):
    # One chunk, since coffea pays for every branch of the file in each.
    fileset = {"input": [str(adl_file())]}
    under_runner(partial(write_chunk, format, folder), fileset, chunksize=ADL_EVENTS)


def same_events(ours, theirs):
    np.testing.assert_array_equal(event_numbers(ours.name), event_numbers(theirs.name))


def rows():
    for format, name in (("parquet", "Parquet"), ("root", "ROOT")):
        yield compare(
            f"Skim 14 of 1,500 branches to {name}, {ADL_EVENTS:,} events",
            partial(written, partial(by_hcol, format)),
            "coffea in one chunk",
            partial(written, partial(by_coffea, format)),
            agree=same_events,
            target=2,
        )
