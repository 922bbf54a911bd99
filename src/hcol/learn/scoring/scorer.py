"""A network's class probabilities or raw outputs, in chunks that fit in memory.

A scorer names its model by a hash that is the same in every process, and loads it there on first
use. `runners` calls the model.
"""

import copy
import hashlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Literal, get_args

import numpy as np
import torch

from hcol.errors import HcolError, InputError
from hcol.files import sha256_of
from hcol.learn.devices import torch_device
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.inputs import Clouds, Rows
from hcol.learn.model_files import load_network
from hcol.learn.particle_net.network import ParticleNet
from hcol.learn.scoring.runners import (
    Inputs,
    OnnxRunner,
    Runner,
    is_exported_by_hcol,
    onnx_files,
    torch_runner,
)
from hcol.stopwatch import phase

Outputs = Literal["raw", "logits", "probabilities"]

# A CPU is fastest on chunks that stay in its cache, a GPU on large ones.
_DEFAULT_BUDGETS = {"cpu": 16 << 20, "cuda": 2 << 30}
_LOADING = threading.Lock()
_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
_MAX_DEPTH = 8


class Scorer:
    """Class probabilities or raw outputs, one row for each event, from a network.

    Call the scorer with `(features)`, events × features, or with `(points, features)`, jagged
    events × particles × numbers, and `event_features` if the model has such inputs. It returns a
    float64 array, events × outputs. An event with no particles or with a non-finite input is not
    scored: its row is NaN.

    Args:
        model: A torch module, which is copied, or the path of an hcol model (`*.safetensors`) or of
            an ONNX file.
        device: "cpu" or "cuda".
        memory_budget: The bytes that one chunk of events may need. A chunk that runs out of memory
            is halved.
        outputs: What the model gives; only hcol's own networks and files can do without it.
            "logits" go through softmax, and a single logit z gives [1 - σ(z), σ(z)].
            "probabilities" must lie in [0, 1], and a single one p gives [1 - p, p]. "raw" outputs,
            such as a regression's, are returned as they are.

    >>> network = torch.nn.Linear(2, 3, bias=False)
    >>> Scorer(network, outputs="logits")([[0.0, 0.0], [1.0, float("nan")]]).round(3)
    array([[0.333, 0.333, 0.333],
           [  nan,   nan,   nan]])
    """

    def __init__(
        self,
        model: torch.nn.Module | str | os.PathLike[str],
        device: str = "cpu",
        *,
        memory_budget: int | None = None,
        outputs: Outputs | None = None,
    ) -> None:
        torch_device(device)
        if outputs not in (None, *get_args(Outputs)):
            raise InputError(f"outputs must be 'raw', 'logits' or 'probabilities', not {outputs!r}")
        if memory_budget is not None and not memory_budget >= 1:
            raise InputError(f"memory_budget must be a number of bytes, not {memory_budget!r}")
        self.device = device
        self.memory_budget = int(memory_budget or _DEFAULT_BUDGETS[device])
        self._runner: Runner | None = None
        self._model: torch.nn.Module | Path
        if isinstance(model, torch.nn.Module):
            self._model = copy.deepcopy(model).cpu()
            self._hash = _hash_module(self._model)
        elif isinstance(model, str | os.PathLike):
            self._model = Path(model).resolve()
            self._hash = _hash_files(self._model)
        else:
            raise InputError(f"model must be a torch module or a path, not {type(model).__name__}")
        known = _known_outputs(self._model)
        if not (outputs := outputs or known):
            raise InputError(
                "say what this model gives: outputs='logits' for scores that still need a softmax "
                "or a sigmoid, outputs='probabilities' for those that have had one, or "
                "outputs='raw' for numbers to return as they are, such as a regression's"
            )
        self._outputs: Outputs = outputs
        self._stated = None if outputs == known else outputs

    def fingerprint(self) -> str:
        """Changes when the model or `outputs` does, and not when the model is moved."""
        return hashlib.sha256(f"{self._hash} {self._stated}".encode()).hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_runner": None}

    @phase("score")
    def __call__(self, points: Any, features: Any = None, event_features: Any = None) -> np.ndarray:
        if features is not None:
            return self.score(Clouds.of(points, features, event_features))
        if event_features is not None:
            raise InputError("event_features go with (points, features)")
        return self.score(Rows.of(points))

    @phase("score")
    def score(self, inputs: Inputs) -> np.ndarray:
        """The same as calling the scorer, for inputs that are already flat."""
        runner = self._loaded()
        plan = runner.plan(inputs, np.flatnonzero(inputs.usable()), self.memory_budget)
        scores = None
        for events, raw in _run_halving(runner, inputs, plan):
            values = raw if self._outputs == "raw" else _probabilities(raw, self._outputs)
            if scores is None:
                scores = np.full((len(inputs), values.shape[1]), np.nan)
            scores[events] = values
        if scores is None:
            least = 1 if self._outputs == "raw" else 2
            return np.full((len(inputs), max(least, runner.output_width(inputs))), np.nan)
        return scores

    def _loaded(self) -> Runner:
        with _LOADING:
            if self._runner:
                return self._runner
            if isinstance(self._model, Path):
                self._runner = _load(self._model, self._hash, self.device)
            else:
                # The module that travels in a pickle stays on the CPU.
                module = self._model if self.device == "cpu" else copy.deepcopy(self._model)
                self._runner = torch_runner(module, self.device)
            return self._runner


