"""A network's class probabilities or raw outputs, from the arrays that an analysis has.

A scorer names its model by a hash that is the same in every process, and loads it there on first
use. Until then it needs no GPU.
"""

import copy
import hashlib
import os
import threading
import warnings
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import awkward as ak
import numpy as np
import torch

from hcol.errors import InputError
from hcol.kernels.device import check_device_name
from hcol.learn.devices import Precision, check_precision
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.inputs import Clouds, rows_of
from hcol.learn.model_files import load_network
from hcol.learn.nested_lists import NestedLists, same_sizes
from hcol.learn.particle_net.network import ParticleNet
from hcol.learn.scoring import named_inputs
from hcol.learn.scoring.chunks import plan_padded, plan_unpadded, run_chunks
from hcol.learn.scoring.folded_net import FoldedRunner, can_fold
from hcol.learn.scoring.model_hashes import hash_files, hash_module
from hcol.learn.scoring.onnx_runner import OnnxRunner, is_exported_by_hcol
from hcol.learn.scoring.outputs import Outputs, checked_outputs
from hcol.learn.scoring.padding import Collection, PaddedInputs
from hcol.learn.scoring.preprocessing import Preprocessing
from hcol.learn.scoring.runners import Runner, TorchRunner
from hcol.stopwatch import phase

# A CPU is fastest on chunks that stay in its cache, a GPU on large ones.
_DEFAULT_BUDGETS = {"cpu": 16 << 20, "cuda": 4 << 30}
_POSITIONS = ("points", "features", "event_features")
_LOADING = threading.Lock()


