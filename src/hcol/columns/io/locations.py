"""Paths and URLs of input files, and what to make of a failure to read one."""

import errno
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from hcol.borrowing import borrower_of
from hcol.columns.io.remote import Range, RemoteFile
from hcol.errors import HcolError, InputError, UnavailableError
from hcol.files import without_secrets
from hcol.stores import XROOTD_NOT_FOUND

T = TypeVar("T")

#: Seconds to wait before each further try of a read that may yet succeed.
RETRY_DELAYS = (0.25, 1.0, 4.0)
# What a network file system gives when its server is away for a moment.
_PASSING_ERRNOS = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN, errno.ECONNRESET}
_EXHAUSTED_ERRNOS = {errno.EMFILE, errno.ENFILE, errno.ENOMEM}
# A file system that is not asynchronous, such as a tar archive's, may have one position for all.
_ONE_AT_A_TIME = threading.Lock()


class ReadError(InputError):
    """An input file that is absent, truncated or corrupt: the one kind that can be skipped."""

    def __init__(self, path: str, reason: str, transient: bool = False) -> None:
        super().__init__(path, reason, transient)
        self.path, self.reason, self.transient = path, reason, transient

    def __str__(self) -> str:
        return f"{without_secrets(self.path)} cannot be read: {without_secrets(self.reason)}"


class BranchError(InputError):
    """A branch of a sound file that cannot be made into an array. It is never a reason to skip."""

    def __init__(self, path: str, name: str, reason: str) -> None:
        super().__init__(path, name, reason)

    def __str__(self) -> str:
        path, name, reason = self.args
        return f"{without_secrets(path)} is sound, but its branch {name} cannot be used: {reason}"


def is_url(path: str) -> bool:
    return "://" in path


def is_remote(path: str) -> bool:
    return is_url(path) or borrower_of(path) is not None


def open_bytes(path: str) -> Any:
    """A `RemoteFile` for a URL, or for a file that only the client has."""
    if borrower := borrower_of(path):
        return RemoteFile(stamp_of(path), borrower.reader(path))
    if not is_url(path):
        return Path(path).open("rb")
    filesystem, inner = fsspec.url_to_fs(path)
    if (stamp := stamp_of(path))[0] is None:
        raise ValueError("its server does not give its size, so it cannot be read in parts")

    def fetch(ranges: Sequence[Range]) -> list[bytes]:
        with nullcontext() if filesystem.async_impl else _ONE_AT_A_TIME:
            pieces = filesystem.cat_ranges(
                [inner] * len(ranges), *map(list, zip(*ranges, strict=True))
            )
        if error := next((piece for piece in pieces if isinstance(piece, Exception)), None):
            raise error
        return pieces

    return RemoteFile(stamp, fetch)


def stamp_of(path: str) -> tuple[int | None, str]:
    """A file's size, and whatever its store has that changes when it is replaced."""
    if borrower := borrower_of(path):
        return borrower.call(stamp_of, path)
    if not is_url(path):
        status = Path(path).stat()
        return status.st_size, str(status.st_mtime_ns)
    filesystem, inner = fsspec.url_to_fs(path)
    filesystem.invalidate_cache(inner)
    info = filesystem.info(inner)
    marks = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    return info["size"], next((str(info[mark]) for mark in marks if info.get(mark)), "")


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split("\n\n")[0].split())[:200] or type(error).__name__


def cause_to_show(path: str, error: Exception) -> Exception | None:
    """None where a traceback would print a token, as a library's error may repeat the URL."""
    return error if without_secrets(path) == path else None


def read_error(path: str, error: Exception, what: str = "") -> HcolError:
    """Describe a library's failure, and judge whether the file is at fault and may yet be read."""
    exhausted = not is_url(path) and getattr(error, "errno", None) in _EXHAUSTED_ERRNOS
    # A warning arrives here when the program has asked for warnings to be errors.
    if exhausted or isinstance(error, ImportError | RecursionError | Warning):
        return UnavailableError(
            f"this process cannot read {path}, through no fault of the file: "
            f"{type(error).__name__}: {one_line(error)}"
        )
    # fsspec reports any HTTP failure as a missing file, with the real one as its cause.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    absent = isinstance(error, FileNotFoundError) and getattr(cause, "status", cause) in (None, 404)
    if absent or (is_url(path) and XROOTD_NOT_FOUND in str(error)):
        return ReadError(path, "there is no such file")
    if is_url(path):
        transient = not isinstance(error, ValueError | PermissionError)
    else:
        transient = getattr(error, "errno", None) in _PASSING_ERRNOS
    reason = one_line(cause or error)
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
