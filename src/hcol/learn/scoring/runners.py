"""Running a torch module over chunks of events."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError, UnavailableError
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
            return split(events, budget // row_bytes)
        lengths = self.padded_lengths(inputs.sizes[events])
        return [
            chunk
            for length in np.unique(lengths).tolist()
            for chunk in split(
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


def split(events: np.ndarray, size: int) -> list[np.ndarray]:
    size = max(size, 1)
    return [events[start : start + size] for start in range(0, len(events), size)]
