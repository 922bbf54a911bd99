"""Distance correlation on the CPU, beside dcor."""

from functools import partial

import awkward as ak
import dcor
import numpy as np

import hcol
from bench.memory import peak_bytes
from bench.peers.distance_work import score_and_mass
from bench.results import Figure, megabytes
from bench.timing import Row, alone, compare

close = partial(np.testing.assert_allclose, rtol=1e-6)
LINEAR = "Pairwise memory, n = 50,000 and 150,000"


def beside_dcor(work, ours, method, x, y, target, convert=np.asarray):
    return compare(
        f"{work}, n = {len(x):,}",
        partial(ours, convert(x), convert(y)),
        f"dcor {method}",
        partial(dcor.distance_correlation, x, y, method=method),
        agree=close,
        target=target,
    )


def linear_memory():
    """Smaller samples take too little memory for the system to count."""
    peaks = []
    for n in (100, 50_000, 150_000):
        x, y = score_and_mass(n)
        call = partial(hcol.distance_correlation, x, y, method="pairwise")
        peaks.append(peak_bytes(call))
    _, small, large = peaks
    return Figure(
        LINEAR,
        f"{megabytes(small)} and {megabytes(large)}; target O(n), so 3× and not 9×",
        met=large < 4.5 * small,
        numbers={"peak_bytes": [small, large]},
    )


def rows():
    # Of dcor's two fast methods, mergesort is as quick as avl on 100 rows, and quicker on more.
    ours = hcol.distance_correlation
    for n, target in [(100, 2), (10**4, 2), (10**6, 5)]:
        yield beside_dcor("Distance correlation", ours, "mergesort", *score_and_mass(n), target)
    work = "Distance correlation of awkward arrays"
    yield beside_dcor(work, ours, "mergesort", *score_and_mass(10**4), 2, ak.Array)
    call = partial(ours, *score_and_mass(10**7))
    yield alone("Distance correlation, n = 10,000,000", call, rounds=1)

    pairwise = partial(ours, method="pairwise")
    yield beside_dcor("Pairwise", pairwise, "naive", *score_and_mass(8192), 30)
    x, y = score_and_mass(3 * 4096)
    yield beside_dcor("Pairwise, 1 by 3 dimensions", ours, "naive", x[::3], y.reshape(-1, 3), 2)
    yield Row(LINEAR, linear_memory)

    x, y = score_and_mass(300)
    yield compare(
        "Independence test, n = 300, 999 permutations",
        lambda: hcol.independence_test(x, y).p_value,
        "dcor",
        lambda: dcor.independence.distance_covariance_test(x, y, num_resamples=999).pvalue,
        agree=partial(np.testing.assert_allclose, atol=0.1),
        target=2,
    )
