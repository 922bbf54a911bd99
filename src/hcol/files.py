"""Writing files so that none is ever seen half-written, and reading them."""

import hashlib
import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

__all__ = ["atomic_path", "read_json", "sha256_of", "write_json", "write_text"]

PARTIAL_SUFFIX = ".hcol-partial"
#: The largest JSON file that a user may give.
MAX_JSON_BYTES = 256 << 20
_WHOLE_URL = re.compile(r"\A(\w[\w+.-]*://)(?:[^/?]*@)?([^?]*)(?:\?.*)?", re.S)
_URL = re.compile(r'://(?:[^/\s"\\]*@)?([^\s"\\<?]*)(?:\?[^\s"\\<]*)?')


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to, which becomes `path` only if the block succeeds.

    Args:
        path: The file that is to appear whole, or not at all. Its folder is made if need be.

    Yields:
        The temporary name, in the same folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        # A failed write names no file, and the temporary name would mean nothing.
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text, whole or not at all.

    Args:
        path: The file.
        text: URLs in it lose their user and their query, since those may hold tokens.
    """
    with atomic_path(path) as temporary:
        # A path that is not UTF-8 becomes escapes, which JSON reads back as that path.
        temporary.write_text(_URL.sub(r"://\1", text), encoding="utf-8", errors="backslashreplace")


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
        return _URL.sub(r"://\1", _WHOLE_URL.sub(r"\1\2", content))
    return content


def read_json(path: Path) -> Any:
    """Read JSON that a program wrote.

    Args:
        path: The file.

    Returns:
        Its content.
    """
    return json.loads(path.read_bytes())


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
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
