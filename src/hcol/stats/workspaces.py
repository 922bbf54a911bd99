"""Reading and checking pyhf workspaces.

The checks are those of pyhf's schema, written out: running the schema takes longer than a fit.
"""

import math
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from hcol.errors import InputError
from hcol.files import parse_users_json

__all__ = ["load_workspace"]

MAX_BINS = 1_000_000
_SEQUENCES = (list, tuple, np.ndarray)
_MAPPINGS = (dict, Mapping)
_SETTINGS = ("inits", "bounds", "auxdata", "factors", "sigmas", "fixed")


def load_workspace(path: str | Path) -> dict[str, Any]:
    """Read a pyhf workspace from a JSON file, and check it.

    Args:
        path: A file of up to 256 MiB and 1,000,000 bins.

    Returns:
        The workspace, as a plain dict.

    >>> import json, pyhf, tempfile
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "workspace.json")
    ...     _ = path.write_text(json.dumps(pyhf.Workspace.build(model, [62.0])))
    ...     load_workspace(path)["observations"]
    [{'name': 'singlechannel', 'data': [62.0]}]
    """
    workspace = read_users_file(Path(path))
    try:
        checked_copy(workspace)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return workspace


def read_users_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_users_json(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def checked_copy(workspace: Mapping[str, Any]) -> dict[str, Any]:
    """A checked copy whose bins are arrays of its own. The other parts may be shared."""
    if not isinstance(workspace, Mapping):
        raise InputError(
            f"a workspace is a dict or a pyhf.Workspace, not a {type(workspace).__name__}"
        )
    _check_keys(workspace, "workspace", ("channels", "measurements", "observations", "version"))
    if workspace["version"] != "1.0.0":
        raise InputError("workspace.version: '1.0.0' was expected")
    for measurement in _named(workspace, "measurements", "workspace", ("name", "config")):
        _check_config(measurement["config"], f"workspace.measurements[{measurement['name']!r}]")
    observations = _named(workspace, "observations", "workspace", ("name", "data"))
    channels = _named(workspace, "channels", "workspace", ("name", "samples"))
    _refuse_repeats([each["name"] for each in channels], "channel")
    _refuse_repeats([each["name"] for each in observations], "observation")
    observed = {
        each["name"]: _numbers(each["data"], f"workspace.observations[{index}].data")
        for index, each in enumerate(observations)
    }
    if sum(map(len, observed.values())) > MAX_BINS:
        raise InputError(f"more bins than the limit of {MAX_BINS:,}")
    return {
        "channels": [_channel(each, observed) for each in channels],
        "observations": [{"name": name, "data": data} for name, data in observed.items()],
        "measurements": workspace["measurements"],
        "version": "1.0.0",
    }


def stand_in_for_mu(workspace: Mapping[str, Any]) -> str | None:
    """A free parameter by which to fit a workspace that has no signal; otherwise None."""
    spec = checked_copy(workspace)
    config = spec["measurements"][0]["config"]
    samples = (sample for channel in spec["channels"] for sample in channel["samples"])
    kinds = {each["name"]: each["type"] for sample in samples for each in sample["modifiers"]}
    fixed = {each["name"] for each in config["parameters"] if each.get("fixed")}
    # A `normfactor` comes last, since its samples would count as signal where bad bins are sought.
    order = ("normsys", "histosys", "lumi", "normfactor")
    found = (name for kind in order for name in kinds if kinds[name] == kind and name not in fixed)
    return None if config["poi"] in kinds else next(found, None)


def plain(node: Any) -> Any:
    """A copy made of what JSON can hold."""
    if isinstance(node, _MAPPINGS):
        return {key: plain(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [plain(item) for item in node]
    return node.tolist() if isinstance(node, np.ndarray | np.generic) else node


def _channel(channel: Mapping[str, Any], observed: dict[str, np.ndarray]) -> dict[str, Any]:
    name = channel["name"]
    if name not in observed:
        raise InputError(f"channel {name!r} has no entry in observations")
    where, bins, samples = f"workspace.channels[{name!r}]", len(observed[name]), []
    #: Each list of bins: the dict and the key that hold it, its sample's index, and its modifier.
    lists: list[tuple[dict[str, Any], str, int, str | None]] = []
    for index, given in enumerate(_named(channel, "samples", where, ("name", "data", "modifiers"))):
        sample, place = dict(given), f"{where}.samples[{given['name']!r}].modifiers"
        lists.append((sample, "data", index, None))
        sample["modifiers"] = _modifiers(given["modifiers"], place, lists, index)
        samples.append(sample)
    _refuse_repeats([each["name"] for each in samples], f"channel {name!r}: sample")

    # All at once, since a list of a few bins takes as long to check as hundreds.
    rows: Any = _finite([holder[key] for holder, key, _, _ in lists])
    if rows is None or rows.shape[1:] != (bins,):
        rows = []
        for holder, key, index, modifier in lists:
            inner = f".modifiers[{modifier!r}]" if modifier else ""
            rows.append(_numbers(holder[key], f"{where}.samples[{index}]{inner}.{key}"))
            if len(rows[-1]) != bins:
                inner = f", modifier {modifier!r}" if modifier else ""
                raise InputError(
                    f"channel {name!r}, sample {samples[index]['name']!r}{inner} has "
                    f"{len(rows[-1])} bins, but {bins} are observed"
                )
    for (holder, key, _, _), row in zip(lists, rows, strict=True):
        holder[key] = row
    return {"name": name, "samples": samples}


def _modifiers(modifiers: Any, where: str, lists: list[Any], sample: int) -> list[Any]:
    """Those with bins are copied, and added to `lists`."""
    copies, seen = list[Any](), set()
    for modifier in _items(modifiers, where, least=0):
        try:
            name, kind, data = modifier["name"], modifier["type"], modifier["data"]
            is_valid = len(modifier) == 3 and isinstance(name, str) and isinstance(kind, str)
            if kind == "normsys":
                low, high, is_valid = data["lo"], data["hi"], is_valid and len(data) == 2
                are_floats = isinstance(low, float) and isinstance(high, float)
                if not (are_floats and 0 < low < 1e300 and 0 < high < 1e300):
                    _check_factors(data, f"{where}[{name!r}].data")
            elif kind == "histosys":
                is_valid &= len(data) == 2
                sides = {"lo_data": data["lo_data"], "hi_data": data["hi_data"]}
                modifier = {"name": name, "type": kind, "data": sides}
                lists += (sides, "lo_data", sample, name), (sides, "hi_data", sample, name)
            elif kind in ("staterror", "shapesys"):
                modifier = dict(modifier)
                lists.append((modifier, "data", sample, name))
            else:
                is_known = kind in ("normfactor", "shapefactor") or kind == name == "lumi"
                is_valid &= is_known and data is None
        except (KeyError, TypeError, IndexError):
            is_valid = False
        if not is_valid:
            name = modifier.get("name") if isinstance(modifier, _MAPPINGS) else None
            raise InputError(
                f"{where}[{name if isinstance(name, str) else len(copies)!r}]: not a modifier with "
                "a name, a type that pyhf knows and that type's data"
            )
        seen.add((kind, name))
        copies.append(modifier)
    if len(seen) < len(copies):
        _refuse_repeats([f"{each['type']}/{each['name']}" for each in copies], f"{where}:")
    return copies


def _check_factors(sides: Mapping[str, Any], where: str) -> None:
    for side in ("lo", "hi"):
        if not _is_number(sides[side]):
            raise InputError(f"{where}.{side}: not a finite number")
        if sides[side] <= 0:
            raise InputError(f"{where}: hi and lo are factors, and must be positive")


def _check_config(config: Any, where: str) -> None:
    _check_keys(config, where := f"{where}.config", ("poi", "parameters"))
    if not isinstance(config["poi"], str):
        raise InputError(f"{where}.poi: not a name")
    for settings in _named(config, "parameters", where, ("name",), _SETTINGS, least=0):
        for key, values in settings.items():
            place = f"{where}.parameters[{settings['name']!r}].{key}"
            if key == "fixed" and not isinstance(values, bool):
                raise InputError(f"{place}: not true or false")
            if key in ("name", "fixed"):
                continue
            values = _items(values, place)
            if key == "bounds":
                ends = (end for pair in values for end in _items(pair, place, least=0))
                values = [end for end in ends if not (isinstance(end, float) and math.isinf(end))]
            if not all(map(_is_number, values)):
                raise InputError(f"{place}: not a finite number")


def _named(
    holder: Mapping[str, Any],
    key: str,
    where: str,
    required: tuple[str, ...],
    optional: tuple[str, ...] = (),
    least: int = 1,
) -> Any:
    """The list under `key`, once each of its items is seen to have a name and the right keys."""
    for index, item in enumerate(_items(holder[key], f"{where}.{key}", least)):
        _check_keys(item, f"{where}.{key}[{index}]", required, optional)
        if not isinstance(item["name"], str):
            raise InputError(f"{where}.{key}[{index}].name: not a name")
    return holder[key]


def _check_keys(
    node: Any, where: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> None:
    if not isinstance(node, _MAPPINGS):
        raise InputError(f"{where}: not an object with the keys {', '.join(required)}")
    for key in required:
        if key not in node:
            raise InputError(f"{where}: {key!r} is a required property")
    for key in node if len(node) > len(required) else ():
        if key not in required and key not in optional:
            raise InputError(f"{where}: {key!r:.100} is not a property that pyhf knows")


def _items(node: Any, where: str, least: int = 1) -> Any:
    if not isinstance(node, _SEQUENCES) or len(node) < least:
        raise InputError(f"{where}: not a list" + " of at least one item" * least)
    return node


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, float) or (isinstance(value, Real) and not isinstance(value, bool))
    return is_real and abs(value) < 1e300


def _finite(values: Any) -> np.ndarray | None:
    try:
        array = np.array(values)
    except ValueError:
        return None
    is_finite = array.dtype.kind in "iuf" and np.isfinite(array).all()
    return array.astype(np.float64, copy=False) if is_finite else None


def _numbers(values: Any, where: str) -> np.ndarray:
    array = _finite(values)
    if array is None or array.ndim != 1 or not array.size:
        raise InputError(f"{where}: not a flat list of finite numbers")
    return array


def _refuse_repeats(names: list[str], kind: str) -> None:
    if len(set(names)) < len(names):
        ((name, count),) = Counter(names).most_common(1)
        raise InputError(f"{kind} {name!r} appears {count} times: keep one, or rename the rest")
