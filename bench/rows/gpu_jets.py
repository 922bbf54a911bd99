"""Soft drop, N-subjettiness, energy correlators and the Lund plane on a GPU beside one CPU core."""

import time
from functools import partial

import awkward as ak
import numpy as np

from bench.peers.toy_jets import boosted_constituents
from bench.timing import compare
from hcol.jets import energy_correlators, lund_plane, n_subjettiness, soft_drop
from hcol.kernels.device import require_device

#: Drawing that many different jets would take longer than all the rest.
JETS, COPIES = 20_000, 10
WORK = {
    "Soft drop": soft_drop,
    "Lund plane": lund_plane,
    "N-subjettiness": n_subjettiness,
    "Energy correlators": energy_correlators,
}


def agree(ours, theirs):
    for name in set(theirs.fields) - {"constituents"}:
        found = ak.ravel(ak.to_backend(ours[name], "cpu")).to_numpy()
        np.testing.assert_allclose(found, ak.ravel(theirs[name]).to_numpy(), rtol=1e-4, atol=1e-6)


def rows():
    require_device("cuda")
    import cupy

    sizes = np.random.default_rng(0).poisson(60, JETS)
    columns = {name: np.tile(each, COPIES) for name, each in boosted_constituents(sizes).items()}
    on_host = ak.unflatten(ak.zip(columns), np.tile(sizes, COPIES))
    on_card = ak.to_backend(on_host, "cuda")

    def resident(function):
        result = function(on_card)
        cupy.cuda.get_current_stream().synchronize()
        return result

    cases = [(name, "already on the GPU", partial(resident, WORK[name]), 50) for name in WORK]
    cases += [("Soft drop", "to the GPU and back", partial(soft_drop, on_host, device="cuda"), 10)]
    for name, where, ours, target in cases:
        yield compare(
            f"{name}, {JETS * COPIES:,} jets of 60, {where}",
            ours,
            "one CPU core",
            partial(WORK[name], on_host),
            agree=agree,
            target=target,
            rounds=1,
            clock=time.perf_counter,
            memory=False,
        )
