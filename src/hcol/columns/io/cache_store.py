"""The column cache's folder: entries that are checked when read, and kept within a size.

`cached_sources` decides what the entries hold. Any number of processes may share a folder. An entry
is only ever an offer: one that is absent or damaged, or cannot be written, costs time alone.
"""

import errno
import fcntl
import json
import logging
import math
import os
import re
import shutil
import struct
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from hcol.errors import HcolError, InputError

DEFAULT_GB = 20.0
#: All that the cache writes is in this folder, inside the user's. The number is the format's.
SUBFOLDER = "hcol-columns-1"
_GROUP = re.compile(r"[0-9a-f]{32}")
_ENTRY = re.compile(r"[0-9a-f]{32}[-0-9a-z]*\.hcol-(cache|partial)")
_SUFFIX = ".hcol-cache"
# The checksum of the entry's name and of all that follows, and then the length of its JSON.
_HEAD = struct.Struct("<QQ")
_ALIGNMENT, _BLOCK = 64, 4096
# Room is made for more than one entry, since that takes a look at every file.
_SHARE_KEPT = 0.9
_SPARE_BYTES = 1 << 30
_LOCK_SECONDS = 10.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnCache:
    """A folder that keeps decompressed columns, for the `cache` of `hcol.run` and `hcol.skim`.

    Attributes:
        folder: On each worker's own disk. A leading `~` or `$VARIABLE` is expanded by the worker.
        max_gb: The most that it may hold, in units of 10⁹ bytes.

    >>> ColumnCache("/scratch/columns", max_gb=200).max_gb
    200
    """

    folder: str | os.PathLike[str]
    max_gb: float = DEFAULT_GB

    def __post_init__(self) -> None:
        folder = os.fspath(self.folder) if isinstance(self.folder, str | os.PathLike) else ""
        if not folder or "://" in folder:
            raise InputError("the cache must be the path of a folder on the workers' own disks")
        is_number = isinstance(self.max_gb, Real) and not isinstance(self.max_gb, bool)
        if not (is_number and 0 < self.max_gb < math.inf):
            raise InputError(f"the cache's size must be above 0 GB, not {self.max_gb!r}")
        if not folder.startswith(("~", "$")):
            object.__setattr__(self, "folder", str(Path(folder).absolute()))


