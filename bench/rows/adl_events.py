"""ADL queries 5 to 8 as functions of one event, in memory and from files."""

import math
from functools import cache, partial
from itertools import combinations

import awkward as ak
import numpy as np
from coffea.nanoevents.methods import candidate

import hcol
from bench.adl_files import ADL_EVENTS, COMPRESSIONS, adl_branches, adl_file
from bench.event_files import FOLDER
from bench.peers import adl_coffea, adl_numba, rdataframe
from bench.rows import adl
from bench.timing import compare

RDATAFRAME = "compiled RDataFrame"


@hcol.per_event
def query_5(event, least_mass=60.0):
    for a, b in combinations(event.Muon, 2):
        if a.charge != b.charge and least_mass < (a + b).mass < 120:
            return {"met": event.MET.pt}
    return None


@hcol.per_event
def query_6(event, top=172.5):
    if len(event.Jet) < 3:
        return None
    a, b, c = min(combinations(event.Jet, 3), key=lambda t: abs((t[0] + t[1] + t[2]).mass - top))
    btag = max(a.btagDeepFlavB, b.btagDeepFlavB, c.btagDeepFlavB)
    return {"trijet_pt": (a + b + c).pt, "btag": btag}


def is_far(jet, leptons):
    return all(jet.delta_r(lepton) >= 0.4 for lepton in leptons if lepton.pt > 10)


@hcol.per_event
def query_7(event, least_pt=30.0):
    total = 0.0
    for jet in event.Jet:
        if jet.pt > least_pt and is_far(jet, event.Electron) and is_far(jet, event.Muon):
            total += jet.pt
    return {"sum_pt": total}


@hcol.per_event
def query_8(event, z_mass=91.2):
    if len(event.Electron) + len(event.Muon) < 3:
        return None
    leptons = [(e, 11 * e.charge) for e in event.Electron] + [
        (m, 13 * m.charge) for m in event.Muon
    ]
    best, pair = math.inf, None
    for (i, (a, one)), (j, (b, other)) in combinations(enumerate(leptons), 2):
        if one == -other and abs((a + b).mass - z_mass) < best:
            best, pair = abs((a + b).mass - z_mass), (i, j)
    if pair is None:
        return None
    third = max((leptons[k][0] for k in range(len(leptons)) if k not in pair), key=lambda x: x.pt)
    met = event.MET
    return {"mt": math.sqrt(2 * third.pt * met.pt * (1 - math.cos(third.delta_phi(met))))}


QUERIES = {5: query_5, 6: query_6, 7: query_7, 8: query_8}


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


def ours(number, events):
    found = ak.drop_none(QUERIES[number](events))
    return adl_coffea.filled(**{name: found[name] for name in found.fields})


def bins(output):
    if isinstance(output, np.ndarray):
        return output
    return np.concatenate([histogram.values(flow=True) for histogram in output.values()])


def agree(found, expected):
    """The peers work in float32, so a few events fall on the other side of an edge or a tie."""
    one, other = bins(found), bins(expected)
    assert other.sum() > 0
    assert np.abs(one - other).sum() <= 2 + 1e-3 * other.sum()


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
