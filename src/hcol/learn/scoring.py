"""Class probabilities from a network, in chunks that fit in memory."""

import copy
import hashlib
import os
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from hcol.errors import HcolError, InputError
from hcol.files import sha256_of
from hcol.learn.devices import torch_device
from hcol.learn.inputs import Clouds, Rows
from hcol.learn.model_files import load_network
from hcol.learn.onnx_runner import OnnxRunner, onnx_files
from hcol.learn.runners import Inputs, Runner, torch_runner
from hcol.stopwatch import phase

Outputs = Literal["logits", "probabilities"]

# A CPU is fastest on chunks that stay in its cache, a GPU on large ones.
_DEFAULT_BUDGETS = {"cpu": 16 << 20, "cuda": 2 << 30}
_LOADING = threading.Lock()


class Scorer:
    """Class probabilities, events x classes, from a torch module or a model file.

    `model` is a torch module (it is copied), an hcol model (`*.safetensors`) or an ONNX file.
    Call the scorer with `(features)`, events x features, or with `(points, features)`, jagged
    events x particles x numbers, and `event_features` if the model has such inputs. An event with
    no particles or with a non-finite input is not scored: its row is NaN.

    Logits go through softmax; a single logit z gives [1 - σ(z), σ(z)], and a single probability p
    gives [1 - p, p]. Without `outputs`, a model is probed once: values outside [0, 1] are logits,
    a softmax's or a sigmoid's are probabilities, and any others are refused until it is set.

    `memory_budget` is the bytes that one chunk may need. A chunk that runs out of memory is halved.

    >>> network = torch.nn.Linear(2, 3, bias=False)
    >>> Scorer(network)([[0.0, 0.0], [1.0, float("nan")]]).round(3)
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
        if outputs not in (None, "logits", "probabilities"):
            raise InputError(f"outputs must be 'logits' or 'probabilities', not {outputs!r}")
        if memory_budget is not None and not memory_budget >= 1:
            raise InputError(f"memory_budget must be a number of bytes, not {memory_budget!r}")
        self.device = device
        self.memory_budget = int(memory_budget or _DEFAULT_BUDGETS[device])
        self._runner: Runner | None = None
        self._model: torch.nn.Module | Path
        if isinstance(model, torch.nn.Module):
            self._model = copy.deepcopy(model).cpu()
            self._hash = _hash_module(self._model)
            is_ours = type(model).__module__.startswith("hcol.")
        elif isinstance(model, str | os.PathLike):
            self._model = Path(model).resolve()
            self._hash = _hash_files(self._model)
            is_ours = self._model.suffix == ".safetensors"
        else:
            raise InputError(f"model must be a torch module or a path, not {type(model).__name__}")
        self._stated = outputs
        self._outputs = outputs or ("logits" if is_ours else None)

    def fingerprint(self) -> str:
        """Changes when the model does, and not when it is moved."""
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
            self._outputs = self._outputs or _kind_of_outputs(runner, inputs.take(events), raw)
            probabilities = _probabilities(raw, self._outputs)
            if scores is None:
                scores = np.full((len(inputs), probabilities.shape[1]), np.nan)
            scores[events] = probabilities
        if scores is None:
            return np.full((len(inputs), max(2, runner.output_width(inputs))), np.nan)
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
                        f"the model must give events x classes, but gave shape {raw.shape} for "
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
    if not _in_unit_range(raw):
        raise InputError("the model gave values outside [0, 1]: pass outputs='logits'")
    return (torch.cat([1 - values, values], dim=1) if raw.shape[1] == 1 else values).numpy()


def _in_unit_range(raw: np.ndarray) -> bool:
    return not ((raw < 0) | (raw > 1)).any()


def _kind_of_outputs(runner: Runner, chunk: Inputs, raw: np.ndarray) -> Outputs:
    if not _in_unit_range(raw):
        return "logits"
    # A few logits can look like probabilities by chance, but not on inputs of every size.
    rng = np.random.default_rng(0)
    probe = chunk.take(np.zeros(32, np.int64))
    noise = rng.normal(size=probe.features.shape) * np.logspace(-1, 3, len(probe.features))[:, None]
    probe = replace(probe, features=noise.astype(np.float32))
    plan = runner.plan(probe, np.arange(len(probe)), _DEFAULT_BUDGETS["cpu"])
    raw = np.concatenate([raw, *(more for _, more in _run_halving(runner, probe, plan))])
    raw = raw[~np.isnan(raw).any(axis=1)]
    if not _in_unit_range(raw):
        return "logits"
    if raw.shape[1] == 1:
        # A sigmoid is driven to its limits by the largest inputs.
        are_probabilities = len(np.unique(raw)) > 1 and (abs(raw - 0.5) > 0.499).any()
    else:
        are_probabilities = len(raw) > 0 and (abs(raw.sum(axis=1) - 1) < 0.01).all()
    if are_probabilities:
        return "probabilities"
    raise InputError(
        "the model's outputs all lie in [0, 1], so they may be probabilities already: pass "
        "outputs='probabilities' or outputs='logits'"
    )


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
    digest = hashlib.sha256(f"{module} {getattr(module, 'config', '')}".encode())
    for name, tensor in module.state_dict().items():
        if isinstance(tensor, torch.Tensor):
            digest.update(name.encode())
            digest.update(tensor.flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
