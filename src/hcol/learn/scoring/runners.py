"""What every kind of model has to offer `Scorer`, and how torch modules do so."""

import inspect
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError, UnavailableError
from hcol.learn.devices import Precision, computing_in, torch_device
from hcol.learn.scoring.named_inputs import ModelInputs
from hcol.learn.scoring.outputs import Outputs, chosen_outputs
from hcol.learn.scoring.padding import Feed


class Runner(ABC):
    """A loaded model."""

    #: The most numbers in one layer, per event or per particle.
    width: int
    inputs: ModelInputs
    #: Whether a call costs so much that events of different lengths should share one.
    mixes_lengths: bool

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        #: What `padding_trials` has found, for each form of the inputs.
        self.trials: dict[Hashable, Any] = {}

    @abstractmethod
    def run(self, feeds: Iterable[Feed], outputs: Outputs) -> Iterator[list[np.ndarray]]:
        """The model's own values of the chosen `outputs`, for each chunk in order."""


class TorchRunner(Runner):
    """Takes `module` over: it is moved to `device` and left in evaluation mode."""

    mixes_lengths = True

    def __init__(self, module: torch.nn.Module, device: str, precision: Precision) -> None:
        super().__init__(precision)
        self.device = torch_device(device)
        self.module: Any = module.to(self.device).eval()
        self.inputs = _inputs_of(module)
        weights = [weight for weight in module.parameters() if weight.is_floating_point()]
        self.width = max((size for weight in weights for size in weight.shape), default=1)
        self.dtype = weights[0].dtype if weights else torch.float32
        parts: Any = module.modules()
        for part in parts:
            # From its sixth call on, weaver's trimmer would cut off the padding that a small jet's
            # neighbour search needs. It also makes the host wait for the GPU.
            if type(part).__name__ == "SequenceTrimmer" and hasattr(part, "enabled"):
                part.enabled = False

    def run(self, feeds: Iterable[Feed], outputs: Outputs) -> Iterator[list[np.ndarray]]:
        if self.device.type == "cuda":
            return self._run_overlapped(feeds, outputs)
        results = (self._forward(_mapped(torch.from_numpy, feed), outputs) for feed in feeds)
        return ([tensor.numpy() for tensor in result] for result in results)

    @torch.no_grad()
    def _forward(self, tensors: Any, outputs: Outputs) -> list[torch.Tensor]:
        tensors = _mapped(lambda t: t.to(self.dtype) if t.is_floating_point() else t, tensors)
        by_name = isinstance(tensors, dict)
        try:
            with computing_in(self.precision, self.device.type):
                result = self.module(**tensors) if by_name else self.module(*tensors)
        except (UnavailableError, InputError):
            raise
        except (RuntimeError, TypeError, IndexError, ValueError, AssertionError) as error:
            # torch's CPU allocator raises a plain RuntimeError.
            if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
                raise MemoryError(str(error)) from error
            shapes = _mapped(lambda tensor: tuple(tensor.shape), tensors)
            raise InputError(f"the model failed on inputs of shapes {shapes}: {error}") from error
        given = _tensors_in(result)
        floating = {key: tensor.is_floating_point() for key, tensor in given.items()}
        return [
            given[key].detach().to(torch.promote_types(given[key].dtype, torch.float32))
            for key in chosen_outputs(outputs, floating, first_will_do=False)
        ]

    @cached_property
    def bytes_per_particle(self) -> int:
        """For hcol's ParticleNet."""
        return self.module.bytes_per_particle()

    @cached_property
    def _upload_stream(self) -> torch.cuda.Stream:
        # One for all calls: torch reuses memory only on the stream that first asked for it.
        return torch.cuda.Stream()

    def _run_overlapped(
        self, feeds: Iterable[Feed], outputs: Outputs
    ) -> Iterator[list[np.ndarray]]:
        """Pad each chunk, and upload it on a second stream, while the one before is computed."""
        upload, compute = self._upload_stream, torch.cuda.current_stream()
        in_flight: deque[tuple[torch.cuda.Event, list[torch.Tensor]]] = deque()

        def uploaded(array: np.ndarray) -> torch.Tensor:
            # torch pools pinned buffers, and reuses one only once its copy has ended.
            tensor = torch.from_numpy(array).pin_memory().to(self.device, non_blocking=True)
            tensor.record_stream(compute)
            return tensor

        def oldest() -> list[np.ndarray]:
            done, results = in_flight.popleft()
            done.synchronize()
            return [result.numpy() for result in results]

        for feed in feeds:
            with torch.cuda.stream(upload):
                tensors = _mapped(uploaded, feed)
            compute.wait_stream(upload)
            # A non-blocking copy to the host lands in pinned memory.
            results = [t.to("cpu", non_blocking=True) for t in self._forward(tensors, outputs)]
            in_flight.append((compute.record_event(), results))
            if len(in_flight) > 1:
                yield oldest()
        while in_flight:
            yield oldest()


def _mapped(function: Any, feed: Any) -> Any:
    if isinstance(feed, list):
        return [function(array) for array in feed]
    return {name: function(array) for name, array in feed.items()}


def _inputs_of(module: torch.nn.Module) -> ModelInputs:
    if schema := getattr(module.forward, "schema", None):  # TorchScript
        optional = {each.name: each.has_default_value() for each in schema.arguments[1:]}
        takes_any_name = False
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        optional = {each.name: each.default is not each.empty for each in named}
        takes_any_name = any(each.kind == each.VAR_KEYWORD for each in parameters)
    required = tuple(name for name in optional if not optional[name])
    return ModelInputs(dict.fromkeys(optional), required, False, takes_any_name)


def _tensors_in(result: Any) -> dict[str | int, torch.Tensor]:
    """A module's outputs by their names, or else by their positions."""
    if isinstance(result, torch.Tensor):
        return {0: result}
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if not isinstance(result, Mapping | tuple | list):
        raise InputError(f"the model must return tensors, not a {type(result).__name__}")
    items = result.items() if isinstance(result, Mapping) else enumerate(result)
    return {key: value for key, value in items if isinstance(value, torch.Tensor)}
