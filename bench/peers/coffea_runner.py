"""Files to the dimuon mass histogram under coffea's own `Runner`, in plain awkward."""

import contextlib
import io
import warnings

import hist
import numpy as np
from coffea import processor
from coffea.nanoevents import NanoAODSchema

import bench.peers.fast_uproot  # noqa: F401

DEFAULT_CHUNK_SIZE = 100_000


class AwkwardProcessor(processor.ProcessorABC):
    def __init__(self, select):
        self.select = select

    def process(self, events):
        columns, cutflow = self.select(events)
        mass = hist.Hist.new.Reg(800, 110, 150, name="mass").Weight()
        return {"mass": mass.fill(columns["mass"], weight=columns["weight"]), "cutflow": cutflow}

    def postprocess(self, accumulator):
        return accumulator


def under_runner(instance, fileset, *, client=None, schema=NanoAODSchema, **options):
    """Quietly, and as in a new process: the entries of the files are not yet known."""
    if client is None:
        executor = processor.IterativeExecutor(status=False)
    else:
        executor = processor.DaskExecutor(client=client, status=False)
    runner = processor.Runner(executor, schema=schema, metadata_cache={}, **options)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return runner(fileset, instance, treename="Events")


def run_coffea(files, chunk_size, select, client=None, **options):
    """`files` is a path, or paths to trees."""
    fileset = {"input": {"files": files if isinstance(files, dict) else {str(files): "Events"}}}
    peer = AwkwardProcessor(select)
    return under_runner(peer, fileset, client=client, chunksize=chunk_size, **options)


def same_summary(ours, theirs):
    """hcol's output for a dataset against this peer's: every count, and every bin."""
    for cut, counts in theirs["cutflow"].items():
        found = ours["cutflow"][cut]["events"]
        assert found == counts["events"], f"{found} and {counts['events']} events pass {cut}"
    same_bins(ours, theirs["mass"].values())


def same_bins(summary, bins):
    np.testing.assert_allclose(summary["mass"]["nominal", :].values(), bins, atol=1e-6)
