"""A program that uses hcol finds uproot, numba and its environment as it left them."""

import os
import subprocess
import sys

PROGRAM = """
import os, subprocess, sys
import awkward as ak, numba, numba.core.caching, numba.core.entrypoints, numpy as np, uproot

def members(holder):
    return {name: value for name, value in vars(holder).items() if not name.startswith("__")}

def snapshot():
    found = {("environ", name): value for name, value in os.environ.items()}
    inherited = [sys.executable, "-S", "-c", "import os; print(sorted(os.environ.items()))"]
    found["inherited"] = subprocess.check_output(inherited)
    found |= {("config", k): v for k, v in members(numba.config).items() if k.isupper()}
    for module in WATCHED:
        for name, value in members(module).items():
            found[module.__name__, name] = value
            if type(value).__module__ == module.__name__ or isinstance(value, type):
                if hasattr(value, "__dict__") and value.__module__ == module.__name__:
                    found |= {(module.__name__, name, k): v for k, v in members(value).items()}
    return found

WATCHED = [
    uproot.compression, uproot.model, uproot.reading, uproot.deserialization,
    uproot.models.TBasket, uproot.models.RNTuple, uproot.behaviors.TBranch,
    numba.core.caching, numba.core.entrypoints, numba.core.dispatcher,
]
values = ak.Array({"x": np.arange(5000) % 7})
for name, codec in {"zlib": uproot.ZLIB(1), "lzma": uproot.LZMA(1)}.items():
    with uproot.recreate(f"{name}.root", compression=codec) as file:
        file.mktree("tree", {"x": "i8"}).extend({"x": values.x})
        file.mkrntuple("ntuple", values)
numba.njit(lambda: 1)()
before = snapshot()

import hcol
from hcol.columns.io.sources import open_source
from hcol.simulate.settings import Generator, HiggsFactoryDetector
from hcol.simulate.shards import simulate_shard

for path in ("zlib.root", "lzma.root"):
    for tree in ("tree", "ntuple"):
        with open_source(path, tree) as source:
            assert source.read("x", 0, 5000).tolist() == values.x.tolist()
beams = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 240", "HiggsSM:ffbar2HZ = on")
simulate_shard(Generator(pythia=beams), HiggsFactoryDetector(), seed=1, events=2, path="zh.root")
hcol.read_particles("zh.root")
hcol.distance_correlation([1, 2, 4], [1, 3, 2])

after = snapshot()
missing = object()
pairs = {key: (before.get(key, missing), after.get(key, missing)) for key in before | after}
print([key for key, (old, new) in pairs.items() if old is not new and old != new])
"""


def test_no_global_and_no_variable_changes(tmp_path):
    environment = os.environ | {"PYTHIA8DATA": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "[]\n"
