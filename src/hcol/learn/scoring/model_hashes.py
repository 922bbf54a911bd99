"""A hash of a model that is the same in every process, and changes when the model does."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError
from hcol.files import sha256_of
from hcol.learn.scoring.onnx_runner import onnx_files

_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
_MAX_DEPTH = 8


def hash_files(path: Path) -> str:
    if path.suffix not in (".onnx", ".safetensors"):
        raise InputError(
            f"{path} is neither an hcol model (.safetensors) nor an ONNX file (.onnx); for "
            "weaver's weights, pass hcol.ParticleNet.from_weaver(path)"
        )
    try:
        files = onnx_files(path) if path.suffix == ".onnx" else [path, path.with_suffix(".json")]
        return " ".join(map(sha256_of, files))
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error}") from error


def hash_module(module: torch.nn.Module) -> str:
    """Covers the layers and weights, and the methods and attributes of the user's own classes."""
    digest = hashlib.sha256(f"{module} {getattr(module, 'config', '')}".encode())
    for name, tensor in module.state_dict().items():
        if isinstance(tensor, torch.Tensor):
            digest.update(name.encode())
            digest.update(_bytes_of(tensor))
    for part in module.modules():
        for piece in _pieces(_beyond_weights(part), _MAX_DEPTH):
            digest.update(piece)
    return digest.hexdigest()


def _beyond_weights(module: torch.nn.Module) -> list[Any]:
    if isinstance(module, torch.jit.ScriptModule):
        return [getattr(module, "code", "")]
    classes = [
        kind
        for kind in type(module).__mro__[:-1]
        if not kind.__module__.startswith(("torch.", "hcol."))
    ]
    if not classes:
        return []
    spaces = [*map(vars, classes), vars(module), dict(module.named_buffers(recurse=False))]
    return [
        (name, value)
        for space in spaces
        for name, value in space.items()
        if name not in _TORCHS_OWN and not name.startswith("__")
    ]


def _pieces(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield _bytes_of(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, str | bytes | int | float | np.generic | None):
        yield repr(value).encode()
    elif depth:
        for part in _parts(value):
            yield from _pieces(part, depth - 1)


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, FunctionType):
        return value.__code__, value.__defaults__
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    # A built-in function by its name, and an object such as a configuration by its attributes.
    name = getattr(value, "__name__", None)
    return [name] if name else getattr(value, "__dict__", {}).items()


def _bytes_of(tensor: torch.Tensor) -> Any:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
