"""Finished chunks on disk, and the rule for using them again.

A chunk is reused only if the user has said that it may be, with a `fingerprint()` or `resume`, and
if the code, the state and the input that it was made from are the same.
"""

import logging
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from hcol.engine.fingerprints import fingerprint
from hcol.engine.inputs.survey import File
from hcol.engine.stored_outputs import load_output, save_output
from hcol.errors import HcolError, InputError
from hcol.files import without_secrets
from hcol.stopwatch import phase

SUFFIX = ".hcol-chunk"
_DIGITS = 12
#: In place of a run's name, for a processor whose `fingerprint()` vouches for every run.
_ANY_RUN = "0"
#: In place of the entries, in the name of the empty file that marks the start of a run.
_STARTED = "0-0"
_NAME = re.compile(r"(\w+)-(\w+)-(\w+)-(\w+)-(\w+)-(\d+-\d+)" + re.escape(SUFFIX))
_logger = logging.getLogger("hcol")


class Chunk(NamedTuple):
    file: File
    start: int
    stop: int

    def __str__(self) -> str:
        return f"entries {self.start} to {self.stop} of {without_secrets(self.file.path)}"


class _Name(NamedTuple):
    """What a chunk was made from, in parts, so that a run can say which of them has changed."""

    place: str
    content: str
    code: str
    state: str
    run: str
    entries: str

    def __str__(self) -> str:
        return "-".join(self)


_CHANGES = {
    "entries": "the chunk size has changed",
    "content": "the input file or its dataset's metadata has changed",
    "code": "the processor's code, its schema or a library has changed",
    "state": "the processor's settings have changed",
}


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turn a full or failing disk into an error that says what to do."""
    try:
        with phase("write"):
            yield
    except OSError as error:
        raise HcolError(
            f"cannot write to {folder}: {error.strerror or error}. Finished chunks are kept: "
            "put that right, and the same command resumes (from Python, with resume=True)"
        ) from error


@dataclass(frozen=True)
class Checkpoints:
    """Each chunk is a file named by its key and written whole, so runs can share a folder."""

    folder: Path
    code: str
    state: str
    #: Whether the processor's own `fingerprint()` states all that decides its result.
    is_stated: bool
    resume: bool | str
    #: Chunks of two runs are never mixed, since an edit that hcol cannot see may lie between them.
    run: str = _ANY_RUN

    def load(self, name: str) -> dict[str, Any] | None:
        """What `save` was given; None if it is absent or damaged."""
        try:
            return load_output(self.folder / (name + SUFFIX))
        except InputError:
            return None

    def save(self, name: str, record: dict[str, Any]) -> None:
        with writing_to(self.folder):
            save_output(self.folder / (name + SUFFIX), record)

    def may_reuse(self, name: str) -> bool:
        """Whether a name that starts as a chunk's does is of this code and these settings."""
        is_ours = f"-{self.code[:_DIGITS]}-{self.state[:_DIGITS]}-" in name
        return is_ours and bool(self.is_stated or self.resume)

    def for_input(self, files: Sequence[File]) -> Self:
        """Choose the run to continue, or start a new one."""
        if self.is_stated:
            return self
        runs = {name.run for name in self._alike(files)}
        if isinstance(self.resume, str) and self.resume not in runs:
            raise InputError(
                f"{self.folder} holds no chunk of the run {self.resume!r} that this processor "
                f"can use; its runs are: {', '.join(sorted(runs)) or 'none'}"
            )
        if self.resume and runs:
            return replace(self, run=self.resume if isinstance(self.resume, str) else max(runs))
        count = int(max(runs, default="0")[:6])
        new = replace(self, run=f"{count + 1:06}{uuid.uuid4().hex[:6]}")
        # It is the latest run from now on, even if it ends before its first chunk.
        new.save(str(new.name(Chunk(files[0], 0, 0))._replace(entries=_STARTED)), {})
        return new

    def passed_over(self, chunks: Iterable[Chunk]) -> list[str]:
        """Say why stored chunks of this input will not be used, before the work starts."""
        by_place: dict[str, dict[str, list[_Name]]] = {}
        for name in self._stored():
            if name.entries != _STARTED:
                by_place.setdefault(name.place, {}).setdefault(name.entries, []).append(name)
        reasons: Counter[str] = Counter()
        for wanted in map(self.name, chunks) if by_place else ():
            stored = by_place.get(wanted.place, {})
            near = stored.get(wanted.entries) or next(iter(stored.values()), [])
            if near and wanted not in near:
                nearest = max(near, key=lambda name: (name[:4] == wanted[:4], name.run))
                reasons[self._reason(nearest, wanted)] += 1
        notes = [
            f"{count:,} of the chunks stored in {self.folder} are computed again, because {reason}"
            for reason, count in reasons.items()
        ]
        for note in notes:
            _logger.warning("hcol: %s", note)
        return notes

    def drop_earlier_runs(self, files: Iterable[File]) -> None:
        """Once a run is complete, it replaces those of the same processor and files before it."""
        for name in self._alike(files):
            if name.run < self.run or (name.run, name.entries) == (self.run, _STARTED):
                (self.folder / f"{name}{SUFFIX}").unlink(missing_ok=True)

    def _reason(self, stored: _Name, wanted: _Name) -> str:
        changes = [
            why for part, why in _CHANGES.items() if getattr(stored, part) != getattr(wanted, part)
        ]
        if changes:
            return f"{' and '.join(changes)}. Undo that to use them"
        if self.resume:
            return f"another run made them. To use them, pass resume={stored.run!r}"
        return (
            "hcol cannot tell that nothing has changed since. To use stored chunks, pass "
            "resume=True or give the processor's class a fingerprint() method. Now that this run "
            f"has started, these ones need resume={stored.run!r}"
        )

    def name(self, chunk: Chunk) -> _Name:
        file = chunk.file
        place = fingerprint(file.dataset, file.path, file.tree)
        content = fingerprint(file.metadata, file.file_id, file.stamp)
        keys = (key[:_DIGITS] for key in (place, content, self.code, self.state))
        return _Name._make([*keys, self.run, f"{chunk.start:010d}-{chunk.stop:010d}"])

    def _stored(self) -> Iterator[_Name]:
        for path in self.folder.iterdir():
            if match := _NAME.fullmatch(path.name):
                yield _Name(*match.groups())

    def _alike(self, files: Iterable[File]) -> list[_Name]:
        """The stored chunks of these files and this processor, from any run."""
        wanted = {self.name(Chunk(file, 0, 0))[:4] for file in files}
        return [name for name in self._stored() if name[:4] in wanted]
