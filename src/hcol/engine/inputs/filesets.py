"""The many ways to name input files, brought to one form."""

import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from operator import index
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import fsspec

from hcol.columns.io.locations import cause_to_show, is_url, read_error
from hcol.errors import InputError
from hcol.files import parse_users_json

#: The dataset of files that are given without one.
DEFAULT_DATASET = "input"
MAX_METADATA_DEPTH = 20
# The keys that coffea's events carry in their metadata.
_RESERVED = {"dataset", "filename", "treename", "entrystart", "entrystop", "fileuuid"}
_IN_A_QUERY = "!#$%&'()*+,/:;=?@[]^`{|}~"
_TREE_AFTER_COLON = re.compile(r"(.+\.root):([\w/;-]+)")
_SUFFIXES = (".root", ".parquet", ".parq", ".pq")


class InputFile(NamedTuple):
    #: An absolute path or a URL.
    path: str
    tree: str | None = None


@dataclass(frozen=True)
class Dataset:
    files: tuple[InputFile, ...]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    #: The ranges of entries to read, for those paths of which the fileset lists some.
    steps: Mapping[str, list[tuple[int, int]]] = field(default_factory=dict)


Fileset = dict[str, Dataset]


def load_fileset(inputs: Any, *, tree: str | None = None) -> Fileset:
    """Datasets by name, with globs and folders expanded. No event file is opened.

    `inputs` is a coffea fileset (`{"name": [paths]}`, or `{"name": {"files": ...}}` with optional
    `treename` and `metadata`), or one or more paths, globs, folders, URLs and fileset JSON files.
    Files given without a dataset form one called "input". `tree` is for files that name none.

    >>> load_fileset({"signal": ["root://host//a.root:Events"]})["signal"].files
    (InputFile(path='root://host//a.root', tree='Events'),)
    """
    if isinstance(inputs, Mapping):
        fileset = _datasets(inputs, tree, None)
    else:
        names = _names(inputs, "the input")
        loose = [name for name in names if not name.lower().endswith(".json")]
        fileset = _datasets({DEFAULT_DATASET: loose} if loose else {}, tree, None)
        for listing in (name for name in names if name.lower().endswith(".json")):
            for name, dataset in _read_listing(listing, tree).items():
                if fileset.setdefault(name, dataset) is not dataset:
                    raise InputError(f"{listing}: the dataset {name!r} is already in the input")
    if not fileset:
        raise InputError("no input files are given")
    return fileset