def _known_outputs(model: torch.nn.Module | Path) -> Outputs | None:
    if not isinstance(model, Path):
        # Not a subclass, which may end in anything.
        is_ours = type(model) is RoutedNetwork or (
            type(model) is ParticleNet and model.gives_logits
        )
        return "logits" if is_ours else None
    if model.suffix == ".safetensors":
        return "logits"
    return "probabilities" if is_exported_by_hcol(model) else None


def _run_halving(
    runner: Runner, inputs: Inputs, plan: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each chunk's events and raw outputs. Out of memory, halve the chunks left and go on."""
    left = deque(plan)
    while left:
        try:
            for raw in runner.run(inputs.take(events) for events in list(left)):
                if len(raw) != len(left[0]) or raw.ndim > 2:
                    raise InputError(
                        f"the model must give events x outputs, but gave shape {raw.shape} for "
                        f"{len(left[0])} events"
                    )
                yield left.popleft(), raw.reshape(len(raw), -1)
        except (MemoryError, torch.OutOfMemoryError) as error:
            if all(len(events) == 1 for events in left):
                raise HcolError(f"one event alone does not fit in memory: {error}") from error
            halves = (half for events in left for half in np.array_split(events, 2))
            left = deque(half for half in halves if len(half))


def class_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """Events x classes, from events x logits. One logit stands for two classes."""
    if logits.shape[1] == 1:
        return torch.cat([-logits, logits], dim=1).sigmoid()
    return logits.softmax(dim=1)


def _probabilities(raw: np.ndarray, outputs: Outputs) -> np.ndarray:
    # In float64, so that scores near 1 stay distinct.
    values = torch.tensor(raw, dtype=torch.float64)
    if outputs == "logits":
        return class_probabilities(values).numpy()
    if ((raw < 0) | (raw > 1)).any():
        raise InputError("the model gave values outside [0, 1]: pass outputs='logits' or 'raw'")
    return (torch.cat([1 - values, values], dim=1) if raw.shape[1] == 1 else values).numpy()


@lru_cache(maxsize=32)
def _load(path: Path, expected_hash: str, device: str) -> Runner:
    """Cached, so that a worker loads a model once however many tasks carry its scorer."""
    is_onnx = path.suffix == ".onnx"
    runner = OnnxRunner(path, device) if is_onnx else torch_runner(load_network(path), device)
    if _hash_files(path) != expected_hash:
        raise InputError(f"{path} has changed since its Scorer was made: make the Scorer again")
    return runner


def _hash_files(path: Path) -> str:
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


def _hash_module(module: torch.nn.Module) -> str:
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
