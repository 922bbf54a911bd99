"""Histograms, numbers, arrays and containers of them on disk, with no pickle."""

import re
import sys
import zlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from hcol.borrowing import beside
from hcol.errors import InputError
from hcol.files import atomic_path

__all__ = ["load_output", "save_output"]

#: Version 1 kept a histogram's bins in another form, and is still read.
FORMAT_VERSION = 2
_MAGIC = b"hcol-output\n"
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, list, set, dict)}
_COFFEA = "coffea.processor.accumulator"
_METHODS = "coffea.nanoevents.methods."
_BEHAVIOURS = ("vector", "candidate", "nanoaod", "delphes", "physlite", "edm4hep", "fcc")


def save_output(path: Path, output: Any) -> None:
    """Write histograms, numbers, arrays and containers of them, whole or not at all.

    Args:
        path: The file, by convention `NAME.hcol`.
        output: What `load_output` is to give back, equal and of the same types.
    """
    packed = msgpack.packb([FORMAT_VERSION, _encode(output, "output")])
    with atomic_path(path) as partial:
        partial.write_bytes(_MAGIC + zlib.compress(packed, 1))


def load_output(path: Path) -> Any:
    """Read what `save_output` wrote. Nothing that the file names is ever imported or called.

    Args:
        path: A study's `*.hcol` file, or a checkpoint's chunk.

    Returns:
        What was saved.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_output(Path(folder, "a.hcol"), {"pt": np.arange(3)})
    ...     load_output(Path(folder, "a.hcol"))
    {'pt': array([0, 1, 2])}
    """
    try:
        content = beside(path, path.read_bytes)
        if not content.startswith(_MAGIC):
            raise ValueError("hcol did not write it")
        version, encoded = msgpack.unpackb(zlib.decompress(content[len(_MAGIC) :]))
        if version not in (1, FORMAT_VERSION):
            raise ValueError(f"its format is version {version}")
        return _decode(encoded)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, zlib.error) as error:
        raise InputError(f"{path} is not an output that this hcol can load: {error}") from error


def _encode(value: Any, where: str) -> Any:
    """A msgpack scalar, or a list of a tag and its arguments."""
    kind, name = type(value), type(value).__name__
    if kind is int and not -(2**63) <= value < 2**63:
        return ["int", str(value)]
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if kind is complex:
        return ["complex", value.real, value.imag]
    if kind is np.ndarray or isinstance(value, np.generic):
        if not value.dtype.hasobject:
            tag = "array" if kind is np.ndarray else "scalar"
            descr = _encode(np.lib.format.dtype_to_descr(value.dtype), where)
            return [tag, descr, value.shape, value.tobytes()]
    elif kind in _COLLECTIONS.values():
        return [name, *(_encode(item, f"{where}[...]") for item in value)]
    elif kind in _MAPPINGS.values():
        pairs = ((_encode(k, where), _encode(v, f"{where}[{k!r}]")) for k, v in value.items())
        return [name, *(item for pair in pairs for item in pair)]
    elif (awkward := sys.modules.get("awkward")) and isinstance(value, awkward.Array):
        form, length, buffers = awkward.to_buffers(awkward.to_packed(value))
        attrs = {key: item for key, item in value.attrs.items() if not key.startswith("@")}
        stored = form.to_json(), length, buffers, _behaviours_of(value), attrs
        return ["Array", *(_encode(part, where) for part in stored)]
    elif (parts := _parts_of(value)) is not None:
        return [name, *(_encode(part, where) for part in parts)]
    raise InputError(
        f"{where} is a {name}, which cannot be kept in a checkpoint: return histograms, numbers, "
        "arrays, and dicts, lists and sets of them, or run without a checkpoint"
    )


def _parts_of(value: Any) -> list[Any] | None:
    """The arguments from which the builder of this value's class makes it again."""
    kind, name = type(value), type(value).__name__
    package = kind.__module__.partition(".")[0]
    if package not in ("collections", "coffea", "hist", "boost_histogram"):
        return None
    factory = next(
        (n for n, f in _FACTORIES.items() if f is getattr(value, "default_factory", 0)), 0
    )
    match name:
        case "defaultdict" | "defaultdict_accumulator" if factory:
            return [factory, dict(value)]
        case "value_accumulator" if factory:
            return [factory, value.value]
        case "column_accumulator":
            return [value.value]
        case "dict_accumulator":
            return [dict(value)]
        case "list_accumulator" | "set_accumulator":
            return [list(value)]
        case "WeightStatistics":
            return [value.sumw, value.sumw2, value.minw, value.maxw, value.n]
        case "LumiList":
            return [value.array]
        case "Hist" | "NamedHist" | "Histogram":
            from hcol.engine.stored_histograms import describe_histogram

            return [describe_histogram(value)]
    return None


def _behaviours_of(array: Any) -> list[str]:
    """Which of coffea's modules give an array's records their methods. Code cannot be stored."""
    named = set(re.findall(r'"__(?:record|list)__": "(.*?)"', array.layout.form.to_json()))
    methods = {key: value for key, value in (array.behavior or {}).items() if key in named}
    if not methods:
        return []
    for name in _BEHAVIOURS:
        behavior = getattr(sys.modules.get(_METHODS + name), "behavior", {})
        if methods.items() <= behavior.items():
            return [name]
    raise InputError(
        f"an array of {', '.join(sorted(methods))} would come back from a checkpoint without its "
        "methods: return it with plain records (ak.without_parameters), or run without a checkpoint"
    )


def _array(
    form: str, length: int, buffers: Any, behaviours: Sequence[str] = (), attrs: Any = None
) -> Any:
    known = [name for name in behaviours if name in _BEHAVIOURS]
    behavior = import_module(_METHODS + known[0]).behavior if known else None
    return import_module("awkward").from_buffers(
        form, length, buffers, behavior=behavior, attrs=attrs
    )


def _lumi_list(array: np.ndarray) -> Any:
    sections = import_module("coffea.lumi_tools").LumiList(delayed=False)
    sections.array = array
    return sections


def _decode(encoded: Any) -> Any:
    if not isinstance(encoded, list):
        return encoded
    tag, *parts = encoded
    if tag in ("array", "scalar"):
        descr, shape, data = parts
        dtype = np.lib.format.descr_to_dtype(_decode(descr))
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        return array if tag == "array" else array[()]
    parts = [_decode(part) for part in parts]
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](parts)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(zip(parts[::2], parts[1::2], strict=True)))
    return _builder(tag)(*parts)


def _builder(tag: str) -> Callable[..., Any]:
    match tag:
        case "int":
            return int
        case "complex":
            return complex
        case "defaultdict":
            return lambda factory, items: defaultdict(_FACTORIES[factory], items)
        case "defaultdict_accumulator" | "value_accumulator":
            kind = getattr(import_module(_COFFEA), tag)
            return lambda factory, content: kind(_FACTORIES[factory], content)
        case "column_accumulator" | "dict_accumulator" | "list_accumulator" | "set_accumulator":
            return getattr(import_module(_COFFEA), tag)
        case "Hist" | "NamedHist" | "Histogram":
            from hcol.engine.stored_histograms import build_histogram

            return lambda description: build_histogram(tag, description)
        case "Array":
            return _array
        case "WeightStatistics":
            return import_module("coffea.analysis_tools").WeightStatistics
        case "LumiList":
            return _lumi_list
    raise ValueError(f"it holds an unknown kind of value, {tag!r}")
