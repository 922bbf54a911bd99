"""NanoAOD files of random events for the benchmarks, written once and kept.

HCOL_BENCH_FILES names their folder, and HCOL_BENCH_EVENTS their size (1,000,000 by default).
"""

import os
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from bench.peers.toy_events import toy_events
from hcol.files import atomic_path

EVENTS = int(os.environ.get("HCOL_BENCH_EVENTS", 1_000_000))
FOLDER = Path(os.environ.get("HCOL_BENCH_FILES", Path.home() / ".cache" / "hcol-bench")).absolute()
BASKET_EVENTS = 25_000
_COMPRESSIONS = {"zlib": uproot.ZLIB(1), "lzma": uproot.LZMA(4)}


def event_file(events=EVENTS, *, wide=False, compression="zlib", seed=0) -> Path:
    """A file of 30 branches, or of 1,500 with triggers and collections that nothing reads."""
    name = f"{'wide' if wide else 'narrow'}-{compression}-{events}{f'-seed{seed}' if seed else ''}"
    path = FOLDER / f"{name}-v2.root"
    if not path.exists():
        if events >= BASKET_EVENTS:
            print(f"(writing {path}, once)", file=sys.stderr, flush=True)
        with atomic_path(path) as partial:
            _write_events(partial, events, seed, wide, compression)
    return path


def _write_events(path, events, seed, wide, compression):
    with uproot.recreate(path, compression=_COMPRESSIONS[compression]) as file:
        for start in range(0, events, BASKET_EVENTS):
            count = min(BASKET_EVENTS, events - start)
            basket = _branches(count, [seed, start])
            basket["event"] = basket["event"] + start
            basket["luminosityBlock"] = basket["luminosityBlock"] + start // 100
            basket |= _unread_branches(count) if wide else {}
            if not start:
                file.mktree("Events", {name: ak.type(basket[name]).content for name in basket})
            file["Events"].extend(basket)


def _branches(count, seed):
    events = toy_events(count, seed)
    branches = {name: events[name] for name in events.fields}
    muons, electrons, jets = events.Muon, events.Electron, events.Jet
    muons["mass"] = ak.full_like(muons.pt, 0.10566)
    electrons["mass"] = ak.zeros_like(electrons.pt)
    electrons["charge"] = ak.ones_like(electrons.cutBased)
    jets["nConstituents"] = ak.ones_like(jets.pt, dtype=np.int32)
    branches |= {"Muon": muons, "Electron": electrons, "Jet": jets}
    return branches | {name: np.zeros(count, np.float32) for name in ("MET_pt", "MET_phi")}


def _unread_branches(count):
    lengths = (np.arange(count) % 50 == 0).astype(int)
    rare = ak.unflatten(np.zeros(lengths.sum(), np.float32), lengths)
    collection = ak.zip({f"value{number}": rare for number in range(19)})
    return {
        **{f"Object{number}": collection for number in range(20)},
        **{f"HLT_Path{number}": np.zeros(count, bool) for number in range(1070)},
    }
