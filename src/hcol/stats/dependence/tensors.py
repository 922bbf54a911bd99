"""The distances on torch tensors: their own memory and stream, and the analytic gradient."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from hcol.errors import InputError, import_extra
from hcol.kernels.device import Buffer
from hcol.kernels.distance import cuda
from hcol.stats.dependence.formula import Statistic
from hcol.stats.dependence.samples import (
    Method,
    Paired,
    as_sample,
    check_values,
    is_sorted,
    measure,
    measure_on_gpu,
    one_per_row,
)


def differentiable(
    x: Any,
    y: Any,
    weights: Any,
    groups: Any,
    statistic: Statistic,
    method: Method,
    check_on_gpu: bool,
) -> torch.Tensor:
    """The statistic, summed over any groups: float64 if x or y is, and otherwise float32."""
    if torch.compiler.is_compiling():
        # Tracing must stop here, or it follows the tensors into NumPy and numba.
        untraced = torch.compiler.disable(differentiable)
        return untraced(x, y, weights, groups, statistic, method, check_on_gpu)
    inputs, sides = (x, y), []
    if torch.is_grad_enabled():
        if getattr(weights, "requires_grad", False):
            raise InputError("there is no gradient with respect to weights: pass weights.detach()")
        sides = [side for side in (0, 1) if getattr(inputs[side], "requires_grad", False)]
    double = torch.float64 in (getattr(x, "dtype", None), getattr(y, "dtype", None))

    dtype = np.float64 if double else np.float32

    result = None
    if device := _gpu_of(x, y, weights, groups):
        with _cupy_beside_torch(device):
            sample = as_sample(*map(_gpu_view, (x, y, weights)))
            if not is_sorted(sample, method):
                if check_on_gpu:
                    check_values(sample)
                arranged = None if groups is None else _groups(groups, sample)
                number, arrays = measure_on_gpu(sample, statistic, sides, arranged, dtype)
                shaped = (a.reshape(inputs[s].shape) for s, a in zip(sides, arrays, strict=True))
                result = [torch.from_dlpack(array) for array in (number, *shaped)]
    if result is None:
        views = _cpu_view(x), _cpu_view(y), _cpu_view(weights)
        number, arrays = measure(as_sample(*views), statistic, method, sides, _cpu_view(groups))
        # Shaped and rounded in NumPy, whose calls cost a fraction of torch's.
        result = [torch.from_numpy(np.array(number, dtype))] + [
            torch.from_numpy(array.reshape(views[side].shape).astype(dtype, copy=False))
            for side, array in zip(sides, arrays, strict=True)
        ]
        if device:
            result = [tensor.to(device) for tensor in result]
    value, *gradients = result
    if not sides:
        return value
    return _KnownGradient.apply((value, gradients), *[inputs[side] for side in sides])


@contextmanager
def array_views(*inputs: Any) -> Iterator[list[Any]]:
    """The inputs, with each tensor as a NumPy or CuPy array on the same memory."""
    if device := _gpu_of(*inputs):
        with _cupy_beside_torch(device):
            yield list(map(_gpu_view, inputs))
    else:
        yield list(map(_cpu_view, inputs))


class _KnownGradient(torch.autograd.Function):
    """Joins a value and its gradients, computed outside torch, to the graph of its inputs."""

    @staticmethod
    def forward(ctx: Any, result: Any, *inputs: torch.Tensor) -> torch.Tensor:
        value, ctx.gradients = result
        return value

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError(
                "distance correlation has no second derivative: leave create_graph off"
            )
        return None, *[outer * gradient for gradient in ctx.gradients]


def _gpu_of(*inputs: Any) -> torch.device | None:
    """The GPU that holds the inputs, or None for the CPU."""
    if all(map(getattr, inputs, repeat("is_cpu"), repeat(True))):
        return None
    given = [values for values in inputs if values is not None]
    places = {str(values.device) if torch.is_tensor(values) else "no tensor" for values in given}
    if len(places) > 1 or not given[0].is_cuda:
        raise InputError(
            f"the inputs are on {sorted(places)}: move them all to the CPU or to one CUDA device"
        )
    return given[0].device


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype is torch.bfloat16 else tensor


def _cpu_view(values: Any) -> Any:
    return _widened(values).numpy(force=True) if isinstance(values, torch.Tensor) else values


def _gpu_view(tensor: torch.Tensor | None) -> Buffer:
    if tensor is None:
        return None
    return import_extra("cupy", "cuda").from_dlpack(_widened(tensor.detach()))


@contextmanager
def _cupy_beside_torch(device: torch.device) -> Iterator[None]:
    """Makes CuPy queue its work on torch's current stream, and take its memory from torch."""
    runtime = import_extra("cupy", "cuda").cuda

    def allocate(size: int) -> Any:
        owner = torch.empty(max(size, 1), dtype=torch.uint8, device=device)
        return runtime.MemoryPointer(
            runtime.UnownedMemory(owner.data_ptr(), size, owner, device.index), 0
        )

    handle = torch.cuda.current_stream(device).cuda_stream
    # Only recent versions of torch speak the CUDA stream protocol themselves.
    stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    with (
        torch.cuda.device(device),
        runtime.Device(device.index),
        runtime.Stream.from_external(stream),
        runtime.using_allocator(allocate),
    ):
        yield


def _groups(groups: torch.Tensor, sample: Paired) -> cuda.Groups | None:
    """The host never learns how many there are, which would wait for the device."""
    labels = groups.detach()
    # Only equality matters, so floats are compared by their bits. Adding zero turns -0 into 0.
    labels = (
        (labels.double() + 0).view(torch.int64) if labels.is_floating_point() else labels.long()
    )
    view = one_per_row(_gpu_view(labels.contiguous()), "groups", len(sample.x))
    if len(view) <= cuda.BATCH_ROWS:
        return cuda.groups_of(view, sample.x, sample.y) if len(view) else None
    labels, order = labels.flatten().sort(stable=True)
    bounds = torch.stack([torch.searchsorted(labels, labels, right=end) for end in (False, True)])
    return cuda.Groups(_gpu_view(order), _gpu_view(bounds))
