"""The eight queries of the Analysis Description Language benchmarks, in coffea and awkward.

Each is a function of NanoEvents that gives its histograms by name, and takes its first cut as an
argument. They are written from the definitions at github.com/iris-hep/adl-benchmarks-index.
"""

import awkward as ak
import hist
import numpy as np
from coffea import processor

#: Each histogram's bins, low edge and high edge.
AXES = {
    "met": (100, 0, 200),
    "jet_pt": (100, 0, 200),
    "trijet_pt": (100, 0, 200),
    "btag": (100, 0, 1),
    "sum_pt": (100, 0, 1000),
    "mt": (100, 0, 200),
}


def filled(**values):
    return {
        name: hist.Hist.new.Reg(*AXES[name], name=name).Double().fill(values[name])
        for name in values
    }


def query_1(events):
    """The missing transverse momentum of all events."""
    return filled(met=events.MET.pt)


def query_2(events):
    """The pT of all jets."""
    return filled(jet_pt=ak.flatten(events.Jet.pt))


def query_3(events, most_eta=1.0):
    """The pT of jets with |η| < 1."""
    return filled(jet_pt=ak.flatten(events.Jet.pt[abs(events.Jet.eta) < most_eta]))


def query_4(events, least_pt=40.0):
    """The MET of events with at least two jets above 40 GeV."""
    return filled(met=events.MET.pt[ak.sum(events.Jet.pt > least_pt, axis=1) >= 2])


def query_5(events, least_mass=60.0):
    """The MET of events with two muons of opposite charge and a mass from 60 to 120 GeV."""
    first, second = ak.unzip(ak.combinations(events.Muon, 2))
    mass = (first + second).mass
    good = (first.charge != second.charge) & (mass > least_mass) & (mass < 120)
    return filled(met=events.MET.pt[ak.any(good, axis=1)])


def query_6(events, top_mass=172.5):
    """The pT and the highest b tag of the three jets whose mass is nearest to 172.5 GeV."""
    jets = events.Jet
    # Cartesian once for each jet, and not once for each of its triples.
    fields = {"x": jets.x, "y": jets.y, "z": jets.z, "t": jets.t, "btag": jets.btagDeepFlavB}
    jets = ak.zip(fields, with_name="LorentzVector", behavior=jets.behavior)
    triples = ak.combinations(jets[ak.num(jets) >= 3], 3, fields=["a", "b", "c"])
    total = triples.a + triples.b + triples.c
    nearest = ak.argmin(abs(total.mass - top_mass), axis=1, keepdims=True)
    best = triples[nearest][:, 0]
    btag = np.maximum(best.a.btag, np.maximum(best.b.btag, best.c.btag))
    return filled(trijet_pt=total[nearest][:, 0].pt, btag=btag)


def query_7(events, least_pt=30.0):
    """The scalar sum of the pT of jets above 30 GeV, 0.4 or more from each lepton above 10 GeV."""
    jets = events.Jet[events.Jet.pt > least_pt]
    alone = [
        ak.all(jets.metric_table(leptons[leptons.pt > 10]) >= 0.4, axis=2)
        for leptons in (events.Electron, events.Muon)
    ]
    return filled(sum_pt=ak.sum(jets.pt[alone[0] & alone[1]], axis=1))


def query_8(events, z_mass=91.2):
    """The transverse mass of the MET and the hardest lepton outside the best Z candidate.

    The candidate is the pair of one flavour and opposite charges whose mass is nearest 91.2 GeV.
    """
    events = events[ak.num(events.Electron) + ak.num(events.Muon) >= 3]
    flavours = [
        ak.zip(
            {name: kind[name] for name in ("pt", "eta", "phi", "mass", "charge")}
            | {"signed_flavour": kind.charge * flavour},
            with_name="PtEtaPhiMCandidate",
            behavior=kind.behavior,
        )
        for kind, flavour in ((events.Electron, 11), (events.Muon, 13))
    ]
    leptons = ak.concatenate(flavours, axis=1)
    pairs = ak.argcombinations(leptons, 2, fields=["a", "b"])
    pairs = pairs[leptons.signed_flavour[pairs.a] == -leptons.signed_flavour[pairs.b]]
    kept = ak.num(pairs) > 0
    leptons, pairs, met = leptons[kept], pairs[kept], events.MET[kept]
    distance = abs((leptons[pairs.a] + leptons[pairs.b]).mass - z_mass)
    best = pairs[ak.argmin(distance, axis=1, keepdims=True)][:, 0]
    place = ak.local_index(leptons)
    others = leptons[(place != best.a) & (place != best.b)]
    third = others[ak.argmax(others.pt, axis=1, keepdims=True)][:, 0]
    return filled(mt=np.sqrt(2 * third.pt * met.pt * (1 - np.cos(third.phi - met.phi))))


QUERIES = dict(
    enumerate((query_1, query_2, query_3, query_4, query_5, query_6, query_7, query_8), 1)
)


class QueryProcessor(processor.ProcessorABC):
    """A query as the processor that both runners take, with its cut if that is to be changed."""

    def __init__(self, number, *cut):
        self.number, self.cut = number, cut

    def process(self, events):
        return QUERIES[self.number](events, *self.cut)

    def postprocess(self, accumulator):
        return accumulator
