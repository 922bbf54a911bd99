"""Random dimuon events in NanoAOD's layout, for tests and benchmarks of the selection."""

import awkward as ak
import numpy as np

from bench.peers.toy_jets import toy_constituents


def toy_events(count, seed=0, *, dimuon_fraction=0.8, jets_per_event=4.5, constituents=0):
    """Awkward records with muon pairs around 125 GeV, soft leptons, and falling jet spectra.

    With `constituents`, each jet has that many on average, linked in no order as PFNano allows.
    """
    rng = np.random.default_rng(seed)
    paired = rng.random(count) < dimuon_fraction
    muon_counts = 2 * paired + rng.poisson(0.4, count)
    muons = _objects(rng, muon_counts, least_pt=3, mean_pt=8, reach=2.5)
    total = len(muons["pt"])
    muons |= {
        "charge": rng.choice(np.int32([-1, 1]), total),
        "mediumId": rng.random(total) < 0.97,
        "pfRelIso04_all": rng.exponential(0.07, total).astype(np.float32),
    }
    _make_pairs(rng, muons, (np.cumsum(muon_counts) - muon_counts)[paired])

    electron_counts = rng.poisson(0.6, count)
    electrons = _objects(rng, electron_counts, least_pt=5, mean_pt=8, reach=2.7)
    electrons["cutBased"] = rng.integers(0, 5, len(electrons["pt"]), dtype=np.int32)

    jet_counts = rng.poisson(jets_per_event, count)
    jets = _objects(rng, jet_counts, least_pt=15, mean_pt=9, reach=5)
    total = len(jets["pt"])
    jets["mass"] = (jets["pt"] * rng.uniform(0.05, 0.25, total)).astype(np.float32)
    jets["btagDeepFlavB"] = rng.exponential(0.1, total).astype(np.float32)

    fields = {
        "run": np.ones(count, np.uint32),
        "luminosityBlock": np.arange(count, dtype=np.uint32) // 100 + 1,
        "event": np.arange(count, dtype=np.uint64),
        "genWeight": rng.normal(1, 1, count).astype(np.float32),
        "Muon": ak.unflatten(ak.zip(muons), muon_counts),
        "Electron": ak.unflatten(ak.zip(electrons), electron_counts),
        "Jet": ak.unflatten(ak.zip(jets), jet_counts),
    }
    if constituents:
        fields |= _linked_candidates(rng, jets, jet_counts, rng.poisson(constituents, total))
    return ak.zip(fields, depth_limit=1)


def _objects(rng, counts, *, least_pt, mean_pt, reach):
    total = counts.sum()
    # Falling within each event, as NanoAOD stores them.
    draws = np.repeat(np.arange(len(counts)), counts) + rng.uniform(1e-6, 1 - 1e-6, total)
    return {
        "pt": (least_pt - mean_pt * np.log(np.sort(draws) % 1)).astype(np.float32),
        "eta": rng.uniform(-reach, reach, total).astype(np.float32),
        "phi": rng.uniform(-np.pi, np.pi, total).astype(np.float32),
    }


def _make_pairs(rng, muons, first):
    """Turn the muons at `first`, and those after them, into the decay of a heavy particle."""
    count, second = len(first), first + 1
    along, around = rng.normal(0, 1.2, count), np.pi + rng.normal(0, 0.5, count)
    pt = rng.normal(125, 10, count) / np.sqrt(2 * (np.cosh(along) - np.cos(around)))
    imbalance, centre = rng.lognormal(0, 0.15, count), rng.normal(0, 1, count)
    muons["pt"][first], muons["pt"][second] = pt * imbalance, pt / imbalance
    muons["eta"][first], muons["eta"][second] = centre + along / 2, centre - along / 2
    muons["phi"][second] = (muons["phi"][first] + around + np.pi) % (2 * np.pi) - np.pi
    muons["charge"][second] = muons["charge"][first] * np.where(rng.random(count) < 0.98, -1, 1)


def _linked_candidates(rng, jets, jet_counts, sizes):
    candidates = toy_constituents(jets, sizes, rng)
    jet_events = np.repeat(np.arange(len(jet_counts)), jet_counts)
    jet_numbers = np.arange(len(sizes)) - (np.cumsum(jet_counts) - jet_counts)[jet_events]
    events = np.repeat(jet_events, sizes)
    counts = np.bincount(events, minlength=len(jet_counts))
    order = np.argsort(events + rng.random(len(events)))
    links = {
        "jetIdx": np.repeat(jet_numbers, sizes)[order].astype(np.int32),
        "pFCandsIdx": (order - (np.cumsum(counts) - counts)[events]).astype(np.int32),
    }
    return {
        "PFCands": ak.unflatten(ak.zip(candidates), counts),
        "JetPFCands": ak.unflatten(ak.zip(links), counts),
    }
