"""Keeping two runs out of one folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from hcol.errors import HcolError

LOCK_NAME = ".hcol.lock"


@contextmanager
def lock_folder(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make the folder and hold it, or refuse at once if it is held.

    The operating system keeps the lock, so it ends with its holder, however that ends.
    """
    folder = Path(path)
    lock = filelock.FileLock(folder / LOCK_NAME, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise HcolError(
            f"another run is writing to {folder}: wait for it to end, or choose another folder"
        ) from None
    except OSError as error:
        raise HcolError(f"cannot write to the folder {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()
