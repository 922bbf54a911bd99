"""Writing files so that none is ever seen half-written, and reading them.

These functions also serve on a worker that does not see the client's disk, and for the paths that
`place_of` gives for a URL.
"""

import hashlib
import json
import os
import re
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from hcol.borrowing import BLOCK_BYTES, Borrower, borrower_of
from hcol.errors import InputError, without_url_secrets

__all__ = [
    "at_hand",
    "atomic_path",
    "discard",
    "read_json",
    "sha256_of",
    "write_json",
    "write_text",
]

PARTIAL_SUFFIX = ".hcol-partial"
#: The largest JSON file that a user may give.
MAX_JSON_BYTES = 256 << 20
_WHOLE_URL = re.compile(r"\A(\w[\w+.-]*://)(?:[^/?]*@)?([^?]*)(?:\?.*)?", re.S)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to, which becomes `path` only if the block succeeds.

    Args:
        path: The file that is to appear whole, or not at all. Its folder is made if need be.

    Yields:
        The temporary name, on the disk of this process.

    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with atomic_path(Path(folder, "a.txt")) as temporary:
    ...         _ = temporary.write_text("whole")
    ...     Path(folder, "a.txt").read_text()
    'whole'
    """
    try:
        with _temporary_for(path) as temporary:
            yield temporary
            if borrower := _writer_of(path):
                _send(borrower.call, temporary, path)
            else:
                _put(temporary, path)
    except OSError as error:
        # A failed write names no file, and the temporary name would mean nothing.
        if error.errno and str(error.filename or PARTIAL_SUFFIX).endswith(PARTIAL_SUFFIX):
            error.filename = str(path)
        raise


def _writer_of(path: Path) -> Borrower | None:
    """The client takes files only into the run's own folder."""
    borrower = borrower_of(path)
    return borrower if borrower and borrower.is_in_folder(path) else None


def _temporary_name(path: Path) -> Path:
    """On this process's disk, and beside `path` if that is there too."""
    if borrower := _writer_of(path):
        folder = borrower.scratch
    elif isinstance(path, Path):
        (folder := path.parent).mkdir(parents=True, exist_ok=True)
    else:
        folder = Path(tempfile.gettempdir())
    return folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"


@contextmanager
def _temporary_for(path: Path) -> Iterator[Path]:
    temporary = _temporary_name(path)
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def _send(call: Callable[..., Any], source: Path, path: Path) -> None:
    """A block at a time. One that is small enough takes a single request."""
    size, received = source.stat().st_size, None
    with source.open("rb") as stream:
        for start in range(0, max(size, 1), BLOCK_BYTES):
            received = call(
                _receive, path, received, stream.read(BLOCK_BYTES), start + BLOCK_BYTES >= size
            )


def _receive(path: Path, temporary: Path | None, block: bytes, is_last: bool) -> Path:
    is_first, temporary = temporary is None, temporary or _temporary_name(path)
    try:
        with temporary.open("xb" if is_first else "r+b") as stream:
            stream.seek(0, os.SEEK_END)
            stream.write(block)
        if is_last:
            _put(temporary, path)
    except OSError:
        is_last = True
        raise
    finally:
        if is_last:
            temporary.unlink(missing_ok=True)
    return temporary


def _put(temporary: Path, path: Any) -> None:
    if isinstance(path, Path):
        temporary.replace(path)
    else:
        path.upload(temporary)


def place_of(name: str | os.PathLike[str]) -> Path:
    """An output folder: an absolute `Path`, or for a URL an object with the same methods."""
    if "://" not in (text := str(name).removeprefix("file://")):
        return Path(text).absolute()
    if without_secrets(text) != text:
        raise InputError(
            f"the folder {without_secrets(text)} is given with a user or a query, which would be "
            "stored with its files' names: give credentials by the environment or fsspec's settings"
        )
    from hcol.stores import StorePath

    return cast(Path, StorePath(text.rstrip("/")))


