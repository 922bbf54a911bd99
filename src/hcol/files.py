"""Writing files so that none is ever seen half-written."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".hcol-partial"
_URL = re.compile(r'://(?:[^/\s"\\]*@)?([^\s"\\<?]*)(?:\?[^\s"\\<]*)?')


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a temporary name to write to, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """URLs lose their user and their query, which may hold tokens: results get passed around."""
    with atomic_path(path) as partial:
        partial.write_text(_URL.sub(r"://\1", text), encoding="utf-8")


def write_json(path: Path, content: Any, *, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
