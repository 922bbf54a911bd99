"""Reaching the client's files from a worker that does not see them.

Paths keep the client's names everywhere. While such a worker runs a task, hcol's readers and
writers ask the client for what lies in the run's folder, and for any file that the worker lacks.
`hcol.engine.cluster.lending` carries the requests.
"""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from hcol.errors import HcolError

T = TypeVar("T")
#: The most that one request carries, which bounds the memory of the client and the scheduler.
BLOCK_BYTES = 8 << 20


class Borrower:
    """A worker's view of one run's files.

    Args:
        call: `call(function, *arguments)` runs a function on the client.
        token: A file that the client has put into the folder that the run writes to, if any.
        scratch: A folder of the worker's own, which is removed after the run.
    """

    def __init__(self, call: Callable[..., Any], token: Any, scratch: Path) -> None:
        self.call, self.folder, self.scratch = call, token and token.parent, scratch
        self._copied: dict[Path, Any] = {}
        self._sees_folder = self._is_shared = False
        # A worker may lack the mount, the credentials, or the library for a kind of storage.
        with suppress(Exception):
            self._sees_folder = token.exists()
            if self._sees_folder:
                (trial := token.with_name(f".{uuid.uuid4().hex}{token.suffix}")).write_bytes(b"")
                trial.unlink()
                self._is_shared = True

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Fail a task that takes a folder on this worker's own disk for the client's."""
        if self._sees_folder or not isinstance(self.folder, Path):
            yield
            return
        advice = (
            f"this worker does not see the client's folder {self.folder}: read there through "
            "hcol.files.at_hand, and write through hcol.files.atomic_path"
        )
        before = _times_in(self.folder)
        try:
            yield
        except FileNotFoundError as error:
            error.add_note(advice)
            raise
        if written := _times_in(self.folder) - before:
            raise HcolError(f"{min(written)[0]} would be lost, since {advice}")

    def is_in_folder(self, path: Any) -> bool:
        return self.folder is not None and f"{path}/".startswith(f"{self.folder}/")

    def lacks(self, path: Any) -> bool:
        if self.is_in_folder(path):
            return not self._is_shared
        is_own = "://" in str(path) or str(path).startswith(str(self.scratch))
        return not (is_own or os.path.lexists(path))

    def copy_of(self, path: Any) -> Path:
        """A folder's files stay side by side, as a model and its weights must."""
        parent = hashlib.sha256(os.fsencode(str(path.parent))).hexdigest()[:16]
        copy, stamp = self.scratch / parent / path.name, self.call(_stamp, path)
        if stamp is None:
            copy.unlink(missing_ok=True)
        elif self._copied.get(copy) != stamp:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with (partial := self.scratch / uuid.uuid4().hex).open("wb") as stream:
                for start in range(0, stamp[0], BLOCK_BYTES):
                    stream.write(*self.read(path, [(start, start + BLOCK_BYTES)]))
            partial.replace(copy)
        self._copied[copy] = stamp
        return copy

    def read(self, path: Any, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """Each range of a file's bytes, in as few requests as their size allows."""
        found: list[list[bytes]] = [[] for _ in ranges]
        batches: list[list[tuple[int, int, int]]] = []
        room = 0
        for index, (first, end) in enumerate(ranges):
            for start in range(first, end, BLOCK_BYTES):
                stop = min(start + BLOCK_BYTES, end)
                if stop - start > room:
                    batches.append([])
                    room = BLOCK_BYTES
                batches[-1].append((index, start, stop))
                room -= stop - start
        for batch in batches:
            pieces = self.call(_read_ranges, path, [each[1:] for each in batch])
            for (index, *_), piece in zip(batch, pieces, strict=True):
                found[index].append(piece)
        return list(map(b"".join, found))


#: Set while a worker runs one of hcol's tasks.
BORROWER: ContextVar[Borrower | None] = ContextVar("borrower", default=None)


def borrower_of(path: Any) -> Borrower | None:
    """None if this process is to use the path itself."""
    borrower = BORROWER.get()
    return borrower if borrower and borrower.lacks(path) else None


def beside(path: Any, function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, in the process that sees `path`."""
    borrower = borrower_of(path)
    return borrower.call(function, *arguments) if borrower else function(*arguments)


def _read_ranges(path: Any, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    from hcol.files import place_of

    with place_of(path).open("rb") as stream:
        return [(stream.seek(start), stream.read(stop - start))[1] for start, stop in ranges]


def _times_in(folder: Path) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def _stamp(path: Any) -> tuple[int, float] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime
