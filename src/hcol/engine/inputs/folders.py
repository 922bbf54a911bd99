"""The local files that a path, a folder or a glob stands for, whatever links lie among them."""

import glob
import os
from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from hcol.errors import InputError

_SUFFIXES = (".root", ".parquet", ".parq", ".pq")


def is_event_file(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def files_at(path: Path, home: Path) -> list[str]:
    """In sorted order. A folder that links reach in several ways counts once."""
    matches = [home / path]
    if not matches[0].exists() and glob.has_magic(str(path)):
        matches = sorted(_matches(home, path), key=str)
        if "**" in path.parts:
            # Such a pattern already lists what its folders hold.
            matches = [match for match in matches if not match.is_dir()]
        matches = [match for match in matches if not _leads_back(match, match.parent)]
    files = [file for match in matches for file in _event_files(match)]
    return list(map(str, _each_once(files)))


def _matches(home: Path, pattern: Path) -> Iterator[Path]:
    """What `glob` finds, whose own `**` goes round and round a loop of links."""
    if "**" not in pattern.parts:
        yield from (home / match for match in glob.glob(str(pattern), root_dir=home))  # noqa: PTH207
        return
    at = pattern.parts.index("**")
    rest = Path(*pattern.parts[at + 1 :] or ["*"])
    for top in _matches(home, Path(*pattern.parts[:at])) if at else [home]:
        if top.is_dir():
            for folder, _ in _walk(top):
                yield from _matches(folder, rest)


def _event_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        folder / name for folder, names in _walk(path) for name in names if is_event_file(name)
    )


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at or below `top`, once, with its files' names. Hidden ones are left out."""
    seen, waiting = set(), deque([top])
    while waiting:
        folder = waiting.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(".")]
        except OSError as error:
            raise InputError(f"the folder {folder} cannot be listed: {error.strerror}") from error
        names = []
        for entry in sorted(entries, key=lambda entry: entry.name):
            if not entry.is_symlink() and entry.is_dir():
                # Ahead of every link, so that a folder goes by its own name where it can.
                waiting.appendleft(Path(entry))
            elif not entry.is_symlink() or not Path(entry).is_dir():
                names.append(entry.name)
            elif not _leads_back(Path(entry), top):
                waiting.append(Path(entry))
        yield folder, names


def _leads_back(path: Path, top: Path) -> bool:
    """Whether this is a link to a folder that holds it or `top`, with other samples beside them."""
    if not path.is_symlink():
        return False
    target = os.path.realpath(path)
    return any(Path(os.path.realpath(held)).is_relative_to(target) for held in (path.parent, top))


def _each_once(files: list[Path]) -> list[Path]:
    """Of the ways to one name in one folder, the one through the fewest links."""
    real = cache(os.path.realpath)
    links = cache(lambda folder: sum(step.is_symlink() for step in (folder, *folder.parents)))
    chosen: dict[tuple[str, str], Path] = {}
    for file in sorted(files, key=lambda file: links(file.parent)):
        chosen.setdefault((real(file.parent), file.name), file)
    kept = set(chosen.values())
    return [file for file in dict.fromkeys(files) if file in kept]
