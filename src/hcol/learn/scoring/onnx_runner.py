"""Running an ONNX graph over chunks of events."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError, UnavailableError, import_extra
from hcol.learn.scoring.runners import Inputs, Runner, split

#: The key and value in the metadata of a graph that `export_onnx` wrote.
EXPORT_NOTE = ("hcol.outputs", "probabilities")
_FLOATS = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}


class OnnxRunner(Runner):
    """Feeds the graph's inputs in their order, and takes its first floating-point output."""

    def __init__(self, path: Path, device: str) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        provider = f"{device.upper()}ExecutionProvider"
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.path = path
        self.width = max((d for w in _onnx_weights(path) for d in w.dims), default=1)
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
        return [part for chunk in chunks for part in split(chunk, batch)] if batch else chunks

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
    entries = (entry for weight in _onnx_weights(path) for entry in weight.external_data)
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


def _onnx_weights(path: Path) -> list:
    return list(_onnx_model(path).graph.initializer)


def _onnx_model(path: Path) -> Any:
    onnx = import_extra("onnx", "onnx")
    try:
        return onnx.load(path, load_external_data=False)
    except import_extra("google.protobuf.message", "onnx").DecodeError as error:
        raise InputError(f"{path} is not an ONNX model: {error}") from error
