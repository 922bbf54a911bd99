"""Finished chunks on disk, under keys that cover the processor, its code and the input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hcol.engine.fingerprints import fingerprint, stamp_or_none
from hcol.engine.stored_outputs import load_output, save_output
from hcol.engine.survey import File
from hcol.errors import HcolError, InputError
from hcol.stopwatch import phase

SUFFIX = ".hcol-chunk"


class Chunk(NamedTuple):
    file: File
    start: int
    stop: int

    def __str__(self) -> str:
        return f"entries {self.start} to {self.stop} of {self.file.path}"


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full or failing disk into an error that says what to do."""
    try:
        with phase("write"):
            yield
    except OSError as error:
        raise HcolError(
            f"cannot write to {folder}: {error.strerror or error}. Finished chunks are kept: "
            "put that right, and the same command resumes"
        ) from error


@dataclass(frozen=True)
class Checkpoints:
    """Each chunk is a file named by its key and written whole, so runs can share a folder."""

    folder: Path
    #: The fingerprint of everything but the input.
    job_key: str
    #: Files that the processor's state names.
    watched: Sequence[str]

    def name(self, chunk: Chunk) -> str:
        file = chunk.file
        about = (file.dataset, file.path, file.tree, file.metadata, file.file_id, file.stamp)
        return f"{fingerprint(self.job_key, about)}-{chunk.start:010d}-{chunk.stop:010d}"

    def stamps(self) -> dict[str, Any]:
        return {path: stamp_or_none(path) for path in self.watched}

    def load(self, name: str) -> dict[str, Any] | None:
        """What `save` was given; None if it is absent or damaged, or a file it used has changed."""
        try:
            record = load_output(self.folder / (name + SUFFIX))
        except InputError:
            return None
        stale = any(
            stamp_or_none(path) not in (stamp, None) for path, stamp in record["used"].items()
        )
        return None if stale else record

    def save(self, name: str, record: dict[str, Any], stamps_before: dict[str, Any]) -> None:
        # A file that changed while the chunk ran is the processor's log, not its input.
        used = {path: now for path, now in self.stamps().items() if now == stamps_before[path]}
        with writing_to(self.folder):
            save_output(self.folder / (name + SUFFIX), record | {"used": used})
