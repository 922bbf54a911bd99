"""ADL queries 5 to 8 as functions of one event, and how their histograms are compared."""

import math
from itertools import combinations

import awkward as ak
import numpy as np

import hcol
from bench.peers import adl_coffea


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
