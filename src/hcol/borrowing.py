"""Reaching the client's files from a worker that does not see them.

Paths keep the client's names everywhere. While such a worker runs a task, hcol's readers and
writers ask the client for what lies in the run's folder, and for any file that the worker lacks
or has in another version. `hcol.engine.cluster.lending` carries the requests.
"""

import hashlib
import os
import stat
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from hcol.errors import HcolError, InputError

T = TypeVar("T")
#: The most that one request carries, which bounds the memory of the client and the scheduler.
BLOCK_BYTES = 8 << 20
#: How much a worker keeps of its copies from the run's folder, beyond those that tasks are using.
KEPT_BYTES = 1 << 30
#: A file's size and time; None if there is no such file.
Stamp = tuple[int, Any] | None


class Borrower:
    """A worker's view of one run's files.

    Args:
        call: `call(function, *arguments)` runs a function on the client.
        token: A file that the client has put into the folder that the run writes to, if any.
        scratch: A folder of the worker's own, which is removed after the run.
    """

    def __init__(self, call: Callable[..., Any], token: Any, scratch: Path) -> None:
        self.call, self.folder, self.scratch = call, token and token.parent, scratch
        #: The client's stamps of files outside the folder, as far as they are known.
        self.stamps: dict[str, Stamp] = {}
        self._is_other: dict[str, bool] = {}
        self._copied: dict[Path, Stamp] = {}
        # The sizes of the copies from the folder, oldest first, and those that each thread uses.
        self._sizes: dict[Path, int] = {}
        self._in_use: dict[int, set[Path]] = {}
        self._lock = threading.Lock()
        self._sees_folder = self._is_shared = False
        # A worker may lack the mount, the credentials, or the library for a kind of storage.
        with suppress(Exception):
            self._sees_folder = token.exists()
            if self._sees_folder:
                (trial := token.with_name(f".{uuid.uuid4().hex}{token.suffix}")).write_bytes(b"")
                trial.unlink()
                self._is_shared = True

    def start_task(self) -> None:
        """Remove the oldest copies, or a whole skim would pile up on this worker's disk."""
        with self._lock:
            self._in_use[threading.get_ident()] = set()
            used, excess = set().union(*self._in_use.values()), sum(self._sizes.values())
            for copy in [copy for copy in self._sizes if copy not in used]:
                if excess > KEPT_BYTES:
                    excess -= self._sizes.pop(copy)
                    self._copied.pop(copy, None)
                    copy.unlink(missing_ok=True)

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
        if "://" in (name := str(path)) or name.startswith(str(self.scratch)):
            return False
        if not os.path.exists(name):  # noqa: PTH110
            return True
        if name not in self._is_other:
            # One name, such as /tmp/model.onnx, may stand for another file on each machine.
            theirs = self.stamps[name] if name in self.stamps else self.call(local_stamp, name)
            self._is_other[name] = theirs not in (None, local_stamp(name))
        return self._is_other[name]

    def copy_of(self, path: Any) -> Path:
        """A folder's files stay side by side, as a model and its weights must."""
        parent = hashlib.sha256(os.fsencode(str(path.parent))).hexdigest()[:16]
        copy, stamp = self.scratch / parent / path.name, self.call(_stamp, path)
        if stamp and self.is_in_folder(path):
            with self._lock:
                self._in_use.setdefault(threading.get_ident(), set()).add(copy)
                self._sizes.pop(copy, None)
                self._sizes[copy] = stamp[0]
        if stamp is None:
            copy.unlink(missing_ok=True)
        elif self._copied.get(copy) != stamp:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with (partial := self.scratch / uuid.uuid4().hex).open("wb") as stream:
                for start in range(0, stamp[0], BLOCK_BYTES):
                    stream.write(*self.read(path, [(start, start + BLOCK_BYTES)], stamp))
            partial.replace(copy)
        self._copied[copy] = stamp
        return copy

    def reader(self, path: Any) -> Callable[[Sequence[tuple[int, int]]], list[bytes]]:
        """`read`, of the file as it is now."""
        stamp = self.call(_stamp, path)
        return lambda ranges: self.read(path, ranges, stamp)

    def read(self, path: Any, ranges: Sequence[tuple[int, int]], stamp: Stamp) -> list[bytes]:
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
            pieces = self.call(_read_ranges, path, [each[1:] for each in batch], stamp)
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


def local_stamp(path: str) -> Stamp:
    """None for a URL or a folder too."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := Path(path).stat()).st_mode):
            return status.st_size, status.st_mtime_ns
    return None


def _read_ranges(path: Any, ranges: Sequence[tuple[int, int]], stamp: Stamp) -> list[bytes]:
    from hcol.files import place_of

    with place_of(path).open("rb") as stream:
        pieces = [(stream.seek(start), stream.read(stop - start))[1] for start, stop in ranges]
    if _stamp(path) != stamp:
        raise InputError(f"{path} was replaced during the run: run again")
    return pieces


def _times_in(folder: Path) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def _stamp(path: Any) -> Stamp:
    try:
        status = (Path(path) if isinstance(path, str) else path).stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime
