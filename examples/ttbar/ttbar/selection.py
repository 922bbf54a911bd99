"""One lepton, four jets or more, and at least one b tag."""

from itertools import combinations

import awkward as ak
import hist

import hcol

REGIONS = {"one_b_tag": 1, "two_b_tags": 2}


def is_good_muon(muon, cuts):
    is_isolated = muon.mediumId and muon.pfRelIso04_all < 0.15
    return muon.pt > cuts.lepton_pt and abs(muon.eta) < 2.1 and is_isolated


def is_good_electron(electron, cuts):
    return electron.pt > cuts.lepton_pt and abs(electron.eta) < 2.1 and electron.cutBased >= 4


def is_good_jet(jet, lepton, cuts):
    return jet.pt > cuts.jet_pt and abs(jet.eta) < 2.4 and jet.delta_r(lepton) > 0.4


def is_tagged(jet, cuts):
    return jet[cuts.tagger] > cuts.b_tag


def leptons_of(event, cuts):
    muons = [muon for muon in event.Muon if is_good_muon(muon, cuts)]
    return muons + [electron for electron in event.Electron if is_good_electron(electron, cuts)]


@hcol.per_event
def hadronic_top(event, cuts):
    """Of the sets of three jets that hold a b tag, the mass of the one with the highest pT."""
    leptons = leptons_of(event, cuts)
    if len(leptons) != 1:
        return None
    jets = [jet for jet in event.Jet if is_good_jet(jet, leptons[0], cuts)]
    b_tags = sum(is_tagged(jet, cuts) for jet in jets)
    if len(jets) < 4 or b_tags == 0:
        return None
    highest, top = -1.0, jets[0] + jets[1]
    for a, b, c in combinations(jets, 3):
        # `|` and a product leave the processor fewer branches to foresee than `or` and `if`.
        rank = (a + b + c).pt2 * (is_tagged(a, cuts) | is_tagged(b, cuts) | is_tagged(c, cuts))
        if rank > highest:
            highest, top = rank, a + b + c
    return {"mass": top.mass, "b_tags": min(b_tags, 2)}


@hcol.per_event
def tagged_jets(event, cuts):
    (lepton,) = leptons_of(event, cuts)
    for index, jet in enumerate(event.Jet):
        if is_good_jet(jet, lepton, cuts) and is_tagged(jet, cuts):
            yield index


def fill_masses(events, cuts, corrections, bins):
    """For each region, the top quark's mass under every variation."""
    axes = (
        hist.axis.StrCategory(["nominal"], name="variation", growth=True),
        hist.axis.Regular(bins, 110, 550, name="mass", label="Mass of the three jets [GeV]"),
    )
    histograms = {region: hist.Hist(*axes, storage="weight") for region in REGIONS}
    for shift, varied in corrections.variations(events[corrections.passing(events)]):
        top = hadronic_top(varied, cuts)
        kept, top = varied[~ak.is_none(top)], ak.drop_none(top)
        tagged = kept.Jet[tagged_jets(kept, cuts)]
        weights = corrections.weights(kept, TaggedJet=tagged, vary=shift == "nominal")
        for region, b_tags in REGIONS.items():
            inside = top.b_tags.to_numpy() == b_tags
            mass = top.mass.to_numpy()[inside]
            for name, weight in weights.items():
                variation = shift if name == "nominal" else name
                histograms[region].fill(variation, mass, weight=weight[inside])
    return histograms
