"""Paths and URLs of input files, and what to make of a failure to read one."""

import errno
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

import fsspec

from hcol.errors import InputError

T = TypeVar("T")

#: Seconds to wait before each further try of a read that may yet succeed.
RETRY_DELAYS = (0.25, 1.0, 4.0)
# What a network file system gives when its server is away for a moment.
_PASSING_ERRNOS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.ECONNRESET}
# xrootd raises a plain OSError, with its own code in the text.
_XROOTD_NOT_FOUND = "[3011]"


class ReadError(InputError):
    """An input file that is absent, truncated or corrupt: the one kind that can be skipped."""

    def __init__(self, path: str, reason: str, transient: bool = False) -> None:
        super().__init__(path, reason, transient)
        self.path, self.reason, self.transient = path, reason, transient

    def __str__(self) -> str:
        return f"{self.path} cannot be read: {self.reason}"


def is_url(path: str) -> bool:
    return "://" in path


def open_bytes(path: str) -> IO[bytes]:
    if not is_url(path):
        return Path(path).open("rb")
    filesystem, inner = fsspec.url_to_fs(path)
    return filesystem.open(inner, "rb", cache_type="none")


def stamp_of(path: str) -> tuple[int | None, str]:
    """A file's size, and whatever its store has that changes when it is replaced."""
    if not is_url(path):
        status = Path(path).stat()
        return status.st_size, str(status.st_mtime_ns)
    filesystem, inner = fsspec.url_to_fs(path)
    filesystem.invalidate_cache(inner)
    info = filesystem.info(inner)
    marks = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    return info["size"], next((str(info[mark]) for mark in marks if info.get(mark)), "")


def read_error(path: str, error: Exception, what: str = "") -> ReadError:
    """Describe a library's failure on one line, and judge whether another try could help."""
    # fsspec reports any HTTP failure as a missing file, with the real one as its cause.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    absent = isinstance(error, FileNotFoundError) and getattr(cause, "status", cause) in (None, 404)
    if absent or (is_url(path) and _XROOTD_NOT_FOUND in str(error)):
        return ReadError(path, "there is no such file")
    if is_url(path):
        transient = not isinstance(error, ValueError | PermissionError | ImportError)
    else:
        transient = getattr(error, "errno", None) in _PASSING_ERRNOS
    shown = cause or error
    reason = " ".join(str(shown).split("\n\n")[0].split())[:200] or type(shown).__name__
    return ReadError(path, f"{what}: {reason}" if what else reason, transient)


def with_retries(path: str, attempt: Callable[[], T]) -> T:
    """Call `attempt` again, after ever longer waits, while reading `path` fails in passing."""
    for delay in RETRY_DELAYS:
        try:
            return attempt()
        except ReadError as error:
            if not error.transient or error.path != path:
                raise
        time.sleep(delay)
    return attempt()
