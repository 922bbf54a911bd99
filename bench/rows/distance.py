"""Distance correlation and its loss on the CPU, beside dcor and dense torch."""

import time
import tracemalloc
from functools import partial

import awkward as ak
import dcor
import numpy as np

import hcol
from bench.peers.dense_distance import dense_correlation
from bench.peers.distance_work import score_and_mass, steps_agree, training_step
from bench.timing import Figure, compare, seconds_per_call

close = partial(np.testing.assert_allclose, rtol=1e-6)


def beside_dcor(work, ours, method, x, y, target, convert=np.asarray):
    return compare(
        f"{work}, n = {len(x):,}",
        partial(ours, convert(x), convert(y)),
        f"dcor {method}",
        partial(dcor.distance_correlation, x, y, method=method),
        agree=close,
        target=target,
    )


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def rows():
    for n, target in [(100, None), (2048, 200)]:
        yield compare(
            f"Loss and gradient through torch, n = {n:,}",
            training_step(hcol.DisCoLoss(), n),
            "dense torch",
            training_step(dense_correlation, n),
            agree=steps_agree,
            target=target,
        )

    # Of dcor's two fast methods, mergesort is as quick as avl on 100 rows, and quicker on more.
    ours = hcol.distance_correlation
    for n, target in [(100, 2), (10**4, 2), (10**6, 5)]:
        yield beside_dcor("Distance correlation", ours, "mergesort", *score_and_mass(n), target)
    work = "Distance correlation of awkward arrays"
    yield beside_dcor(work, ours, "mergesort", *score_and_mass(10**4), 2, ak.Array)
    call = partial(ours, *score_and_mass(10**7))
    seconds, peak = seconds_per_call(call, time.process_time), peak_bytes(call)
    yield Figure("Distance correlation, n = 10,000,000", f"{seconds:.2f} s, {peak / 1e6:.0f} MB")

    pairwise = partial(ours, method="pairwise")
    yield beside_dcor("Pairwise", pairwise, "naive", *score_and_mass(8192), 30)
    x, y = score_and_mass(3 * 4096)
    yield beside_dcor("Pairwise, 1 by 3 dimensions", ours, "naive", x[::3], y.reshape(-1, 3), 2)
    for n in (5000, 50_000):
        peak = peak_bytes(partial(pairwise, *score_and_mass(n)))
        yield Figure(f"Pairwise memory, n = {n:,}", f"{peak / 1e6:.2f} MB, {peak / n:.0f} B a row")

    x, y = score_and_mass(300)
    yield compare(
        "Independence test, n = 300, 999 permutations",
        lambda: hcol.independence_test(x, y).p_value,
        "dcor",
        lambda: dcor.independence.distance_covariance_test(x, y, num_resamples=999).pvalue,
        agree=partial(np.testing.assert_allclose, atol=0.1),
        target=2,
    )
