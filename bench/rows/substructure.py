"""Jet substructure beside plain awkward, and beside a plain numba loop."""

from functools import partial

import awkward as ak
import numpy as np

import hcol
from bench.peers import awkward_substructure, numba_substructure
from bench.peers.toy_jets import toy_jets
from bench.timing import compare

NO_TARGETS = (None, None)
#: Jets, their mean number of constituents, and the targets against awkward and numba.
CASES = [
    (200_000, 25, (25, 3)),
    (500_000, 1, NO_TARGETS),
    (1_000, 200, NO_TARGETS),
    (100, 25, NO_TARGETS),
]
#: awkward holds every pair at once, and is fastest when they fit the cache.
PAIRS_PER_PIECE = 2_000_000


def in_pieces(jets, constituents, step):
    pieces = (slice(start, start + step) for start in range(0, len(jets), step))
    measure = awkward_substructure.substructure
    return ak.concatenate([measure(jets[piece], constituents[piece]) for piece in pieces])


def agree(ours, theirs):
    for name in theirs.fields:
        # The peers work in float32.
        np.testing.assert_allclose(ours[name], theirs[name], rtol=2e-3, atol=2e-6, err_msg=name)


def rows():
    for count, mean, targets in CASES:
        sizes = np.random.default_rng(0).poisson(mean, count)
        jets, constituents = map(ak.zip, toy_jets(sizes))
        constituents = ak.unflatten(constituents, sizes)
        step = 2 * PAIRS_PER_PIECE // (mean * (mean + 4))
        peers = {
            "awkward": partial(in_pieces, jets, constituents, step),
            "a numba loop": partial(numba_substructure.substructure, jets, constituents),
        }
        for (name, peer), target in zip(peers.items(), targets, strict=True):
            yield compare(
                f"Substructure, {count:,} jets of {mean}",
                partial(hcol.jet_substructure, jets, constituents),
                name,
                peer,
                agree=agree,
                target=target,
            )
