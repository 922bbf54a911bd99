"""Full-width NanoAOD files of random events for the ADL queries, written once and kept.

The multiplicities are those of top quark pairs. The columns that a query reads are random, and
rounded as CMS rounds them. The others are zeros, which cost their place in the layout all the same.
"""

import os
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from bench.event_files import BASKET_EVENTS, FOLDER
from hcol.files import atomic_path

#: HCOL_BENCH_EVENTS scales these files too: they have 300,000 events by default.
ADL_EVENTS = max(3 * int(os.environ.get("HCOL_BENCH_EVENTS", 1_000_000)) // 10, 1)
BRANCHES = 1500
COMPRESSIONS = {"zlib": uproot.ZLIB(1), "lzma": uproot.LZMA(4)}
#: How many fields each collection has, about as in NanoAOD.
_WIDTHS = {"Jet": 45, "Muon": 55, "Electron": 65, "MET": 12}
_RARE = ("Photon", "Tau", "FatJet", "SubJet", "GenJet", "IsoTrack", "TrigObj", "SV", "LHEPart")


def adl_file(events=ADL_EVENTS, *, compression="zlib", seed=0) -> Path:
    """A file with `Jet`, `Muon`, `Electron` and `MET` among its 1,500 branches."""
    return _file("adl", adl_branches, events, compression, seed)


def ttbar_file(events=ADL_EVENTS, *, seed=0) -> Path:
    """The same, with what examples/ttbar reads besides."""
    return _file("ttbar", ttbar_branches, events, "zlib", seed)


def _file(name, branches, events, compression, seed):
    path = FOLDER / f"{name}-{compression}-{events}-seed{seed}-v1.root"
    if not path.exists():
        if events >= BASKET_EVENTS:
            print(f"(writing {path}, once)", file=sys.stderr, flush=True)
        with atomic_path(path) as partial:
            _write(partial, branches, events, COMPRESSIONS[compression], seed)
    return path


def adl_branches(count, seed=0, start=0) -> dict:
    """What the queries read of `count` events: the collections, and branches such as `MET_pt`."""
    random = np.random.default_rng([seed, start])
    numbers = np.arange(start, start + count)
    jets = _objects(random, random.poisson(8, count), 15, 40, 4.7, bits=10)
    jets["mass"] = _like(jets, lambda size: _rounded(random.gamma(3, 3, size), 10))
    jets["btagDeepFlavB"] = _like(jets, lambda size: _rounded(random.beta(0.2, 0.8, size), 10))
    return {
        "run": np.ones(count, np.uint32),
        "luminosityBlock": (numbers // 1000 + 1).astype(np.uint32),
        "event": (numbers + 1).astype(np.uint64),
        "genWeight": np.ones(count, np.float32),
        "MET_pt": random.gamma(2, 30, count).astype(np.float32),
        "MET_phi": _rounded(random.uniform(-np.pi, np.pi, count), 12),
        "Jet": jets,
        "Muon": _leptons(random, random.poisson(1.1, count), 0.10566, jets),
        "Electron": _leptons(random, random.poisson(0.9, count), 0.000511, jets),
    }


def ttbar_branches(count, seed=0, start=0) -> dict:
    branches, random = adl_branches(count, seed, start), np.random.default_rng([seed, start, 1])
    branches["genWeight"] = random.choice(np.float32([-225, 225]), count, p=[0.05, 0.95])
    for name, field, draw in [
        ("Muon", "mediumId", lambda size: random.random(size) < 0.9),
        ("Muon", "pfRelIso04_all", lambda size: _rounded(random.exponential(0.2, size), 10)),
        ("Electron", "cutBased", lambda size: random.choice(np.int32([0, 2, 4, 4]), size)),
        ("Jet", "hadronFlavour", lambda size: random.choice(np.int32([0, 0, 0, 4, 5]), size)),
    ]:
        branches[name][field] = _like(branches[name], draw)
    return branches


def _write(path, branches, events, compression, seed):
    with uproot.recreate(path, compression=compression) as file:
        for start in range(0, events, BASKET_EVENTS):
            count = min(BASKET_EVENTS, events - start)
            basket = _widened(branches(count, seed, start), count)
            if not start:
                file.mktree("Events", {name: ak.type(basket[name]).content for name in basket})
            file["Events"].extend(basket)


def _rounded(values, bits):
    """As float32, with so many bits of the mantissa."""
    dropped = np.uint32((1 << 23 - bits) - 1)
    return (values.astype(np.float32).view(np.uint32) & ~dropped).view(np.float32)


def _like(objects, draw):
    counts = ak.num(objects)
    return ak.unflatten(draw(int(ak.sum(counts))), counts)


def _objects(random, counts, least_pt, slope, most_eta, bits):
    """In falling order of pT."""
    size = counts.sum()
    pt = _rounded(least_pt + random.exponential(slope, size), bits)
    columns = {
        "pt": pt[np.lexsort((-pt, np.repeat(np.arange(len(counts)), counts)))],
        "eta": _rounded(most_eta * (2 * random.beta(3, 3, size) - 1), 12),
        "phi": _rounded(random.uniform(-np.pi, np.pi, size), 12),
    }
    return ak.unflatten(ak.zip(columns), counts)


def _leptons(random, counts, mass, jets):
    leptons = _objects(random, counts, 5, 30, 2.5, bits=23)
    leptons["mass"] = ak.full_like(leptons.pt, mass)
    leptons["charge"] = _like(leptons, lambda size: random.choice(np.int32([-1, 1]), size))
    choices = np.repeat(ak.to_numpy(ak.num(jets)), counts)
    leptons["jetIdx"] = ak.unflatten(random.integers(-1, choices).astype(np.int32), counts)
    return leptons


def _widened(branches, count):
    lengths = (np.arange(count) % 50 == 0).astype(int)
    rare = ak.unflatten(np.zeros(lengths.sum(), np.float32), lengths)
    branches |= dict.fromkeys(_RARE, ak.zip(dict.fromkeys(("pt", "eta", "phi"), rare)))
    branches |= {f"MET_value{n}": np.zeros(count, np.float32) for n in range(_WIDTHS["MET"] - 2)}
    total = 0
    for name, branch in branches.items():
        if isinstance(branch, ak.Array):
            zeros = ak.zeros_like(branch.pt, dtype=np.uint8)
            more = {f"value{n}": zeros for n in range(_WIDTHS.get(name, 30) - len(branch.fields))}
            branches[name] = ak.zip({field: branch[field] for field in branch.fields} | more)
            total += len(branches[name].fields)
        total += 1
    flags = [f"{'HLT_Path' if n % 3 else 'L1_Seed'}{n}" for n in range(BRANCHES - total)]
    return branches | dict.fromkeys(flags, np.zeros(count, bool))