class Store:
    """One run's use of a cache, on one machine. Entries are named, and lie in groups."""

    def __init__(self, cache: ColumnCache) -> None:
        folder = Path(os.path.expandvars(cache.folder)).expanduser()
        if not folder.is_absolute():
            raise HcolError(
                f"the cache's folder {cache.folder} is not a whole path on the machine that reads "
                "the files: set that variable there, or name another folder"
            )
        self._root, self._limit = folder / SUBFOLDER, int(cache.max_gb * 1e9)
        self._started, self._is_writing = time.time_ns(), True
        try:
            # Its columns may come from files that others cannot read.
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._root.stat().st_uid not in (0, os.geteuid()):
                raise OSError(errno.EPERM, "it is another user's")
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise HcolError(f"cannot use {folder} as a cache: {error.strerror}") from error

    def trimmed(self) -> "Store":
        """Within its limit, which may be lower than it was."""
        with self._writing(), self._room_for(0):
            return self
        return self

    def groups(self) -> list[str]:
        return [name for name in _listed(self._root) if _GROUP.fullmatch(name)]

    def names(self, group: str) -> list[str]:
        found = (name for name in _listed(self._root / group) if _ENTRY.fullmatch(name))
        return [name.removesuffix(_SUFFIX) for name in found if name.endswith(_SUFFIX)]

    def load(self, group: str, name: str) -> tuple[Any, list[np.ndarray]] | None:
        """An entry's JSON and its arrays, or None unless it is there and whole."""
        path = f"{self._root}/{group}/{name}{_SUFFIX}"
        try:
            with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
                if os.fstat(stream.fileno()).st_size > self._limit:
                    return None
                data: Any = np.fromfile(stream, np.uint8)
        except OSError:
            return None
        if len(data) <= _HEAD.size:
            return None
        checksum, length = _HEAD.unpack_from(data)
        if checksum != _checksum(group, name, [data[8:]]):
            self.remove(group, name)
            return None
        with suppress(OSError):
            _mark_used(path)
        at = _HEAD.size + length
        content, shapes = json.loads(bytes(data[_HEAD.size : at]))
        arrays = []
        for dtype, shape in shapes:
            if np.dtype(dtype).hasobject:
                return None
            at += -at % _ALIGNMENT
            arrays.append(np.ndarray(shape, dtype, data, at))
            at += arrays[-1].nbytes
        return content, arrays

    def save(self, group: str, name: str, content: Any, arrays: Sequence[np.ndarray] = ()) -> None:
        """Keep JSON and arrays of numbers, if there is room."""
        if not self._is_writing:
            return
        shapes = [(array.dtype.str, array.shape) for array in arrays]
        text = json.dumps([content, shapes], check_circular=False, separators=(",", ":")).encode()
        pieces: list[Any] = [len(text).to_bytes(8, "little"), text]
        size = _HEAD.size + len(text)
        for array in arrays:
            pieces += [bytes(-size % _ALIGNMENT), np.ravel(array).view(np.uint8)]
            size += -size % _ALIGNMENT + array.nbytes
        if _on_disk(size) + 3 * _BLOCK > self._limit:
            return
        partial = self._root / group / f"{uuid.uuid4().hex}.hcol-partial"
        with self._writing():
            try:
                with self._room_for(_on_disk(size) + _BLOCK * (not partial.parent.exists())):
                    partial.parent.mkdir(exist_ok=True)
                    # At its full size, so that it counts from now on, even if this process dies.
                    partial.touch(exist_ok=False)
                    os.truncate(partial, size)
                # Another run may evict it meanwhile.
                with suppress(FileNotFoundError):
                    with partial.open("r+b") as stream:
                        stream.write(_checksum(group, name, pieces).to_bytes(8, "little"))
                        stream.writelines(pieces)
                    _mark_used(partial)
                    partial.replace(partial.with_name(name + _SUFFIX))
            except BaseException:
                partial.unlink(missing_ok=True)
                raise

    def remove(self, group: str, name: str) -> None:
        with suppress(OSError):
            (self._root / group / f"{name}{_SUFFIX}").unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._is_writing = False
            _log.warning(
                "hcol: the cache in %s takes no more columns in this run: %s",
                self._root.parent,
                error.strerror,
            )

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Hold the lock, with `size` more bytes counted. The count may run high, but never low."""
        ledger = os.open(self._root / "size", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            _lock(ledger)
            found = re.fullmatch(rb"(\d{20}) \1", os.read(ledger, 64))
            disk = shutil.disk_usage(self._root)
            free = max(disk.free - min(_SPARE_BYTES, disk.total // 20), 0)
            used = int(found[1]) if found and size <= free else self._evict(math.inf)
            limit = min(self._limit, used + free)
            if used + size > limit:
                used = self._evict(_SHARE_KEPT * limit - size)
            fits = used + size <= limit
            os.ftruncate(ledger, os.pwrite(ledger, b"%020d %020d" % (2 * (used + size * fits,)), 0))
            if not fits:
                reason = "it has reached its size" if limit == self._limit else "the disk is full"
                raise OSError(errno.ENOSPC, reason)
            yield
        finally:
            os.close(ledger)

    def _evict(self, goal: float) -> int:
        """Remove the entries longest unused until `goal` bytes remain, and count those that do.

        What this run has used stays. Otherwise a run over more than the cache holds would always
        remove each entry just before the next run needs it.
        """
        folders = [self._root / group for group in self.groups()]
        folders = [folder for folder in folders if not folder.is_symlink()]
        entries = []
        for folder in folders:
            for name in filter(_ENTRY.fullmatch, _listed(folder)):
                with suppress(FileNotFoundError):
                    status = (folder / name).lstat()
                    entries.append((status.st_mtime_ns, _on_disk(status.st_size), folder / name))
        used = sum(size for _, size, _ in entries) + _BLOCK * (len(folders) + 2)
        now = time.time_ns()
        for last_used, size, path in sorted(entries):
            if used > goal and not self._started <= last_used <= now:
                path.unlink(missing_ok=True)
                used -= size
        for folder in folders:
            with suppress(OSError):
                folder.rmdir()
                used -= _BLOCK
        return used


def _listed(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK


def _mark_used(path: str | Path) -> None:
    os.utime(path, ns=(time.time_ns(),) * 2)


def _checksum(group: str, name: str, pieces: Sequence[Any]) -> int:
    digest = xxhash.xxh3_64(f"{group}/{name}".encode())
    for piece in pieces:
        digest.update(piece)
    return digest.intdigest()


def _lock(descriptor: int) -> None:
    """The lock ends with its holder, however that ends. A suspended holder is not waited for."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, "another process is holding it") from None
            time.sleep(0.001)
