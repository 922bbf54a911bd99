"""Reading and checking pyhf workspaces."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyhf

from hcol.errors import InputError
from hcol.files import parse_users_json

__all__ = ["load_workspace"]

MAX_BINS = 1_000_000
#: The schema itself needs nine levels.
MAX_DEPTH = 12
_BIN_KEYS = ("data", "hi_data", "lo_data")


def load_workspace(path: str | Path) -> dict[str, Any]:
    """Read a pyhf workspace from a JSON file, and check it.

    Args:
        path: A file of up to 256 MiB and 1,000,000 bins.

    Returns:
        The workspace, as a plain dict.

    >>> import json, tempfile
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "workspace.json")
    ...     _ = path.write_text(json.dumps(pyhf.Workspace.build(model, [62.0])))
    ...     load_workspace(path)["observations"]
    [{'name': 'singlechannel', 'data': [62.0]}]
    """
    path = Path(path)
    try:
        with path.open("rb") as file:
            workspace = parse_users_json(file)
        checked_copy(workspace)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    return workspace


def checked_copy(workspace: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that holds its bins as arrays, once pyhf's schema and the bins have been checked."""
    if not isinstance(workspace, Mapping):
        raise InputError(
            f"a workspace is a dict or a pyhf.Workspace, not a {type(workspace).__name__}"
        )
    copy = _copy(workspace, "workspace")
    _check_schema(copy)
    _refuse_repeats((each["name"] for each in copy["channels"]), "channel")
    _refuse_repeats((each["name"] for each in copy["observations"]), "observation")
    observed = {each["name"]: each["data"] for each in copy["observations"]}
    if sum(map(len, observed.values())) > MAX_BINS:
        raise InputError(f"more bins than the limit of {MAX_BINS:,}")
    for channel in copy["channels"]:
        where = f"channel {channel['name']!r}"
        if channel["name"] not in observed:
            raise InputError(f"{where} has no entry in observations")
        _refuse_repeats((each["name"] for each in channel["samples"]), f"{where}: sample")
        for sample in channel["samples"]:
            _check_sample(sample, len(observed[channel["name"]]), where)
    return copy


def _check_sample(sample: dict[str, Any], bins: int, channel: str) -> None:
    where, modifiers = f"{channel}, sample {sample['name']!r}", sample["modifiers"]
    _refuse_repeats((f"{each['type']}/{each['name']}" for each in modifiers), f"{where}: modifier")
    arrays = [(where, sample["data"])]
    for modifier in modifiers:
        place, data = f"{where}, modifier {modifier['name']!r}", modifier["data"]
        if modifier["type"] == "normsys" and min(data.values()) <= 0:
            raise InputError(f"{place}: hi and lo are factors, and must be positive")
        if modifier["type"] == "histosys":
            arrays += [(place, side) for side in data.values()]
        elif modifier["type"] in ("staterror", "shapesys"):
            arrays.append((place, data))
    for place, array in arrays:
        if len(array) != bins:
            raise InputError(f"{place} has {len(array)} bins, but {bins} are observed")


def _copy(node: Any, where: str, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(f"{where}: nested more than {MAX_DEPTH} deep")
    if isinstance(node, (list, tuple, np.ndarray)):
        if where.endswith(_BIN_KEYS):
            return _numbers(node, where)
        return [_copy(item, f"{where}[{index}]", depth + 1) for index, item in enumerate(node)]
    if isinstance(node, (int, float)):
        if not (abs(node) < 1e300 or (".bounds[" in where and abs(node) == np.inf)):
            raise InputError(f"{where}: not a finite number")
    elif isinstance(node, (dict, Mapping)):
        return {
            key: value if type(value) is str else _copy(value, f"{where}.{key}", depth + 1)
            for key, value in node.items()
        }
    return node


def _numbers(values: Any, where: str) -> np.ndarray:
    try:
        array = np.array(values)
    except ValueError as error:
        raise InputError(f"{where}: not a flat list of numbers") from error
    if array.ndim != 1 or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{where}: not a flat list of finite numbers")
    return array.astype(np.float64, copy=False)


def _outline(node: Any) -> Any:
    """`node` with each list cut to one item of each form.

    The schema cannot tell items of one form apart, and checking them all takes longer than a fit.
    """
    if type(node) is dict:
        return {key: _outline(value) for key, value in node.items()}
    if type(node) is list:
        return [_outline(item) for item in {_form(item): item for item in node}.values()]
    return node[:1].tolist() if type(node) is np.ndarray else node


def _form(node: Any, key: str = "") -> Any:
    """All that the schema can see of `node`, as something hashable."""
    kind = type(node)
    if isinstance(node, str):
        return node if key == "type" or node == "lumi" else kind
    if kind is dict:
        return *node, *map(_form, node.values(), node)
    if kind is list:
        return frozenset(map(_form, node))
    return (kind, not node.size) if kind is np.ndarray else kind


def _check_schema(workspace: dict[str, Any]) -> None:
    node = _outline(workspace)
    try:
        pyhf.schema.validate(node, "workspace.json")
    except pyhf.exceptions.InvalidSpecification as error:
        where, problem = "workspace", error.parent.message
        if len(problem) > 200:
            problem = f"{problem[:100]} … {problem[-100:]}"
        if error.parent.validator == "anyOf":
            problem = "not a modifier with a name, a type that pyhf knows and that type's data"
        for step in error.parent.path:
            node = node[step]
            if isinstance(step, str):
                where += f".{step}"
            elif isinstance(node, dict) and "name" in node:
                where += f"[{node['name']!r}]"
        raise InputError(f"{where}: {problem}") from error


def _refuse_repeats(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{kind} {name!r} appears {count} times: keep one, or rename the rest")
