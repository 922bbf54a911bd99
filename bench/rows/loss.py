"""The distance-correlation loss and its gradient on the CPU, beside dense torch."""

import hcol
from bench.memory import keep_freed_memory
from bench.peers.dense_distance import dense_correlation
from bench.peers.distance_work import steps_agree, training_step
from bench.timing import compare

#: Page faults can be half of the peer's time, so it is shown with them and without.
DEFAULT_ALLOCATOR = True


def beside(peer_name, n, target=None):
    return compare(
        f"Loss and gradient through torch, n = {n:,}",
        training_step(hcol.DisCoLoss(), n),
        peer_name,
        training_step(dense_correlation, n),
        agree=steps_agree,
        target=target,
    )


def rows():
    yield beside("dense torch", 100)
    yield beside("dense torch", 2048, target=200)
    keep_freed_memory()
    yield beside("dense torch with glibc keeping freed memory", 2048)
