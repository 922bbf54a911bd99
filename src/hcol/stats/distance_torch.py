"""The distances on torch tensors: their own memory and stream, and the analytic gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from hcol.errors import InputError
from hcol.stats.distance_formula import Statistic
from hcol.stats.distance_samples import Method, as_sample, check_values, measure, measure_groups


def differentiable(
    x: Any, y: Any, weights: Any, groups: Any, statistic: Statistic, method: Method
) -> torch.Tensor:
    """The statistic, summed over any groups, as a tensor. At least one input is a tensor."""
    tracked = torch.is_grad_enabled()
    if tracked and getattr(weights, "requires_grad", False):
        raise InputError("there is no gradient with respect to weights: pass weights.detach()")
    inputs = x, y
    sides = [side for side in (0, 1) if tracked and getattr(inputs[side], "requires_grad", False)]
    value, gradients = _on_cpu(x, y, weights, groups, statistic, method, sides)
    if torch.float64 not in (getattr(x, "dtype", None), getattr(y, "dtype", None)):
        value = value.float()
    if not sides:
        return value
    return _KnownGradient.apply((value, gradients), *(inputs[side] for side in sides))


def _on_cpu(
    x: Any,
    y: Any,
    weights: Any,
    groups: Any,
    statistic: Statistic,
    method: Method,
    sides: Sequence[int],
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    sample = as_sample(_view(x), _view(y), _view(weights))
    check_values(sample)
    if groups is None:
        value, gradients = measure(sample, statistic, method, sides)
    else:
        value, gradients = measure_groups(sample, _view(groups), statistic, method, sides)
    return torch.scalar_tensor(value, dtype=torch.float64), list(map(torch.from_numpy, gradients))


def _view(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype is torch.bfloat16 else values).numpy(force=True)


class _KnownGradient(torch.autograd.Function):
    """Joins a value and its gradients, computed outside torch, to the graph of its inputs."""

    @staticmethod
    def forward(ctx: Any, result: Any, *inputs: torch.Tensor) -> torch.Tensor:
        value, gradients = result
        ctx.gradients = [
            gradient.reshape(tensor.shape)
            for gradient, tensor in zip(gradients, inputs, strict=True)
        ]
        return value

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(outer * gradient for gradient in ctx.gradients)
