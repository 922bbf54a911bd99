"""The many ways to name input files, brought to one form."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import fsspec

from hcol.columns.io.locations import is_url, read_error
from hcol.engine.inputs.folders import files_at, is_event_file
from hcol.errors import InputError
from hcol.files import parse_users_json

#: The dataset of files that are given without one.
DEFAULT_DATASET = "input"
MAX_METADATA_DEPTH = 20
# The keys that coffea's events carry in their metadata.
_RESERVED = {"dataset", "filename", "treename", "entrystart", "entrystop", "fileuuid"}
_TREE_AFTER_COLON = re.compile(r"(.+\.root):([\w/;-]+)")


class InputFile(NamedTuple):
    #: An absolute path or a URL.
    path: str
    tree: str | None = None


@dataclass(frozen=True)
class Dataset:
    files: tuple[InputFile, ...]
    metadata: Mapping[str, Any] = field(default_factory=dict)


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
        raise InputError(f"the fileset {listing} cannot be used: {reason}") from error


def _datasets(content: Mapping[Any, Any], tree: str | None, home: Path | None) -> Fileset:
    fileset = {}
    for name, entry in content.items():
        if not isinstance(name, str):
            raise InputError(f"a dataset's name must be text, not {name!r}")
        if isinstance(entry, Dataset):
            files = [InputFile(file.path, file.tree or tree) for file in entry.files]
            fileset[name] = Dataset(tuple(files), entry.metadata)
        else:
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
    files = []
    for name, detail in zip(names, details or [None] * len(names), strict=True):
        own_tree = _tree_in(detail, name) or entry.get("treename") or tree
        if match := _TREE_AFTER_COLON.fullmatch(name):
            name, own_tree = match.groups()
        if not isinstance(own_tree, str | None):
            raise InputError(f"{where}: the tree of {name} must be a name, not {own_tree!r}")
        files += [InputFile(path, own_tree) for path in _expand(name, home)]
    if not files:
        raise InputError(f"{where} has no files")
    return Dataset(tuple(files), dict(metadata))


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


def _tree_in(detail: Any, name: str) -> Any:
    """The tree in a file's entry, which coffea's preprocessing turns into a mapping."""
    if not isinstance(detail, Mapping):
        return detail
    if steps := detail.get("steps"):
        try:
            starts, stops = zip(*steps, strict=True)
            whole = (*starts, detail.get("num_entries") or stops[-1]) == (0, *stops)
        except (TypeError, ValueError):
            whole = False
        if not whole:
            raise InputError(f"the `steps` of {name} leave events out; hcol reads whole files")
    return detail.get("object_path")


def _expand(name: str, home: Path | None) -> list[str]:
    name = name.removeprefix("file://")
    if is_url(name):
        found = _expand_url(name)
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
        raise read_error(url, error) from error
    # A listing drops the protocol and the host, and must get them back.
    fixed = re.split(r"[*?\[]", inner)[0].strip("/")
    prefix = url[: url.rindex(fixed)] if fixed and fixed in url else url.split("://")[0] + "://"
    return [path if is_url(path) else prefix + path.lstrip("/") for path in sorted(found)]
