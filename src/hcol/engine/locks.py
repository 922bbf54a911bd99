"""Keeping two runs out of one folder."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from hcol.errors import HcolError
from hcol.files import read_json, write_json
from hcol.stores import StorePath

LOCK_NAME = ".hcol.lock"
#: On remote storage, a lock that has not been renewed for so long is a dead run's.
LEASE_SECONDS = 60.0


@contextmanager
def lock_folder(folder: Any) -> Iterator[Callable[[], None]]:
    """Make the folder and hold it, or refuse at once if it is held.

    It gives a function that raises if the lock has been lost, as only a remote one can be.
    """
    lock: Any
    if isinstance(folder, StorePath):
        lock = _Lease(folder / LOCK_NAME)
    else:
        lock = filelock.FileLock((folder := Path(folder)) / LOCK_NAME, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        or_died = ", or one died there less than a minute ago" * isinstance(lock, _Lease)
        raise HcolError(
            f"another run is writing to {folder}{or_died}: wait for it to end, or choose another "
            "folder"
        ) from None
    except OSError as error:
        raise HcolError(f"cannot write to the folder {folder}: {error.strerror}") from error
    try:
        yield getattr(lock, "confirm", lambda: None)
    finally:
        lock.release()


class _Lease:
    """A file that names its holder and is renewed, for storage that has no `flock`.

    Two runs that start at once may both take it. The one that wrote first finds out at `confirm`.
    """

    def __init__(self, file: Any) -> None:
        self._file, self._holder, self._ended = file, uuid.uuid4().hex, threading.Event()
        self._renewing = threading.Thread(target=self._renew, name="hcol-lease", daemon=True)
        # Some servers have no file for a moment while it is replaced.
        self._using = threading.Lock()

    def acquire(self) -> None:
        if time.time() - self._stored().get("renewed", 0) < LEASE_SECONDS:
            raise filelock.Timeout(str(self._file))
        self._write()
        self._renewing.start()

    def confirm(self) -> None:
        if self._stored().get("holder", self._holder) != self._holder:
            raise HcolError(
                f"another run has taken over {self._file.parent}: wait for it to end, or choose "
                "another folder"
            )

    def release(self) -> None:
        self._ended.set()
        self._renewing.join()
        with suppress(Exception):
            self.confirm()
            self._file.unlink()

    def _stored(self) -> dict[str, Any]:
        with self._using:
            return read_json(self._file) if self._file.exists() else {}

    def _write(self) -> None:
        with self._using:
            write_json(self._file, {"holder": self._holder, "renewed": time.time()})

    def _renew(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / 4):
            # The storage may be away for a moment. If the lock is lost, the run will find out.
            with suppress(Exception):
                self.confirm()
                self._write()
