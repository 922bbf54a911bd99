"""From a study's name or file, a preset and `--set`, to checked settings."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel

from hcol.columns.io.locations import is_url
from hcol.engine.inputs.filesets import with_home
from hcol.errors import InputError
from hcol.settings import RelativeLocation, overlay
from hcol.study.definition import Study, StudySettings, find_study

DEFAULT_PRESET = "quick"


def load_study(
    name_or_path: str | Path, preset: str = DEFAULT_PRESET, overrides: Sequence[str] = ()
) -> tuple[Study, StudySettings]:
    """The study, and its defaults overlaid by the file, the preset and each `KEY=VALUE` in turn.

    Paths in the file are relative to it; those in `overrides`, to the working directory.
    """
    path = Path(name_or_path)
    is_file = path.suffix.lower() in (".yaml", ".yml") or path.is_file()
    given = _read(path) if is_file else {"study": str(name_or_path)}
    if not isinstance(given.get("study"), str):
        raise InputError(f"{path} must name its study, as in `study: hmumu`")
    study = find_study(given["study"])

    document = _read(study.defaults)
    if "samples" in given:  # a user's samples take the place of ours, never join them
        document.pop("samples", None)
    document = overlay(document, _without_empty_blocks(given, study.settings))
    presets = document.pop("presets", None) or {DEFAULT_PRESET: {}}
    if not isinstance(presets, dict):
        raise InputError(f"{name_or_path}: `presets` must give each preset's name its settings")
    if not isinstance(presets.get(preset), dict):
        raise InputError(f"no preset {preset!r} in {name_or_path}; it has {list(presets)}")
    document = overlay(document, presets[preset])
    typed_keys = []
    for override in overrides:
        keys, layer = _parse_override(override)
        typed_keys.append(keys)
        document = overlay(document, layer)

    if document["study"] != given["study"]:
        raise InputError(f"`study` is {given['study']!r}, and no preset or --set can change it")
    settings = study.settings.checked(document, str(name_or_path))
    folder = path.parent if is_file else study.defaults.parent
    return study, _anchor(settings, (), folder, typed_keys)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"cannot read the study file {path}: {error.strerror}") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines; `hcol init STUDY` prints a start")
    return document


def _parse_override(override: str) -> tuple[tuple[str, ...], dict[str, Any]]:
    name, equals, text = override.partition("=")
    keys = tuple(name.strip().split("."))
    if not equals or not all(keys):
        raise InputError(f"--set {override!r} is not KEY=VALUE, as in selection.muon_pt=25")
    layer = parse_yaml(text, f"--set {name}")
    for key in reversed(keys):
        layer = {key: layer}
    return keys, layer


def _without_empty_blocks(values: dict[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """A block whose every line is commented out reads as null, and should change nothing."""
    kept = dict(values)
    for key, field in model.model_fields.items():
        if key in values and isinstance(field.annotation, type(BaseModel)):
            if values[key] is None:
                del kept[key]
            elif isinstance(values[key], dict):
                kept[key] = _without_empty_blocks(values[key], field.annotation)
    return kept


def _anchor(value: Any, keys: tuple[str, ...], folder: Path, typed: list[tuple[str, ...]]) -> Any:
    """`value` with every path in it made absolute."""
    if keys in typed:
        folder = Path()
    if isinstance(value, BaseModel):
        return value.model_copy(update=_anchor(dict(value), keys, folder, typed))
    if isinstance(value, dict):
        return {key: _anchor(item, (*keys, key), folder, typed) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_anchor(item, keys, folder, typed) for item in value)
    if isinstance(value, Path):
        return (folder / with_home(value)).absolute()
    if isinstance(value, RelativeLocation) and not is_url(value):
        path = _anchor(Path(value), keys, folder, typed)
        if glob.has_magic(value) and not path.exists():
            # The folder's name is no part of the pattern, even if it has brackets.
            path = Path(glob.escape(str(folder.absolute()))) / with_home(value)
        return RelativeLocation(path)
    return value


MAX_BYTES = 4_000_000
MAX_DEPTH = 20
#: Counted after aliases are expanded, since a few nested aliases stand for billions of values.
MAX_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_UNSEEN = "; look there for a tab, a non-breaking space, or text that needs quotes"


class _Loader(yaml.CSafeLoader):
    # YAML 1.1 reads 1e-3 as text, 010 as eight and `no` as false, so its rules are replaced.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def __init__(self, text: Any) -> None:
        super().__init__(text)
        self._flattened: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Once `<<` is resolved, a mapping holds the keys that it overrides as well as its own.
        if node in self._flattened:
            return
        self._flattened.add(node)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                is_text = isinstance(key, yaml.ScalarNode)
                problem = f"the key {key.value!r} is repeated" if is_text else "a key must be text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"  # a sample may be named 2018
        super().flatten_mapping(node)


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str | bytes, source: str) -> Any:
    """The data in `text`; errors name `source` and the line."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        _check_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = _UNSEEN if isinstance(error, yaml.scanner.ScannerError) else ""
        raise InputError(f"{source}, line {line}: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not UTF-8 YAML: {str(error).splitlines()[0]}") from error
    except InputError:
        raise
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{source} has a value that YAML cannot read: {error}") from error


def _check_size(text: str | bytes, source: str) -> None:
    """Refuse too deep or too large a document from its events, before anything is built."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias from inside never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = open_collections.pop()
            sizes[anchor] = values - first
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if values > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            raise InputError(
                f"{source} is beyond the limits of {MAX_VALUES:,} values and {MAX_DEPTH} levels; "
                "give many files as a glob or a fileset"
            )
