"""YAML as study files use it: plain data, no repeated keys, and numbers as people type them."""

import re
from typing import Any, ClassVar

import yaml

from hcol.errors import InputError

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
