"""Keeping the last file open, since the next chunk is usually in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hcol.columns.io.sources import Source, open_source

_KEPT = 2


class OpenFiles:
    """The files that one thread has open. A copy sent to a worker starts with none."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}

    @contextmanager
    def source(self, path: str, tree: str | None) -> Iterator[Source]:
        source = self._sources.pop(path, None)
        if source is not None and source.tree != tree:
            source.close()
            source = None
        source = source or open_source(path, tree)
        try:
            yield source
        finally:
            # Another try starts from a new connection.
            if source.failure:
                source.close()
            else:
                self._sources[path] = source
            self._keep(_KEPT)

    def close(self) -> None:
        self._keep(0)

    def _keep(self, count: int) -> None:
        while len(self._sources) > count:
            self._sources.pop(next(iter(self._sources))).close()

    def __del__(self) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenFiles, ()
