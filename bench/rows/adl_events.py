"""ADL queries 5 to 8 as functions of one event, in memory and from files."""

from functools import cache, partial

import awkward as ak
from coffea.nanoevents.methods import candidate

from bench.adl_compiled import QUERIES, agree, ours
from bench.adl_files import ADL_EVENTS, COMPRESSIONS, adl_branches, adl_file
from bench.event_files import FOLDER
from bench.peers import adl_coffea, adl_numba, rdataframe
from bench.rows import adl
from bench.timing import compare

RDATAFRAME = "compiled RDataFrame"


@cache
def events_in_memory():
    branches = adl_branches(ADL_EVENTS)
    fields = {
        name: ak.with_name(branches[name], "PtEtaPhiMCandidate") for name in ("Muon", "Electron")
    }
    fields["Jet"] = ak.with_name(branches["Jet"], "PtEtaPhiMLorentzVector")
    met = {"pt": branches["MET_pt"], "phi": branches["MET_phi"]}
    fields["MET"] = ak.zip(met, with_name="PolarTwoVector")
    return ak.zip(fields, depth_limit=1, behavior=candidate.behavior)


def in_memory(work, number, name, peer):
    events = events_in_memory()
    sides = partial(ours, number, events), name, partial(peer.QUERIES[number], events)
    return compare(work, *sides, agree=agree, target=1).run()


def from_file(work, number, compression):
    path = adl_file(compression=compression)
    with rdataframe.program(path, FOLDER, "adl", str(number)) as peer:
        call = partial(adl.under_hcol, partial(ours, number), compression)
        return compare(work, call, RDATAFRAME, peer, agree=agree, target=1).run()


def rows():
    title = f"ADL as per_event, {ADL_EVENTS:,} events"
    for name, peer, target in [("awkward", adl_coffea, 10), ("numba with vector", adl_numba, 2)]:
        measure = partial(in_memory, name=name, peer=peer)
        yield from adl.series(f"{title} in memory", QUERIES, measure, name, target)
    for compression in COMPRESSIONS:
        measure = partial(from_file, compression=compression)
        yield from adl.series(f"{title}, {compression.upper()}", QUERIES, measure, RDATAFRAME, 2)
