"""How `Scorer` calls an ONNX graph, through onnxruntime on either device."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError, UnavailableError, import_extra
from hcol.files import at_hand, together_at_hand
from hcol.learn.devices import Precision
from hcol.learn.scoring.edge_conv_graphs import rewrite_edge_convs
from hcol.learn.scoring.named_inputs import ModelInputs
from hcol.learn.scoring.outputs import Outputs, chosen_outputs, rows_for
from hcol.learn.scoring.padding import Feed, Shape
from hcol.learn.scoring.runners import Runner

#: The key and value in the metadata of a graph that `export_onnx` wrote.
EXPORT_NOTE = ("hcol.outputs", "probabilities")
_FLOATS = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = _FLOATS | {f"tensor({name})": name for name in ("bool", *_INTEGERS)}
_OUT_OF_MEMORY = ("Failed to allocate memory", "bad_alloc", "out of memory", "ALLOC_FAILED")
_CUDA = "CUDAExecutionProvider"


class OnnxRunner(Runner):
    """A graph's session. Its inputs are fed by name, in the types that it declares."""

    def __init__(self, path: Path, device: str, precision: Precision) -> None:
        super().__init__(precision)
        self.path, self.mixes_lengths = path, device == "cuda"
        model = _onnx_model(path)
        weights = model.graph.initializer
        self.width = max((size for weight in weights for size in weight.dims), default=1)
        has_files = any(weight.external_data for weight in weights)
        stored = together_at_hand([path, *(onnx_files(path) if has_files else ())])[0]
        is_rewritten = not has_files and rewrite_edge_convs(model) > 0
        source = model.SerializeToString() if is_rewritten else stored
        self.session = _session(source, path, device, precision)
        #: onnxruntime would log each error that it also raises, those of trials too.
        self.quietly = import_extra("onnxruntime", "onnx").RunOptions()
        self.quietly.log_severity_level = 4
        nodes = self.session.get_inputs()
        self.types = {node.name: np.dtype(_TYPES.get(node.type, "f4")) for node in nodes}
        shapes = {node.name: _shape(node.shape) for node in nodes}
        self.inputs = ModelInputs(shapes, tuple(shapes), is_graph=True)
        #: The number of events that the graph demands, if it does.
        self.batch = next((shape[0] for shape in shapes.values() if shape and shape[0]), None)
        outputs = self.session.get_outputs()
        self.floating = {node.name: node.type in _FLOATS for node in outputs if node.type in _TYPES}

    def run(self, feeds: Iterable[Feed], outputs: Outputs) -> Iterator[list[np.ndarray]]:
        names = chosen_outputs(outputs, self.floating, first_will_do=True)
        for feed in feeds:
            assert isinstance(feed, Mapping)
            feed = {name: self._typed(name, array) for name, array in feed.items()}
            yield self._run_in_batches(names, feed) if self.batch else self._run(names, feed)

    def _typed(self, name: str, array: np.ndarray) -> np.ndarray:
        wanted = self.types[name]
        if array.dtype == wanted:
            return array
        typed = array.astype(wanted)
        if wanted.kind in "iu" and not np.array_equal(typed, array):
            raise InputError(f"{self.path} takes {name} as {wanted}, which cannot hold its values")
        return typed

    def _run_in_batches(self, names: list[str], feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The last batch is filled up with events from the first."""
        assert self.batch
        count, parts = len(next(iter(feed.values()))), []
        for start in range(0, count, self.batch):
            events = np.arange(start, start + self.batch) % count
            results = self._run(names, {name: array[events] for name, array in feed.items()})
            parts.append([rows_for(self.batch, result) for result in results])
        return [np.concatenate(results)[:count] for results in zip(*parts, strict=True)]

    def _run(self, names: list[str], feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            return self.session.run(names, feed, self.quietly)
        except Exception as error:  # onnxruntime's errors share no narrower base.
            if any(sign in str(error) for sign in _OUT_OF_MEMORY):
                raise MemoryError(str(error)) from error
            wanted, given = self.inputs.shapes, {name: array.shape for name, array in feed.items()}
            if not all(_fits(given[name], shape) for name, shape in wanted.items()):
                raise InputError(
                    f"{self.path} takes inputs of shapes {wanted}, not {given}"
                ) from error
            raise InputError(f"{self.path} failed on inputs of shapes {given}: {error}") from error


def _shape(declared: list[Any]) -> Shape:
    return tuple(size if isinstance(size, int) and size > 0 else None for size in declared) or None


def _fits(given: tuple[int, ...], wanted: Shape) -> bool:
    return wanted is None or (
        len(given) == len(wanted)
        and all(want in (None, size) for size, want in zip(given, wanted, strict=True))
    )


def _session(model: Path | bytes, path: Path, device: str, precision: Precision) -> Any:
    runtime = import_extra("onnxruntime", "onnx" if device == "cpu" else "onnx-cuda")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    provider = _cuda_provider(runtime, precision) if device == "cuda" else "CPUExecutionProvider"
    try:
        session = runtime.InferenceSession(model, options, [provider], enable_fallback=False)
    except Exception as error:
        if device == "cuda" and "CUDA failure" in str(error):
            raise UnavailableError(f"onnxruntime cannot use the GPU: {error}") from error
        raise InputError(f"onnxruntime cannot load {path}: {error}") from error
    # If CUDA's libraries do not load, onnxruntime only logs that, and goes on with the CPU.
    if device == "cuda" and _CUDA not in session.get_providers():
        raise UnavailableError(
            f"onnxruntime-gpu {runtime.__version__} could not start CUDA, and has logged why. It "
            "needs a GPU, and the libraries that come with a build of torch for the same CUDA "
            "version: hcol[onnx-cuda] is for CUDA 13, and hcol[onnx-cuda12] for CUDA 12"
        )
    return session


def _cuda_provider(runtime: Any, precision: Precision) -> tuple[str, dict[str, Any]]:
    if _CUDA not in runtime.get_available_providers():
        raise UnavailableError(
            "this onnxruntime is the build for CPUs, which cannot be installed beside the one for "
            "GPUs. Run `pip uninstall onnxruntime onnxruntime-gpu`, and then install "
            "hcol[onnx-cuda] for CUDA 13 or hcol[onnx-cuda12] for CUDA 12; or use the device 'cpu'"
        )
    runtime.preload_dlls()
    # onnxruntime's defaults are TF32, and to time every kind of convolution for each new shape.
    return _CUDA, {"use_tf32": int(precision == "tf32"), "cudnn_conv_algo_search": "HEURISTIC"}


def onnx_files(path: Path) -> list[Path]:
    """The graph's file, and any beside it that hold its weights."""
    weights = _onnx_model(path).graph.initializer
    entries = (entry for weight in weights for entry in weight.external_data)
    return [path, *sorted({path.parent / e.value for e in entries if e.key == "location"})]


def is_exported_by_hcol(path: Path) -> bool:
    model = _onnx_model(path)
    if any((note.key, note.value) == EXPORT_NOTE for note in model.metadata_props):
        return True
    # hcol 0.1 left no note, but torch's note on the last node names the class that it exported.
    graph = model.graph
    output = graph.output[0].name if len(graph.output) == 1 else None
    last = [node for node in graph.node if output in node.output]
    notes = (note.value for node in last for note in node.metadata_props)
    return any("hcol.learn.onnx_export._WithProbabilities" in note for note in notes)


def _onnx_model(path: Path) -> Any:
    onnx = import_extra("onnx", "onnx")
    try:
        return onnx.load(at_hand(path), load_external_data=False)
    except import_extra("google.protobuf.message", "onnx").DecodeError as error:
        raise InputError(f"{path} is not an ONNX model: {error}") from error
