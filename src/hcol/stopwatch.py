"""Splitting a thread's wall-clock time into phases, for `hcol.run(...).seconds`."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["phase"]


class _Watch(threading.local):
    seconds: dict[str, float] | None = None
    phase, since = "", 0.0

    def switch(self, phase: str, seconds: dict[str, float] | None) -> None:
        now = time.perf_counter()
        if self.seconds is not None:
            self.seconds[self.phase] = self.seconds.get(self.phase, 0.0) + now - self.since
        self.phase, self.seconds, self.since = phase, seconds, now


_watch = _Watch()


@contextmanager
def phase(name: str, seconds: dict[str, float] | None = None) -> Iterator[None]:
    """Add the time of a block or decorated function, less that of phases inside it, to `name`.

    Args:
        name: The phase, such as "score".
        seconds: Where its wall-clock seconds are added. By default they go to those of the phase
            around it, or else nowhere.

    Yields:
        Nothing.

    >>> with phase("compute", seconds := {}), phase("score"):
    ...     pass
    >>> sorted(seconds)
    ['compute', 'score']
    """
    outer = _watch.phase, _watch.seconds
    _watch.switch(name, _watch.seconds if seconds is None else seconds)
    try:
        yield
    finally:
        _watch.switch(*outer)
