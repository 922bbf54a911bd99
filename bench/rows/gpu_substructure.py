"""Jet substructure on a GPU beside one CPU core."""

import time

import numpy as np

from bench.peers.toy_jets import toy_buffers
from bench.timing import compare
from hcol.kernels.device import require_device
from hcol.kernels.jets.shapes import substructure
from hcol.kernels.offsets import offsets_of
from hcol.kernels.rows import map_leaves

#: Drawing ten million different jets would take longer than all the rest.
JETS, COPIES = 200_000, 50
WORK = f"Substructure, {JETS * COPIES:,} jets of 25"


def rows():
    require_device("cuda")
    import cupy
    import cupyx

    def pinned_copies(column):
        copies = cupyx.empty_pinned((COPIES, len(column)), column.dtype)
        copies[:] = column
        return copies.ravel()

    sizes = np.random.default_rng(0).poisson(25, JETS)
    jets, constituents = map_leaves(pinned_copies, toy_buffers(sizes))
    on_host = (jets, constituents._replace(offsets=offsets_of(np.tile(sizes, COPIES))))
    on_card = map_leaves(cupy.asarray, on_host)

    def resident():
        result = substructure(*on_card, 0.2)
        cupy.cuda.get_current_stream().synchronize()
        return result

    def with_transfers():
        return map_leaves(cupy.asnumpy, substructure(*map_leaves(cupy.asarray, on_host), 0.2))

    def agree(ours, theirs):
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(cupy.asnumpy(found), expected, rtol=1e-4, atol=1e-12)

    for where, ours, target in [
        ("already on the GPU", resident, 50),
        ("from pinned memory to the GPU and back", with_transfers, 10),
    ]:
        yield compare(
            f"{WORK}, {where}",
            ours,
            "one CPU core",
            lambda: substructure(*on_host, 0.2),
            agree=agree,
            target=target,
            rounds=1,
            clock=time.perf_counter,
            memory=False,
        )
