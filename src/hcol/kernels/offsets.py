"""Where each of many lists begins, when they are laid end to end."""

import numpy as np

from hcol.kernels.device import Buffer, array_module


def offsets_of(counts: Buffer) -> Buffer:
    """List `i`, of `counts[i]` items, is at `offsets[i]:offsets[i + 1]`. On either device."""
    xp = array_module(counts)
    offsets = xp.zeros(len(counts) + 1, np.int64)
    offsets[1:] = xp.cumsum(counts, dtype=np.int64)
    return offsets
