"""Where to cut a file into chunks."""

from collections.abc import Collection
from contextlib import suppress
from functools import reduce
from itertools import islice

import numpy as np

from hcol.columns.sources import Source

#: A chunk's size by default: this many events, or fewer if their branches exceed `CHUNK_BYTES`.
CHUNK_EVENTS = 100_000
CHUNK_BYTES = 128 << 20


def is_one_chunk(source: Source, file_bytes: int | None, chunk_size: int | None) -> bool:
    """Whether a file is so small that its branches need not be looked at to cut it."""
    is_small = file_bytes is not None and 4 * file_bytes <= CHUNK_BYTES
    return is_small and 0 < source.num_entries <= (chunk_size or CHUNK_EVENTS)


def chunk_edges(source: Source, columns: Collection[str], chunk_size: int | None) -> np.ndarray:
    """The first entry of each chunk, and then the number of entries.

    No chunk exceeds `chunk_size`. Where it costs under half of that, a chunk ends with a basket of
    every column, so that none is decompressed on two workers.
    """
    if chunk_size is None:
        fitting = CHUNK_BYTES / max(source.bytes_per_event(columns), 1)
        chunk_size = int(np.clip(fitting, 1, CHUNK_EVENTS))
    common = reduce(np.intersect1d, map(source.edges, columns)) if columns else _any_edges(source)
    edges = [0]
    while edges[-1] < source.num_entries:
        stop = min(edges[-1] + chunk_size, source.num_entries)
        aligned = int(common[common.searchsorted(stop, "right") - 1])
        is_near = stop < source.num_entries and 2 * (aligned - edges[-1]) > chunk_size
        edges.append(aligned if is_near else stop)
    return np.array(edges, np.int64)


def _any_edges(source: Source) -> np.ndarray:
    """The first branch's, as a hint. Nobody may need that branch, so it may be unreadable."""
    for name in islice(source.names, 1):
        with suppress(ValueError):
            return source.edges(name)
    return np.zeros(1, np.int64)
