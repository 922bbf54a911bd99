"""Small files and processors for the engine's tests. Workers import this module too."""

import os
import time
from pathlib import Path

import awkward as ak
import hist
import numpy as np
import uproot

from hcol.engine.processor import ColumnProcessor, Processed


def toy_branches(events, seed=0, *, data=False):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(2, events)
    muons = {
        "pt": rng.exponential(30, counts.sum()).astype(np.float32),
        "tight": rng.random(counts.sum()) < 0.5,
    }
    branches = {
        "run": np.full(events, 7, np.uint32),
        "luminosityBlock": (100 * seed + np.arange(events) // 50 + 1).astype(np.uint32),
        "event": 1_000_000 * seed + np.arange(events, dtype=np.uint64),
        "Muon": ak.unflatten(ak.zip(muons), counts),
    }
    return branches if data else branches | {"genWeight": rng.normal(1, 1, events)}


def write_tree(path, branches, basket=50, runs=None):
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: ak.type(branches[name]).content for name in branches})
        for start in range(0, len(branches["event"]), basket):
            file["Events"].extend(
                {n: array[start : start + basket] for n, array in branches.items()}
            )
        if runs:
            file.mktree("Runs", {"genEventSumw": "f8", "genEventCount": "i8"})
            file["Runs"].extend({"genEventSumw": [runs[0]], "genEventCount": [runs[1]]})
    return str(path)


def toy_file(folder, seed=0, events=200, basket=50, **options):
    return write_tree(folder / f"toy{seed}.root", toy_branches(events, seed, **options), basket)


def damage_last_basket(path, branch="Muon_pt"):
    """Corrupt a file where no check of its header or first events can see."""
    with uproot.open(path) as file:
        stored = file["Events"][branch]
        last = stored.num_baskets - 1
        end = int(stored.member("fBasketSeek")[last] + stored.member("fBasketBytes")[last])
    with Path(path).open("r+b") as stream:
        stream.seek(end - 40)
        stream.write(b"\xff" * 30)


def expected(*seeds, events=200, cut=20.0):
    """What `Leading` should give, worked out with no file and no engine."""
    parts = [toy_branches(events, seed) for seed in seeds]
    weights = np.concatenate([part["genWeight"] for part in parts])
    passing = np.concatenate([ak.any(part["Muon"].pt > cut, axis=1).to_numpy() for part in parts])
    numbers = np.concatenate([part["event"] for part in parts])
    return {"sum_weights": weights.sum(), "selected": numbers[passing].tolist()}


def assert_matches(summary, reference):
    np.testing.assert_allclose(summary["sum_weights"], reference["sum_weights"], rtol=1e-12)
    assert summary["selected"] == reference["selected"]


class Leading(ColumnProcessor):
    """Keeps events with a muon above `cut`. It can note each chunk in `log`, and be slow."""

    def __init__(self, cut=20.0, log=None, seconds=0.0):
        self.cut, self.log, self.seconds = cut, log, seconds

    def fingerprint(self):
        return self.cut

    def columns(self, available, origin):
        return ["Muon_pt", "event"]

    def process_branches(self, branches, *, keep_rows=False):
        time.sleep(self.seconds)
        pt = branches.array("Muon_pt")
        passing = ak.any(pt > self.cut, axis=1).to_numpy()
        is_simulation = "genWeight" in branches.names
        weights = branches.flat("genWeight") if is_simulation else np.ones(len(branches))
        numbers = branches.flat("event")[passing]
        summary = {
            "sum_weights": weights.sum(),
            "cutflow": {
                "all": {"events": len(branches), "weight": weights.sum()},
                "muon": {"events": len(numbers), "weight": weights[passing].sum()},
            },
            "selected": numbers.tolist(),
            "pt": hist.Hist.new.Reg(5, 0, 100).Weight().fill(ak.flatten(pt)),
        }
        if self.log:
            with Path(self.log).open("a") as log:
                print(
                    os.getpid(), Path(branches.origin.path).name, *branches.entries()[:1], file=log
                )
        rows = {"event": numbers, "genWeight": weights[passing], "Muon_pt": pt[passing]}
        return Processed(summary, {"events": rows})


def logged(log):
    """(process, file, first entry) for each chunk that `Leading` has processed."""
    return [tuple(line.split()) for line in log.read_text().splitlines()] if log.exists() else []


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
