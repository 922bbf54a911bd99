"""How `Scorer` calls each kind of model, a torch module or an ONNX graph, on chunks of events."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError, UnavailableError, import_extra
from hcol.learn.devices import torch_device
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.inputs import Clouds, Rows, runs_within
from hcol.learn.particle_net.network import ParticleNet

Inputs = Rows | Clouds

# Padding depends on the event alone, so its score cannot depend on its chunk.
_PADDING_STEP = 32
# A foreign model is taken to keep this many neighbours, and this many layers alive at once.
_NEIGHBOURS = 16
_LIVE_LAYERS = 3
#: The key and value in the metadata of a graph that `export_onnx` wrote.
EXPORT_NOTE = ("hcol.outputs", "probabilities")
_FLOATS = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}


class Runner(ABC):
    """A loaded model. Unless a subclass knows better, it takes clouds padded as weaver does."""

    #: The most numbers in one layer, per event or per particle.
    width: int

    @abstractmethod
    def run(self, chunks: Iterator[Inputs]) -> Iterator[np.ndarray]:
        """The model's raw output for each chunk, in order."""

    def plan(self, inputs: Inputs, events: np.ndarray, budget: int) -> list[np.ndarray]:
        """Share `events` into chunks that should each need at most `budget` bytes."""
        row_bytes = 4 * (_LIVE_LAYERS * self.width + inputs.features.shape[1])
        if isinstance(inputs, Rows):
            return _split(events, budget // row_bytes)
        lengths = self.padded_lengths(inputs.sizes[events])
        return [
            chunk
            for length in np.unique(lengths).tolist()
            for chunk in _split(
                events[lengths == length],
                budget // (length * (_NEIGHBOURS * row_bytes + 4 * _LIVE_LAYERS * length)),
            )
        ]

    def output_width(self, inputs: Inputs) -> int:
        """How many numbers the model gives for an event like those of `inputs`."""
        (raw,) = self.run(iter([inputs.blank_event()]))
        return raw.size

    def padded_lengths(self, sizes: np.ndarray) -> np.ndarray:
        return -(-sizes // _PADDING_STEP) * _PADDING_STEP

    def arrays(self, chunk: Inputs) -> list[np.ndarray]:
        if isinstance(chunk, Rows):
            return chunk.arrays()
        return chunk.padded(int(self.padded_lengths(chunk.sizes).max()))


class TorchRunner(Runner):
    """Takes `module` over: it is moved to `device` and left in evaluation mode."""

    def __init__(self, module: torch.nn.Module, device: torch.device) -> None:
        self.module: Any = module.to(device).eval()
        self.device = device
        weights = list(module.parameters())
        self.width = max((size for weight in weights for size in weight.shape), default=1)
        self.dtype = weights[0].dtype if weights else torch.float32

    def run(self, chunks: Iterator[Inputs]) -> Iterator[np.ndarray]:
        tensors = ([torch.from_numpy(array) for array in self.arrays(chunk)] for chunk in chunks)
        if self.device.type == "cuda":
            return self._run_overlapped(tensors)
        return (self._forward(chunk).numpy() for chunk in tensors)

    @torch.no_grad()
    def _forward(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        tensors = [t.to(self.dtype) if t.is_floating_point() else t for t in tensors]
        try:
            output = self.module(*tensors)
        except UnavailableError:
            raise
        except (RuntimeError, TypeError, IndexError) as error:
            # torch's CPU allocator raises a plain RuntimeError.
            if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
                raise MemoryError(str(error)) from error
            shapes = [tuple(tensor.shape) for tensor in tensors]
            raise InputError(f"the model failed on inputs of shapes {shapes}: {error}") from error
        if not isinstance(output, torch.Tensor):
            raise InputError(f"the model must return one tensor, not a {type(output).__name__}")
        return output.detach().to(torch.promote_types(output.dtype, torch.float32))

    @cached_property
    def _upload_stream(self) -> torch.cuda.Stream:
        # One for all calls: torch reuses memory only on the stream that first asked for it.
        return torch.cuda.Stream()

    def _run_overlapped(self, chunks: Iterator[list[torch.Tensor]]) -> Iterator[np.ndarray]:
        """Upload each chunk on a second stream while the one before is computed."""
        upload, compute = self._upload_stream, torch.cuda.current_stream()
        in_flight: deque[tuple[torch.cuda.Event, torch.Tensor]] = deque()

        def oldest() -> np.ndarray:
            done, output = in_flight.popleft()
            done.synchronize()
            return output.numpy()

        for chunk in chunks:
            # torch pools pinned buffers, and reuses one only once its copy has ended.
            with torch.cuda.stream(upload):
                tensors = [t.pin_memory().to(self.device, non_blocking=True) for t in chunk]
            compute.wait_stream(upload)
            for tensor in tensors:
                tensor.record_stream(compute)
            # A non-blocking copy to the host lands in pinned memory.
            output = self._forward(tensors).to("cpu", non_blocking=True)
            in_flight.append((compute.record_event(), output))
            if len(in_flight) > 1:
                yield oldest()
        while in_flight:
            yield oldest()


class DenseRunner(TorchRunner):
    """For hcol's dense networks, which would broadcast a single column without a word."""

    def plan(self, inputs: Inputs, events: np.ndarray, budget: int) -> list[np.ndarray]:
        columns = self.module.config["n_columns"]
        if isinstance(inputs, Clouds) or inputs.features.shape[1] != columns:
            raise InputError(f"this model takes one array, events x {columns} features")
        return super().plan(inputs, events, budget)


class JaggedRunner(TorchRunner):
    """For `ParticleNet`, which needs no padding."""

    def plan(self, inputs: Inputs, events: np.ndarray, budget: int) -> list[np.ndarray]:
        if isinstance(inputs, Rows):
            raise InputError("this model takes particles: call the scorer with (points, features)")
        particles = budget / self.module.bytes_per_particle()
        return [events[run] for run in runs_within(inputs.sizes[events], particles)]

    def output_width(self, inputs: Inputs) -> int:
        return self.module.config["n_classes"]

    def arrays(self, chunk: Inputs) -> list[np.ndarray]:
        return chunk.arrays()


def torch_runner(module: torch.nn.Module, device: str) -> Runner:
    """The runner that knows how `module` is called."""
    kinds = {RoutedNetwork: DenseRunner, ParticleNet: JaggedRunner}
    kind = next((kinds[base] for base in kinds if isinstance(module, base)), TorchRunner)
    return kind(module, torch_device(device))


def _split(events: np.ndarray, size: int) -> list[np.ndarray]:
    size = max(size, 1)
    return [events[start : start + size] for start in range(0, len(events), size)]


class OnnxRunner(Runner):
    """Feeds the graph's inputs in their order, and takes its first floating-point output."""

    def __init__(self, path: Path, device: str) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        provider = f"{device.upper()}ExecutionProvider"
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.path = path
        self.width = max(
            (d for w in _onnx_model(path).graph.initializer for d in w.dims), default=1
        )
        try:
            self.session = runtime.InferenceSession(
                path, options, [provider], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(f"onnxruntime cannot load {path}: {error}") from error
        if provider not in self.session.get_providers():
            raise UnavailableError(
                "this onnxruntime cannot use CUDA: install onnxruntime-gpu, or use the device 'cpu'"
            )
        self.inputs = self.session.get_inputs()
        # A classifier's first output may be its labels.
        floats = [node.name for node in self.session.get_outputs() if node.type in _FLOATS]
        if not floats:
            raise InputError(f"{path} gives no floating-point tensor: export it without ZipMap")
        self.output = floats[0]

    def plan(self, inputs: Inputs, events: np.ndarray, budget: int) -> list[np.ndarray]:
        chunks = super().plan(inputs, events, budget)
        batch = self._fixed_size(0)
        return [part for chunk in chunks for part in _split(chunk, batch)] if batch else chunks

    def padded_lengths(self, sizes: np.ndarray) -> np.ndarray:
        length = self._fixed_size(2)
        if not length:
            return super().padded_lengths(sizes)
        if sizes.max(initial=0) > length:
            raise InputError(
                f"{self.path} takes at most {length} particles and an event has {sizes.max()}: "
                "select the particles first"
            )
        return np.full_like(sizes, length)

    def run(self, chunks: Iterator[Inputs]) -> Iterator[np.ndarray]:
        batch = self._fixed_size(0)
        for chunk in chunks:
            whole = chunk.take(np.arange(batch) % len(chunk)) if batch else chunk
            feed = self._feed(self.arrays(whole))
            try:
                yield self.session.run([self.output], feed)[0][: len(chunk)]
            except Exception as error:
                if "Failed to allocate memory" in str(error) or "bad_alloc" in str(error):
                    raise MemoryError(str(error)) from error
                shapes = [array.shape for array in feed.values()]
                raise InputError(
                    f"{self.path} failed on inputs of shapes {shapes}: {error}"
                ) from error

    def _fixed_size(self, axis: int) -> int:
        """The size that the graph demands along `axis`, or 0."""
        shape = self.inputs[0].shape
        return shape[axis] if axis < len(shape) and isinstance(shape[axis], int) else 0

    def _feed(self, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        wanted = [tuple(node.shape) for node in self.inputs]
        given = [array.shape for array in arrays]
        if list(map(len, wanted)) != list(map(len, given)) or any(
            isinstance(want, int) and want != size
            for want, size in zip(sum(wanted, ()), sum(given, ()), strict=True)
        ):
            raise InputError(f"{self.path} takes inputs of shapes {wanted}, not {given}")
        types = _FLOATS | {"tensor(bool)": "?"}
        return {
            node.name: array.astype(types.get(node.type, "f4"), copy=False)
            for node, array in zip(self.inputs, arrays, strict=True)
        }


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
        return onnx.load(path, load_external_data=False)
    except import_extra("google.protobuf.message", "onnx").DecodeError as error:
        raise InputError(f"{path} is not an ONNX model: {error}") from error
