"""Computing with torch on the device that a setting names: its precision, and its launches."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, get_args

import torch

from hcol.errors import InputError, UnavailableError
from hcol.kernels.device import Precision as Precision, check_device_name


def torch_device(device: str) -> torch.device:
    """`device` for torch, or an immediate error if torch cannot use it."""
    check_device_name(device)
    if device == "cuda":
        if not torch.backends.cuda.is_built():
            raise UnavailableError(
                f"CUDA was asked for, but torch {torch.__version__} was built without it: install "
                "a CUDA build of torch, or use the device 'cpu'"
            )
        try:
            torch.cuda.init()
        except RuntimeError as error:
            raise UnavailableError(
                f"CUDA was asked for, but torch {torch.__version__}, which was built for CUDA "
                f"{torch.version.cuda}, cannot start it: {error}"
            ) from error
    return torch.device(device)


def check_precision(precision: str, device: str) -> None:
    if precision not in get_args(Precision):
        raise InputError(f"unknown precision {precision!r}: use 'float32', 'tf32' or 'bf16'")
    if precision != "float32" and device != "cuda":
        raise InputError(f"the precision {precision!r} is for a GPU: use it with the device 'cuda'")


@contextmanager
def computing_in(precision: Precision, device: str | torch.device) -> Iterator[None]:
    """Set how a GPU rounds products and convolutions, and put the program's own setting back.

    torch keeps these settings for the whole process. Its default for convolutions is TF32.
    """
    check_precision(precision, device := torch.device(device).type)
    cudnn: Any = torch.backends.cudnn
    kinds: list[Any] = (
        [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if device == "cuda" else []
    )
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = "ieee" if precision == "float32" else "tf32"
        with torch.autocast("cuda", torch.bfloat16) if precision == "bf16" else nullcontext():
            yield
    finally:
        for kind, setting in zip(kinds, before, strict=True):
            kind.fp32_precision = setting


class Replayed:
    """Calls `step(*tensors)`, which returns nothing, by replaying a CUDA graph of its launches.

    A small network's step is a hundred launches, which take the host far longer than the card.
    Each set of shapes is first run as it is, and recorded the second time. So `step` may depend
    on nothing else that changes, and must not wait for the device.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._stream = step, torch.cuda.Stream()
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[torch.Tensor]] | None] = {}

    def __call__(self, *tensors: torch.Tensor) -> None:
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._graphs:
            self._graphs[shapes] = None
            with self._own_stream(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*capturable=True")  # It will be recorded.
                return self._step(*tensors)
        graph, inputs = self._graphs[shapes] = self._graphs[shapes] or self._recorded(tensors)
        for place, tensor in zip(inputs, tensors, strict=True):
            place.copy_(tensor)
        graph.replay()

    def _recorded(self, like: Any) -> tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]:
        graph, inputs = torch.cuda.CUDAGraph(), list(map(torch.empty_like, like))
        with self._own_stream(), torch.cuda.graph(graph, None, self._stream, "thread_local"):
            self._step(*inputs)
        return graph, inputs

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        """The default stream cannot be recorded, and autograd remembers which one it first met."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)