def with_home(path: str | Path) -> Path:
    """`~` expanded as a shell does it: an unknown user's name stays, where `Path` would fail."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _read_listing(listing: str, tree: str | None) -> Fileset:
    try:
        with fsspec.open(listing) if is_url(listing) else Path(listing).open("rb") as stream:
            content = parse_users_json(stream)
        if not isinstance(content, dict):
            raise ValueError('it should look like {"dataset": ["file.root"]}')
        return _datasets(content, tree, None if is_url(listing) else Path(listing).parent)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        cause = cause_to_show(listing, error)
        raise InputError(f"the fileset {listing} cannot be used: {reason}") from cause


def _datasets(content: Mapping[Any, Any], tree: str | None, home: Path | None) -> Fileset:
    fileset = {}
    for name, entry in content.items():
        if not isinstance(name, str):
            raise InputError(f"a dataset's name must be text, not {name!r}")
        if isinstance(entry, Dataset):
            files = [InputFile(file.path, file.tree or tree) for file in entry.files]
            fileset[name] = replace(entry, files=tuple(files))
        else:
            # coffea's `DatasetSpec` is a pydantic model.
            entry = entry.model_dump() if hasattr(entry, "model_dump") else entry
            fileset[name] = _dataset(f"dataset {name!r}", entry, tree, home)
    return fileset


def _dataset(where: str, entry: Any, tree: str | None, home: Path | None) -> Dataset:
    entry = entry if isinstance(entry, Mapping) else {"files": entry}
    if "files" not in entry:
        raise InputError(f"{where} has no `files`")
    metadata = entry.get("metadata") or {}
    if not isinstance(metadata, Mapping) or not _is_shallow(metadata, MAX_METADATA_DEPTH):
        raise InputError(
            f"{where}: `metadata` must be a mapping of up to {MAX_METADATA_DEPTH} levels"
        )
    if reserved := _RESERVED & set(metadata):
        raise InputError(f"{where}: rename {min(reserved)!r} in `metadata`; coffea reserves it")
    listed = entry["files"]
    details = listed.values() if isinstance(listed, Mapping) else None
    names = _names(listed, where)
    files, steps = [], dict[str, list[tuple[int, int]]]()
    for name, detail in zip(names, details or [None] * len(names), strict=True):
        # coffea's preprocessing turns each file's tree into a mapping.
        detail = detail if isinstance(detail, Mapping) else {"object_path": detail}
        own_tree = detail.get("object_path") or entry.get("treename") or tree
        if match := _TREE_AFTER_COLON.fullmatch(name):
            name, own_tree = match.groups()
        if not isinstance(own_tree, str | None):
            raise InputError(f"{where}: the tree of {name} must be a name, not {own_tree!r}")
        paths = _expand(name, home)
        files += [InputFile(path, own_tree) for path in paths]
        if detail.get("steps") is not None:
            steps |= dict.fromkeys(paths, _ranges(detail["steps"], name))
    if not files:
        raise InputError(f"{where} has no files")
    return Dataset(tuple(files), dict(metadata), steps)


def _is_shallow(value: Any, levels: int) -> bool:
    if not isinstance(value, Mapping | list):
        return True
    items = value.values() if isinstance(value, Mapping) else value
    return levels > 0 and all(_is_shallow(item, levels - 1) for item in items)


def _names(listed: Any, where: str) -> list[str]:
    names = (
        list(listed) if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed]
    )
    for name in names:
        if not isinstance(name, str | os.PathLike) or name == "":
            raise InputError(f"{where} should list paths or URLs, not {name!r}")
    return [os.fspath(name) for name in (sorted(names) if isinstance(listed, set) else names)]


def _ranges(steps: Any, name: str) -> list[tuple[int, int]]:
    """coffea's `steps`, in order and with neighbours joined."""
    ranges: list[tuple[int, int]] = []
    try:
        for start, stop in sorted((index(start), index(stop)) for start, stop in steps):
            if not (ranges[-1][1] if ranges else 0) <= start <= stop:
                raise ValueError("they overlap, or run backwards")
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, stop))
    except (TypeError, ValueError) as error:
        raise InputError(f"the `steps` of {name} must be ranges of entries: {error}") from error
    return ranges


def _expand(name: str, home: Path | None) -> list[str]:
    name = name.removeprefix("file://")
    if is_url(name):
        # Whatever shows a URL can then tell where its token ends.
        address, mark, query = name.partition("?")
        found = _expand_url(address + mark + quote(query, safe=_IN_A_QUERY))
    else:
        here = files_at(with_home(name), Path.cwd())
        beside = here if home is None else files_at(with_home(name), home.absolute())
        # coffea reads a relative path from the working directory, and people also mean the file's.
        present = [paths for paths in (beside, here) if paths and Path(paths[0]).exists()]
        if len({tuple(map(os.path.realpath, paths)) for paths in present}) > 1:
            raise InputError(f"{name} is both beside the fileset and here: give its full path")
        found = present[0] if present else beside
    if not found:
        raise InputError(f"{name} matches no ROOT or Parquet file")
    return found


def _expand_url(url: str) -> list[str]:
    """Only a `*` or a closing `/` asks for a listing, so a plain URL costs no request."""
    if "*" not in url.partition("?")[0] and not url.endswith("/"):
        return [url]
    try:
        filesystem, inner = fsspec.url_to_fs(url)
        if url.endswith("/"):
            found = [path for path in filesystem.find(inner) if is_event_file(path)]
        else:
            found = filesystem.glob(inner)
    except Exception as error:
        raise read_error(url, error) from cause_to_show(url, error)
    # A listing drops the protocol and the host, and must get them back.
    fixed = re.split(r"[*?\[]", inner)[0].strip("/")
    prefix = url[: url.rindex(fixed)] if fixed and fixed in url else url.split("://")[0] + "://"
    return [path if is_url(path) else prefix + path.lstrip("/") for path in sorted(found)]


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
