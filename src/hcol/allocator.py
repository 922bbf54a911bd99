"""Tuning the memory of a process that is hcol's own: its command, or a worker that it started."""

import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
#: glibc's own limit.
_LARGEST_REUSED_BLOCK = 32 << 20
_is_set = False


def tune_process() -> None:
    """Python's default spends a third of a short run on collecting among its imports."""
    gc.set_threshold(10_000)
    keep_freed_memory()


def keep_freed_memory(most_bytes: int = 256 << 20) -> None:
    """Keep so much freed memory in this process, from now on. Only the first call counts.

    Dask's workers hand each freed array back to the system, and the next one faults it in again:
    that adds over half to the time of a selection.
    """
    global _is_set
    if not _is_set and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_TRIM_THRESHOLD, most_bytes)
        set_option(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)
    _is_set = True
