"""Moving a skim's parts into place, so that none is missing and no file of the user's is lost."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hcol.engine import checkpoints
from hcol.engine.skims.parts import (
    STAGED_SUFFIX,
    WORK_FOLDER,
    Part,
    claimed_place,
    staged_path,
    stored_path,
)
from hcol.engine.skims.reading import SUMMARY_NAME, at_once, listed_parts, read_summary, rows_in
from hcol.errors import HcolError, InputError
from hcol.files import PARTIAL_SUFFIX, read_json, write_json

#: Lists hcol's parts while there is no summary to do so.
_LEDGER = Path(WORK_FOLDER, "published.json")


class Publisher:
    """Knows which parts in a folder hcol put there. Make it before the skim writes anything."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._refuse_other_summary()
        self.published = _recorded_parts(out)

    def withdraw_summary(self) -> None:
        """Mark the skim as incomplete."""
        write_json(self._out / _LEDGER, sorted(self.published), indent=None)
        (self._out / SUMMARY_NAME).unlink(missing_ok=True)

    def publish(self, parts: Sequence[Part], held: Sequence[Part], chunks: Collection[str]) -> None:
        """Make `parts` the only ones of hcol's in the skim.

        The `held` parts and the checkpoints of `chunks` stay out of sight, for a rerun.
        """
        out, wanted = self._out, {part.path for part in parts}
        staged = {path.name for path in (out / WORK_FOLDER).iterdir()}
        arriving = {path for path in wanted if staged_path(out, path).name in staged}
        # Folders are listed, since on a shared file system each request is a round trip.
        folders = {path.rpartition("/")[0] for path in wanted}
        for path in _present(out, folders):
            if path in arriving or path not in wanted:
                self._refuse_if_users(path, path in arriving)
        self.published |= wanted
        self.withdraw_summary()

        withheld = [part.path for part in held if staged_path(out, part.path).name not in staged]
        at_once(lambda path: (out / path).replace(staged_path(out, path)), withheld)
        at_once(lambda path: _remove(out, path), list(self.published - wanted))
        for folder in folders:
            (out / folder).mkdir(parents=True, exist_ok=True)
        at_once(lambda path: staged_path(out, path).replace(out / path), list(arriving))
        _tidy(out / WORK_FOLDER, set(chunks), {staged_path(out, part.path).name for part in held})

    def complete(self, summary: object) -> None:
        write_json(self._out / SUMMARY_NAME, summary)
        (self._out / _LEDGER).unlink(missing_ok=True)

    def _refuse_if_users(self, path: str, is_replaced: bool) -> None:
        file, claimed = self._out / path, claimed_place(self._out / path)
        if is_replaced:
            is_damaged = claimed is not None or rows_in(file) is None
            if claimed != path and not (path in self.published and is_damaged):
                raise InputError(
                    f"{file} is not hcol's, and would be overwritten: move it, and run the same "
                    "command again"
                )
        elif claimed == path and path not in self.published:
            raise InputError(
                f"{file} belongs to another skim, and would be read as events of this one: move "
                "or delete such parts, and run the same command again"
            )

    def _refuse_other_summary(self) -> None:
        summary = self._out / SUMMARY_NAME
        if summary.is_symlink() or (summary.exists() and not read_summary(summary)):
            raise InputError(
                f"{summary} is not hcol's, and would be overwritten: choose another folder"
            )


def require_parts(out: Path, parts: Sequence[Part]) -> None:
    """Refuse to go on unless this process sees every part as its worker wrote it."""
    whole = at_once(lambda part: _is_whole(stored_path(out, part.path), part), parts)
    if lost := [part for part, is_whole in zip(parts, whole, strict=True) if not is_whole]:
        raise HcolError(
            f"{len(lost):,} of the skim's {len(parts):,} parts are missing from {out} or are not "
            f"whole, such as {lost[0].path}: check that storage, and run the same command again"
        )


def claimed_parts(out: Path) -> Iterator[Path]:
    """The parts that lie where a skim put them. Each names its place; a user's copy does not."""
    for path in list(out.rglob("part-*.*")):
        if claimed_place(path) == path.relative_to(out).as_posix():
            yield path


def _is_whole(file: Path, part: Part) -> bool:
    return rows_in(file) == part.rows and file.stat().st_size == part.size


def _recorded_parts(out: Path) -> set[str]:
    if summary := read_summary(out / SUMMARY_NAME):
        return {path for _, _, paths in listed_parts(summary) for path in paths}
    with suppress(OSError, ValueError):
        return set(read_json(out / _LEDGER))
    # Someone has deleted the summary, but the checkpoints show that this folder was a skim.
    if any((out / WORK_FOLDER).glob(f"*{checkpoints.SUFFIX}")):
        return {path.relative_to(out).as_posix() for path in claimed_parts(out)}
    return set()


def _present(out: Path, folders: Collection[str]) -> Iterator[str]:
    for folder in folders:
        with suppress(FileNotFoundError):
            names = [entry.name for entry in (out / folder).iterdir()]
            yield from (f"{folder}/{name}" for name in names if name.startswith("part-"))


def _remove(out: Path, path: str) -> None:
    if claimed_place(out / path) == path:
        (out / path).unlink()
    with suppress(OSError):
        for folder in Path(path).parents[:-1]:
            (out / folder).rmdir()


def _tidy(work: Path, chunks: set[str], held: set[str]) -> None:
    """Remove what earlier settings, skipped files and killed runs left in the work folder."""
    for path in (path for path in list(work.iterdir()) if path.name not in held):
        is_stale = path.suffix == checkpoints.SUFFIX and path.stem not in chunks
        if is_stale or path.name.endswith((STAGED_SUFFIX, PARTIAL_SUFFIX)):
            path.unlink(missing_ok=True)
