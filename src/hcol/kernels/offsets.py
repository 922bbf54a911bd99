"""Where each of many lists begins, when they are laid end to end."""

import numpy as np

from hcol.kernels.device import Buffer, array_module


def offsets_of(counts: Buffer) -> Buffer:
    """Find where each list begins, when lists are laid end to end.

    Args:
        counts: The length of each list, on either device.

    Returns:
        The int64 offsets, on the same device. List `i` is at `offsets[i]:offsets[i + 1]`.

    >>> offsets_of(np.array([2, 0, 3]))
    array([0, 2, 2, 5])
    """
    xp = array_module(counts)
    offsets = xp.zeros(len(counts) + 1, np.int64)
    offsets[1:] = xp.cumsum(counts, dtype=np.int64)
    return offsets