class Scorer:
    """Class probabilities or raw outputs, one row for each event or jet, from a network.

    Call the scorer in one of four ways:

    - with `(features)`, events × features;
    - with `(points, features)`, jagged events × particles × numbers, and `event_features` if the
      model has such inputs;
    - with an array for each of the model's inputs, by name. Jagged ones are padded, and their masks
      are made;
    - with `preprocess`, with each of that file's variables by name, as jagged events × particles.

    It returns a float64 array, events × outputs. Arrays of events × jets × particles give an
    awkward array of events × jets × outputs. An event that is missing, has no particles or has a
    non-finite input is not scored: its row is NaN. A preprocess file replaces non-finite values.

    Args:
        model: A torch module, which is copied, or the path of an hcol model (`*.safetensors`) or of
            an ONNX file.
        device: "cpu" or "cuda". The GPU is needed only where the scorer is called.
        outputs: What the model gives; only hcol's own networks and files can do without it.
            "logits" go through softmax, and a single logit z gives [1 - σ(z), σ(z)].
            "probabilities" must lie in [0, 1], and a single one p gives [1 - p, p]. "raw" outputs,
            such as a regression's, are returned as they are, side by side. With a dict of these, by
            each output's name or position, the scorer returns a dict of arrays.
        preprocess: The path of weaver's preprocess.json, or its content. It says how variables are
            scaled, and where long jets are cut. A call that cuts any warns of their number.
        particle_axis: 2 if the model takes events × numbers × particles, as weaver's do, or 1 for
            events × particles × numbers. It is 2 unless an ONNX graph's shapes show otherwise.
        ignores_padding: True says that the amount of masked padding never changes the model's
            outputs. Jets are then padded only as far as their chunk needs, which is faster.
        precision: "float32", or on a GPU also "tf32" or "bf16", which are faster and round more.
        memory_budget: The bytes that one chunk of events may need. A chunk that runs out of memory
            is halved.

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
        outputs: Outputs | None = None,
        preprocess: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        particle_axis: Literal[1, 2] | None = None,
        ignores_padding: bool = False,
        precision: Precision = "float32",
        memory_budget: int | None = None,
    ) -> None:
        check_device_name(device)
        check_precision(precision, device)
        if particle_axis not in (1, 2, None):
            raise InputError(f"particle_axis must be 1 or 2, not {particle_axis!r}")
        if memory_budget is not None and not memory_budget >= 1:
            raise InputError(f"memory_budget must be a number of bytes, not {memory_budget!r}")
        self.device, self.precision = device, precision
        self.memory_budget = int(memory_budget or _DEFAULT_BUDGETS[device])
        self._runner: Runner | None = None
        self._model: torch.nn.Module | Path
        if isinstance(model, torch.nn.Module):
            self._model = copy.deepcopy(model).cpu()
            self._hash = hash_module(self._model)
        elif isinstance(model, str | os.PathLike):
            self._model = Path(model).resolve()
            self._hash = hash_files(self._model)
            if precision == "bf16" and self._model.suffix == ".onnx":
                raise InputError("an ONNX graph keeps its own types: use 'float32' or 'tf32'")
        else:
            raise InputError(f"model must be a torch module or a path, not {type(model).__name__}")
        known = _known_outputs(self._model)
        self._outputs = checked_outputs(known if outputs is None else outputs)
        self._stated = None if self._outputs == known else self._outputs
        self._preprocessing = None if preprocess is None else Preprocessing(preprocess)
        self._particle_axis, self._ignores_padding = particle_axis, ignores_padding

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names that the preprocess file gives to the model's outputs."""
        return self._preprocessing.output_names if self._preprocessing else ()

    def fingerprint(self) -> str:
        """Changes with all that decides the scores, and not when a file is moved."""
        settings = (
            self._preprocessing and self._preprocessing.fingerprint(),
            self._particle_axis,
            self._ignores_padding and "ignores padding",
            self.precision != "float32" and self.precision,
        )
        parts = [self._hash, self._stated, *filter(None, settings)]
        return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_runner": None}

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        scores, collections, _ = self._call(arrays, named)
        if cut := [
            f"{np.count_nonzero(each.cut):,} of {len(each.cut):,} jets were cut to their first "
            f"{each.lengths.most} entries of {each.name}"
            for each in collections
            if each.cut is not None
        ]:
            warnings.warn(
                f"{', and '.join(cut)}, as the preprocess file says. Scorer.with_cuts returns "
                "what was cut, and does not warn",
                stacklevel=2,
            )
        return scores

    def with_cuts(self, /, *arrays: Any, **named: Any) -> tuple[Any, dict[str, Any]]:
        """The same as calling the scorer, but what was cut is returned and not warned of.

        Returns:
            The scores, and for each collection, such as "pf" or "sv", the number of each jet's
            particles that lay beyond the preprocess file's length.
        """
        scores, collections, outer = self._call(arrays, named)
        cut = {c.name: np.zeros_like(c.sizes) if c.cut is None else c.cut for c in collections}
        return scores, _within(outer, cut)

    @phase("score")
    def score(self, inputs: Clouds) -> Any:
        """The same as calling the scorer, for particles that are already flat."""
        if self._preprocessing:
            raise InputError("this scorer has a preprocess file: call it with the variables")
        return self._score(inputs if inputs.is_packed() else inputs.take(np.arange(len(inputs))))

    @phase("score")
    def _call(
        self, arrays: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Any, list[Collection], list[np.ndarray]]:
        inputs, outer = self._read(arrays, {k: v for k, v in named.items() if v is not None})
        collections = inputs.collections if isinstance(inputs, PaddedInputs) else []
        return _within(outer, self._score(inputs)), collections, outer

    def _read(
        self, arrays: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Clouds | PaddedInputs, list[np.ndarray]]:
        """The inputs with one entry for each jet, and the sizes of any lists around the jets."""
        runner = self._loaded()
        model, network = runner.inputs, getattr(runner, "module", None)
        if self._preprocessing:
            variables, depth = self._preprocessing.read(_variables(arrays, named), model)
            variables, outer = _flattened(variables, depth)
            return self._preprocessing.padded(variables, model, self._particle_axis), outer
        is_ours = isinstance(network, ParticleNet | RoutedNetwork)
        # A model's own inputs may be called points and features too.
        by_position = "points" in named and named.keys() <= set(_POSITIONS)
        by_position &= is_ours or named.keys() != model.shapes.keys()
        if arrays or by_position:
            return self._read_by_position(arrays, named)
        if not named or isinstance(network, ParticleNet):
            raise InputError(f"call the scorer with {_usage(network)}")
        lists = {name: NestedLists.of(array, name) for name, array in named.items()}
        depth = max((own.ndim - 3 for own in lists.values() if own.sizes), default=0)
        lists, outer = _flattened(lists, depth)
        return named_inputs.from_names(lists, model, self._particle_axis), outer

    def _read_by_position(
        self, arrays: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[Clouds | PaddedInputs, list[np.ndarray]]:
        runner = self._loaded()
        network = getattr(runner, "module", None)
        if len(arrays) > len(_POSITIONS) or not named.keys() <= set(_POSITIONS[len(arrays) :]):
            raise InputError(f"call the scorer with {_usage(network)}")
        given = dict(zip(_POSITIONS, arrays, strict=False)) | named
        if given.get("features") is None:
            if given.get("event_features") is not None:
                raise InputError("event_features go with (points, features)")
            if isinstance(network, ParticleNet):
                raise InputError(f"this model takes particles: call it with {_usage(network)}")
            rows = NestedLists.of(given["points"], "features")
            lists, outer = _flattened({"features": rows}, rows.ndim - 2 if rows.sizes else 0)
            return named_inputs.from_rows(
                rows_of(lists["features"], "features"), runner.inputs
            ), outer
        lists = {n: NestedLists.of(array, n) for n, array in given.items() if array is not None}
        lists, outer = _flattened(lists, lists["features"].ndim - 3)
        return Clouds.of(lists.get("points"), lists["features"], lists.get("event_features")), outer

    def _score(self, inputs: Clouds | PaddedInputs) -> Any:
        runner, outputs = self._loaded(), self._outputs
        network = getattr(runner, "module", None)
        if isinstance(network, ParticleNet):
            clouds = inputs if isinstance(inputs, Clouds) else named_inputs.as_clouds(inputs)
            plan = plan_unpadded(clouds, runner, self.memory_budget)
        else:
            if isinstance(inputs, Clouds):
                inputs = named_inputs.from_clouds(inputs, runner.inputs, self._particle_axis)
            if isinstance(network, RoutedNetwork):
                _require_columns(inputs, network.config["n_columns"])
            plan = plan_padded(inputs, runner, outputs, self.memory_budget, self._ignores_padding)
        scores = run_chunks(runner, plan, outputs, len(inputs))
        return scores[0] if isinstance(outputs, str) else dict(zip(outputs, scores, strict=True))

    def _loaded(self) -> Runner:
        with _LOADING:
            if self._runner:
                return self._runner
            if isinstance(self._model, Path):
                self._runner = _load(self._model, self._hash, self.device, self.precision)
            else:
                # The module that travels in a pickle stays on the CPU.
                module = self._model if self.device == "cpu" else copy.deepcopy(self._model)
                self._runner = _torch_runner(module, self.device, self.precision)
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


@lru_cache(maxsize=32)
def _load(path: Path, expected_hash: str, device: str, precision: Precision) -> Runner:
    """Cached, so that a worker loads a model once however many tasks carry its scorer."""
    if path.suffix == ".onnx":
        runner: Runner = OnnxRunner(path, device, precision)
    else:
        runner = _torch_runner(load_network(path), device, precision)
    if hash_files(path) != expected_hash:
        raise InputError(f"{path} has changed since its Scorer was made: make the Scorer again")
    return runner


def _torch_runner(module: Any, device: str, precision: Precision) -> Runner:
    if device == "cpu" and can_fold(module):
        return FoldedRunner(module)
    return TorchRunner(module, device, precision)


def _usage(network: Any) -> str:
    if isinstance(network, ParticleNet):
        return "(points, features), and event_features if it has any"
    return "(features), with (points, features), or with all of the model's inputs by name"


def _require_columns(inputs: PaddedInputs, columns: Any) -> None:
    """hcol's dense networks would broadcast a single column without a word."""
    if [getattr(given, "shape", ())[1:] for given in inputs.inputs.values()] != [(columns,)]:
        raise InputError(f"this model takes one array, events x {columns} features")


def _variables(arrays: tuple[Any, ...], named: dict[str, Any]) -> Mapping[str, Any]:
    """Variables are given by name, or as the fields of dicts and of arrays of records."""
    found: dict[str, Any] = {}
    for table in (*arrays, named):
        if isinstance(table, ak.Array) and table.fields:
            table = {field: table[field] for field in table.fields}
        if not isinstance(table, Mapping):
            raise InputError("with a preprocess file, give each variable by its name in that file")
        if twice := found.keys() & table.keys():
            raise InputError(f"{min(twice)} was given twice")
        found.update(table)
    return found


def _flattened(
    arrays: dict[str, NestedLists], depth: int
) -> tuple[dict[str, NestedLists], list[np.ndarray]]:
    """Take off `depth` levels of lists, such as the events around jets, and give their sizes."""
    outer: list[np.ndarray] = []
    for _ in range(depth):
        shape = "grouped by event, as the other arrays are"
        arrays = {
            name: own.shaped(max(len(own.sizes), 1), max(own.ndim, 2), name, shape)
            for name, own in arrays.items()
        }
        first, *others = arrays
        for name in others:
            if not same_sizes(arrays[name].sizes[0], arrays[first].sizes[0]):
                raise InputError(f"{first} and {name} must have the same jets in every event")
        outer.append(arrays[first].sizes[0])
        arrays = {name: own.inner() for name, own in arrays.items()}
    return arrays, outer


def _within(outer: list[np.ndarray], result: Any) -> Any:
    """Put back the lists that `_flattened` took off."""
    if outer and isinstance(result, dict):
        return {key: _within(outer, own) for key, own in result.items()}
    for sizes in reversed(outer):
        result = ak.unflatten(result, sizes)
    return result
