"""ADL queries 5 to 8 as functions of one event, on events in memory, beside awkward and numba."""

import math
from functools import cache, partial
from itertools import combinations

import awkward as ak
import numpy as np
from coffea.nanoevents.methods import candidate

import hcol
from bench.adl_files import ADL_EVENTS, adl_branches
from bench.peers import adl_coffea, adl_numba
from bench.timing import compare


@hcol.per_event
def query_5(event):
    for a, b in combinations(event.Muon, 2):
        if a.charge != b.charge and 60 < (a + b).mass < 120:
            return {"met": event.MET.pt}
    return None


@hcol.per_event
def query_6(event):
    if len(event.Jet) < 3:
        return None
    a, b, c = min(combinations(event.Jet, 3), key=lambda t: abs((t[0] + t[1] + t[2]).mass - 172.5))
    btag = max(a.btagDeepFlavB, b.btagDeepFlavB, c.btagDeepFlavB)
    return {"trijet_pt": (a + b + c).pt, "btag": btag}


def is_far(jet, leptons):
    return all(jet.delta_r(lepton) >= 0.4 for lepton in leptons if lepton.pt > 10)


@hcol.per_event
def query_7(event):
    total = 0.0
    for jet in event.Jet:
        if jet.pt > 30 and is_far(jet, event.Electron) and is_far(jet, event.Muon):
            total += jet.pt
    return {"sum_pt": total}


@hcol.per_event
def query_8(event):
    if len(event.Electron) + len(event.Muon) < 3:
        return None
    leptons = [(e, 11 * e.charge) for e in event.Electron] + [
        (m, 13 * m.charge) for m in event.Muon
    ]
    best, pair = math.inf, None
    for (i, (a, one)), (j, (b, other)) in combinations(enumerate(leptons), 2):
        if one == -other and abs((a + b).mass - 91.2) < best:
            best, pair = abs((a + b).mass - 91.2), (i, j)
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


def agree(found, expected):
    """The peers work in float32, so a few events fall on the other side of an edge or a tie."""
    assert found.keys() == expected.keys()
    for name in found:
        one, other = found[name].values(flow=True), expected[name].values(flow=True)
        assert other.sum() > 0
        assert np.abs(one - other).sum() <= 2 + 1e-3 * other.sum(), name


def rows():
    peers = [("awkward", adl_coffea, 10), ("awkward's numba with vector", adl_numba, 2)]
    for number in QUERIES:
        for name, peer, target in peers:
            yield compare(
                f"ADL query {number} as per_event, {ADL_EVENTS:,} events in memory",
                lambda number=number: ours(number, events_in_memory()),
                name,
                partial(lambda query: query(events_in_memory()), peer.QUERIES[number]),
                agree=agree,
                target=target,
            )
