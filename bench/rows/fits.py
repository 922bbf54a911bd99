"""A discovery fit with a `staterror` in every bin, beside pyhf; and how it grows with the bins."""

import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyhf

import hcol
from bench.peers.pyhf_fits import peak_with_staterror, pyhf_fit
from bench.timing import Comparison, Figure, seconds_per_call


def agree(ours, theirs):
    np.testing.assert_allclose([ours.significance, ours.mu], theirs, atol=0.02)


def seconds(space):
    hcol.fit(space)
    return seconds_per_call(partial(hcol.fit, space), time.process_time, at_least=0.5)


def against(backend, space, target=None):
    """pyhf takes so long that the run which is checked is also the one that is timed."""
    pyhf.set_backend(backend)
    start = time.process_time()
    theirs = pyhf_fit(space)
    elapsed = time.process_time() - start
    pyhf.set_backend("numpy")
    agree(hcol.fit(space), theirs)
    work = "Fit, 240 bins with staterror"
    note = "each side builds its model, and jax compiles it, within the time"
    return Comparison(work, f"pyhf on {backend}", [seconds(space)], [elapsed], target, note)


def rows():
    space = peak_with_staterror(240)
    yield against("numpy", space, target=100)
    if find_spec("jax"):
        yield against("jax", space)
    else:
        yield Figure(
            "Fit against pyhf on jax, its fastest back end", "not run: jax is not installed"
        )
    for work, channels in [("in 6 channels", (6, 6, 6)), ("in channels of 200", (12, 120, 1200))]:
        sizes = zip((2_400, 24_000, 240_000), channels, strict=True)
        small, medium, large = (seconds(peak_with_staterror(*size)) for size in sizes)
        yield Figure(
            f"Fit, 2,400, 24,000 and 240,000 bins {work}",
            f"{1e3 * small:.3g} ms, {1e3 * medium:.3g} ms and {1e3 * large:.4g} ms; "
            f"the first step costs {medium / small:.2g}×, target at most 15×",
        )
