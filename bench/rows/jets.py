"""Soft drop, the Lund plane, N-subjettiness and energy correlators beside the fastjet package."""

from functools import partial

import awkward as ak
import numpy as np

from bench.peers import fastjet_jets as peer
from bench.peers.toy_jets import boosted_constituents
from bench.timing import compare
from hcol.jets import energy_correlators, lund_plane, n_subjettiness, soft_drop

#: Jets, their mean number of constituents, and whether the targets hold.
CASES = [(2_000, 60, True), (5_000, 15, False), (40, 300, False), (10, 60, False)]
ALONE = "fastjet's clustering alone"


def rows():
    for case in CASES:
        yield from rows_of(*case)


def rows_of(count, mean, has_targets):
    sizes = np.maximum(np.random.default_rng(0).poisson(mean, count), 5)
    # Both get fastjet's own input: Cartesian, and in float64.
    particles = peer.cartesian(ak.unflatten(ak.zip(boosted_constituents(sizes)), sizes))
    recluster = partial(peer.recluster, particles)
    # fastjet measures only jets that it has clustered. That is done here, and is not timed.
    sequence = recluster()

    def same_grooming(ours, theirs):
        peer.same_grooming(ours, peer.soft_drop(theirs))

    def same_emissions(ours, theirs):
        peer.same_emissions(ours, peer.lund_plane(theirs))

    def n2():
        return ak.zip({"n2": peer.correlator(sequence, "n2")})

    taus = partial(peer.n_subjettiness, sequence)
    for name, ours, peer_name, theirs, agree, target in [
        ("Soft drop", soft_drop, ALONE, recluster, same_grooming, 2),
        ("Lund plane", lund_plane, ALONE, recluster, same_emissions, 2),
        ("τ1 to τ4", n_subjettiness, "fastjet", taus, peer.same_fields, 5),
        ("Six correlators", energy_correlators, "fastjet's N2 alone", n2, peer.same_fields, 30),
    ]:
        yield compare(
            f"{name}, {count:,} jets of {mean}",
            partial(ours, particles),
            peer_name,
            theirs,
            agree=agree,
            target=target if has_targets else None,
        )
