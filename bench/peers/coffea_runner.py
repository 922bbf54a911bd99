"""Files to the dimuon mass histogram under coffea's own `Runner`, in plain awkward."""

import contextlib
import io
import warnings

import hist
from coffea import processor
from coffea.nanoevents import NanoAODSchema

# Importing hcol's reader makes uproot inflate with libdeflate, for this peer too.
import hcol.columns.root_sources  # noqa: F401


class AwkwardProcessor(processor.ProcessorABC):
    def __init__(self, select):
        self.select = select

    def process(self, events):
        columns, cutflow = self.select(events)
        mass = hist.Hist.new.Reg(800, 110, 150, name="mass").Weight()
        return {"mass": mass.fill(columns["mass"], weight=columns["weight"]), "cutflow": cutflow}

    def postprocess(self, accumulator):
        return accumulator


def run_coffea(path, chunk_size, select):
    """As in a new process: the file's entries are not yet known."""
    runner = processor.Runner(
        processor.IterativeExecutor(status=False),
        schema=NanoAODSchema,
        chunksize=chunk_size,
        metadata_cache={},
    )
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return runner({"input": {"files": {str(path): "Events"}}}, AwkwardProcessor(select))