def at_hand(path: str | os.PathLike[str]) -> Path:
    """Where this process can read a file of the client's, whether or not it shares the disk.

    On a worker that lacks the file, or has another under its name, that is a copy. It is kept
    until the run ends, or at least until the task does if it is from the run's own folder. A task
    or a processor that opens a file by itself needs this only on such a cluster.

    Args:
        path: The file, as the client names it.

    Returns:
        `path` itself, or the copy. Nothing is there if the client has no such file.

    >>> at_hand("weights.json")
    PosixPath('weights.json')
    """
    place: Any = Path(path) if isinstance(path, str) else path
    borrower = borrower_of(place)
    return borrower.copy_of(place) if borrower else place


def together_at_hand(paths: list[Path]) -> list[Path]:
    """As `at_hand`, for files that name each other: if one has to be copied, all are."""
    borrower = next(filter(None, map(borrower_of, paths)), None)
    return [borrower.copy_of(path) for path in paths] if borrower else paths


@contextmanager
def writing_here(paths: list[Path]) -> Iterator[list[Path]]:
    """`paths`, or on a worker that does not see them, stand-ins that are then sent in order."""
    if not (paths and (borrower := _writer_of(paths[0]))):
        yield paths
        return
    with tempfile.TemporaryDirectory(dir=borrower.scratch) as folder:
        stand_ins = [Path(folder, path.relative_to(borrower.folder)) for path in paths]
        for stand_in in stand_ins:
            stand_in.parent.mkdir(parents=True, exist_ok=True)
        yield stand_ins
        for stand_in, path in zip(stand_ins, paths, strict=True):
            if stand_in.exists():
                _send(borrower.call, stand_in, path)


def discard(path: Path) -> None:
    """Remove a file if it is there, even from a worker that does not share the client's disk.

    Args:
        path: The file, as the client names it.
    """
    remove = partial(path.unlink, missing_ok=True)
    borrower.call(remove) if (borrower := _writer_of(path)) else remove()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, whole or not at all.

    Args:
        path: The file.
        text: URLs in it lose their user and their query, since those may hold tokens.
    """
    with atomic_path(path) as temporary:
        # A path that is not UTF-8 becomes escapes, which JSON reads back as that path.
        temporary.write_text(without_url_secrets(text), encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any, *, indent: int | None = 2) -> None:
    """Write JSON, as `write_text` writes text.

    Args:
        path: The file.
        content: Dicts, lists, text and finite numbers.
        indent: The spaces for each level; None writes one line.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_json(Path(folder, "a.json"), {"file": "https://host/a.root?token=secret"})
    ...     read_json(Path(folder, "a.json"))
    {'file': 'https://host/a.root'}
    """
    dumps = partial(json.dumps, indent=indent, ensure_ascii=False, allow_nan=False)
    text = dumps(content)
    write_text(path, (dumps(without_secrets(content)) if "://" in text else text) + "\n")


def without_secrets(content: Any) -> Any:
    """Each URL loses its user and its query; a text that is one, even if those hold spaces."""
    if isinstance(content, dict):
        return {without_secrets(key): without_secrets(item) for key, item in content.items()}
    if isinstance(content, list | tuple):
        return list(map(without_secrets, content))
    if isinstance(content, str):
        return without_url_secrets(_WHOLE_URL.sub(r"\1\2", content))
    return content


def read_json(path: Path) -> Any:
    """Read JSON that a program wrote.

    Args:
        path: The file.

    Returns:
        Its content.
    """
    return json.loads(at_hand(path).read_bytes())


def parse_users_json(stream: IO[bytes]) -> Any:
    """JSON as people save it, or a `ValueError` that says what is wrong. No key may repeat."""
    content = stream.read(MAX_JSON_BYTES + 1)
    if len(content) > MAX_JSON_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"it is not UTF-8 JSON: {error}") from error
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        ((key, count),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears {count} times: keep one, or rename the rest")
    return content


def sha256_of(path: Path) -> str:
    """The SHA-256 of a file's content.

    Args:
        path: The file.

    Returns:
        Hexadecimal text, as `sha256sum` prints it.
    """
    with at_hand(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
