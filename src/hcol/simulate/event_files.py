"""Other generators' text files. Their parsers take a damaged event for the end of the file."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from hcol.errors import InputError


class TextFormat(NamedTuple):
    name: str
    #: What the first line of an event starts with.
    event: tuple[bytes, ...]
    #: What the line that closes the file contains.
    end: bytes


LHE = TextFormat("LHE", (b"<event>", b"<event "), b"</LesHouchesEvents>")
HEPMC = TextFormat("HepMC", (b"E ",), b"END_EVENT_LISTING")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def open_events(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")  # type: ignore[return-value]


def count_events(path: Path, text_format: TextFormat) -> int:
    """The events in a complete file."""
    events, closed = 0, False
    with reading(path), open_events(path) as lines:
        for line in lines:
            if line.lstrip().startswith(text_format.event):
                events, closed = events + 1, False
            elif text_format.end in line:
                closed = True
    if not closed:
        raise InputError(
            f"{path} is truncated, or is not {text_format.name}: "
            f"it does not end with {text_format.end.decode()}"
        )
    if not events:
        raise InputError(f"{path} holds no events")
    return events


def check_all_read(path: Path, read: int, held: int) -> None:
    if read != held:
        raise InputError(f"{path} is damaged: only {read:,} of its {held:,} events can be read")
