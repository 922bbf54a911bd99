"""Peak memory as Linux counts it, so that native allocations and child processes are included."""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hcol import allocator

MEASURABLE = sys.platform == "linux"
_SAMPLE_SECONDS = 0.02


def keep_freed_memory() -> None:
    """Have glibc reuse what is freed, as in hcol's runs, but with room for the peers' arrays.

    Its own limits move with a process's history, and cost weaver from 0 to 40% in page faults.
    """
    allocator.keep_freed_memory(2**31 - 1)


def resident_bytes() -> int:
    """This process's memory, once the allocators have given back what is free.

    A call would otherwise reuse what an earlier one freed, and seem to need nothing.
    """
    if not MEASURABLE:
        return 0
    gc.collect()
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return status_bytes("VmRSS")


def status_bytes(name: str, process: str = "self") -> int:
    """`VmRSS` is the resident memory, and `VmHWM` its peak. Both are 0 once a process has ended.

    `ru_maxrss` would include the parent's memory.
    """
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process}/status").read_text()
        return 1024 * int(status.split(f"{name}:")[1].split()[0])
    return 0


def reset_peak(process: str = "self") -> int:
    """Start a process's `VmHWM` again from its resident memory, and return that."""
    Path(f"/proc/{process}/clear_refs").write_text("5")
    return status_bytes("VmHWM", process)


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that `call` adds to this process's memory, plus that of the processes it starts."""
    with _new_processes() as their_peak:
        resident_bytes()
        before = reset_peak()
        call()
        own = max(status_bytes("VmHWM") - before, 0)
    return own + their_peak()


@contextmanager
def _new_processes() -> Iterator[Callable[[], int]]:
    older, ended = _descendants("self"), threading.Event()
    # The last reading counts: until a child loads its program, it shows its parent's memory.
    marks: dict[str, int] = {}
    together: set[frozenset[str]] = {frozenset()}

    def watch() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            new = _descendants("self") - older
            alive = {pid: mark for pid in new if (mark := status_bytes("VmHWM", pid))}
            marks.update(alive)
            together.add(frozenset(alive))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield lambda: max(sum(marks[pid] for pid in group) for group in together)
    finally:
        ended.set()
        watcher.join()


def _descendants(process: str) -> set[str]:
    children = []
    # A process or one of its threads may end at any moment.
    with suppress(OSError):
        for thread in Path(f"/proc/{process}/task").iterdir():
            children += (thread / "children").read_text().split()
    return set(children).union(*map(_descendants, children))
