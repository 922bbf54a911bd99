"""A discovery fit with a `staterror` in every bin, beside pyhf; and how it grows with the bins."""

from functools import partial

import numpy as np

import hcol
from bench.peers.pyhf_fits import peak_with_staterror, profiled_fit, pyhf_backend, pyhf_fit
from bench.timing import alone, compare


def agree(ours, theirs):
    np.testing.assert_allclose([ours.significance, ours.mu], theirs, atol=0.02)


def against_pyhf(backend, target, rounds):
    space = peak_with_staterror(240)

    def peer():
        with pyhf_backend(backend):
            return pyhf_fit(space)

    return compare(
        "Fit, 240 bins with staterror",
        partial(hcol.fit, space),
        f"pyhf on {backend}",
        peer,
        agree=agree,
        target=target,
        rounds=rounds,
        note="each side builds its model within the time, and jax compiles it too",
    )


def growth(layout, channels):
    small, medium, large = map(peak_with_staterror, (2_400, 24_000, 240_000), channels)

    def both_right(*fits):
        for fit, space in zip(fits, (medium, small), strict=True):
            agree(fit, profiled_fit(space))

    yield compare(
        f"Fit, 24,000 bins {layout}",
        partial(hcol.fit, medium),
        "2,400 bins",
        partial(hcol.fit, small),
        agree=both_right,
        at_most=15,
    )
    yield alone(
        f"Fit, 240,000 bins {layout}",
        partial(hcol.fit, large),
        check=lambda fit: agree(fit, profiled_fit(large)),
        rounds=1,
    )


def rows():
    yield against_pyhf("numpy", target=100, rounds=2)
    yield against_pyhf("jax", target=None, rounds=3)
    yield from growth("in 6 channels", (6, 6, 6))
    yield from growth("in channels of 200", (12, 120, 1200))
