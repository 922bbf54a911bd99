"""Large scratch matrices whose memory serves one training step after another."""

import weakref

import numpy as np

from hcol.allocator import keep_freed_memory

_CACHE_LINE = 64
#: Room for the next batch to hold more particles than this one.
_HEADROOM = 1.25


class Workspace:
    """Keeps memory by name, since faulting in fresh pages would take a seventh of each step."""

    def __init__(self) -> None:
        self._spare: dict[str, np.ndarray] = {}
        keep_freed_memory()  # for torch's own tensors

    def __reduce__(self) -> tuple[type, tuple]:
        return Workspace, ()

    def empty(self, name: str, rows: int, columns: int) -> np.ndarray:
        """An aligned float32 matrix. Its memory is used again only once nothing refers to it."""
        size = 4 * rows * columns
        memory = self._spare.pop(name, None)
        if memory is None or len(memory) < size + _CACHE_LINE:
            memory = np.empty(int(_HEADROOM * size) + _CACHE_LINE, np.uint8)
        skip = -memory.ctypes.data % _CACHE_LINE
        # Through a memoryview, every view of the result keeps `flat` alive.
        flat = np.frombuffer(memory[skip : skip + size].data, np.float32)
        weakref.finalize(flat, self._spare.__setitem__, name, memory)
        return flat.reshape(rows, columns)

    def zeros(self, name: str, rows: int, columns: int) -> np.ndarray:
        matrix = self.empty(name, rows, columns)
        matrix.fill(0)
        return matrix
