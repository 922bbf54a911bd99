"""EdgeConv's edge layers on the CPU: the compiled kernels, under autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hcol.kernels.lanes import WIDTH
from hcol.kernels.particle_net import edges
from hcol.learn.particle_net.event_kernels import over_events


def suits(widths: Sequence[int]) -> bool:
    """Whether the kernels can run a block with these layers."""
    return len(widths) == 3 and len(set(widths)) == 1 and widths[0] % WIDTH == 0


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _spaced(weights: Tensor) -> np.ndarray:
    """A copy whose rows are not a power of two apart, which would crowd the cache."""
    return nn.functional.pad(weights.detach(), (0, WIDTH)).contiguous().numpy()


def edge_layers(
    block: Any, centre: Tensor, other: Tensor, found: Tensor, offsets: Tensor
) -> Tensor:
    """Each particle's mean over its edges. Differentiable only if the norms are in training."""
    norms, weights = block.norms, [layer.weight for layer in block.layers][1:]
    if norms[0].training:
        affine = [parameter for norm in norms for parameter in (norm.weight, norm.bias)]
        return _TrainingPass.apply(found, _array(offsets), block, centre, other, *weights, *affine)
    coefficients = np.stack(
        [_coefficients(norm, norm.running_mean.numpy(), norm.running_var.numpy()) for norm in norms]
    )
    graph, out = (_array(centre), _array(other), _array(found)), torch.empty_like(centre)
    w2, w3 = (_spaced(weight.T) for weight in weights)
    over_events(edges.score, _array(offsets), graph, coefficients, w2, w3, out.numpy())
    return out


def _coefficients(norm: Any, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    scale = _array(norm.weight) / np.sqrt(variance + norm.eps)
    return np.array([scale, _array(norm.bias) - mean * scale], np.float32)


class _BatchStatistics:
    """One batch norm over `count` edges, which fills `coefficients` as the kernels read them."""

    def __init__(self, norm: Any, moments: Any, count: int, coefficients: np.ndarray) -> None:
        self.mean, square = np.sum(moments, axis=0) / count
        variance = np.maximum(square - self.mean**2, 0)
        self.precision = 1 / np.sqrt(variance + norm.eps)
        self.count, self.coefficients = count, coefficients
        coefficients[:2] = _coefficients(norm, self.mean, variance)
        norm.num_batches_tracked += 1
        weight = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
        unbiased = variance * count / max(count - 1, 1)
        for running, value in ((norm.running_mean, self.mean), (norm.running_var, unbiased)):
            running.lerp_(torch.from_numpy(value).float(), weight)

    def backward(self, sums: Any) -> list[np.ndarray]:
        """From Σdy and Σ dy·z, the gradients of the norm's weight and bias."""
        d_bias, with_z = np.sum(sums, axis=0)
        d_weight = (with_z - self.mean * d_bias) * self.precision
        share = self.coefficients[0] / self.count
        slope = -share * self.precision * d_weight
        self.coefficients[2:] = slope, -share * d_bias - slope * self.mean
        return [d_weight, d_bias]


class _TrainingPass(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, found: Tensor, offsets: np.ndarray, block: Any, *inputs: Tensor
    ) -> Tensor:
        centre, other, w2, w3 = inputs[:4]
        norms, workspace = block.norms, block.workspace
        graph = (_array(centre), _array(other), _array(found))
        count, channels = found.numel(), centre.shape[1]
        coefficients = np.zeros((3, 4, channels), np.float32)
        moments = over_events(edges.first_layer, offsets, graph)
        statistics = [_BatchStatistics(norms[0], moments, count, coefficients[0])]
        z = [np.empty((0, channels), np.float32)]
        z += [workspace.empty(name, count, channels) for name in ("z2", "z3")]
        for layer, weights in enumerate((w2, w3), start=1):
            arguments = z[layer - 1], coefficients[layer - 1], _spaced(weights.T), z[layer]
            moments = over_events(edges.next_layer, offsets, graph, *arguments)
            statistics.append(_BatchStatistics(norms[layer], moments, count, coefficients[layer]))
        out, shares, means = (
            workspace.empty(name, *centre.shape) for name in ("out", "shares", "means")
        )
        over_events(edges.pool, offsets, z[2], coefficients[2], out, shares, means)
        kept = map(torch.from_numpy, (z[1], z[2], shares, means))
        context.save_for_backward(w2, w3, centre, other, found, *kept)
        context.batch = offsets, coefficients, statistics, workspace
        return torch.from_numpy(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        w2, w3, *kept = context.saved_tensors
        centre, other, found, z2, z3, shares, means = map(_array, kept)
        # z3 is overwritten below; this makes torch refuse a second backward pass.
        torch.autograd.graph.increment_version(kept[4])
        offsets, coefficients, statistics, workspace = context.batch
        graph, gradient = (centre, other, found), _array(d_out)
        d_graph = (
            workspace.zeros("d_centre", *centre.shape),
            workspace.zeros("d_other", *other.shape),
            found,
        )

        def run(kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
            return over_events(kernel, offsets, *arguments)

        d_norm3 = statistics[2].backward(run(edges.pool_backward, gradient, shares, means))
        parts = run(edges.third_layer_backward, graph, gradient, z2, z3, coefficients, _spaced(w3))
        sums, d_w3 = zip(*parts, strict=True)
        d_norm2 = statistics[1].backward(sums)
        parts = run(edges.second_layer_backward, graph, z3, z2, coefficients, _spaced(w2), d_graph)
        sums, d_w2 = zip(*parts, strict=True)
        d_norm1 = statistics[0].backward(sums)
        run(edges.first_layer_backward, graph, coefficients[0], d_graph)

        d_weights = [np.sum(d_w, axis=0)[:, : len(w2)].T for d_w in (d_w2, d_w3)]
        results = *d_graph[:2], *d_weights, *d_norm1, *d_norm2, *d_norm3
        return None, None, None, *(torch.from_numpy(result).float() for result in results)
