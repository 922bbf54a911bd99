"""The EdgeConv block of ParticleNet, on particles without padding.

On the CPU its edge layers are the compiled kernels of `hcol.kernels.particle_net`, which this
module runs on torch's threads and puts under autograd. Elsewhere they are plain torch, with
the norms folded into the layers for scoring.
"""

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_linear_bn_weights

from hcol.kernels.device import on_gpu
from hcol.kernels.lanes import WIDTH
from hcol.kernels.particle_net import edges, neighbours
from hcol.stats.dependence.tensors import array_views

#: Fewer particles than this do not pay for a thread.
_PARTICLES_PER_THREAD = 512
_CACHE_LINE = 64
#: Room for the next batch to hold more particles than this one.
_HEADROOM = 1.25


class EdgeConv(nn.Module):
    """relu(shortcut(x_i) + mean over neighbours j of perceptron(x_i, x_j - x_i)).

    A particle with fewer than k neighbours has x_j = 0 for the rest, as padding gives in weaver.
    """

    def __init__(self, n_features: int, widths: Sequence[int], k: int) -> None:
        super().__init__()
        self.k, self.widths = k, list(widths)
        self.scratch = Scratch()
        sizes = pairwise([2 * n_features, *widths])
        self.layers = nn.ModuleList(nn.Linear(n_in, n_out, bias=False) for n_in, n_out in sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)
        self.shortcut = nn.Sequential()
        if n_features != widths[-1]:
            self.shortcut.append(nn.Linear(n_features, widths[-1], bias=False))
            self.shortcut.append(nn.BatchNorm1d(widths[-1]))

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.scratch = Scratch()
        return super().train(mode)

    def is_fused(self) -> bool:
        """Whether the compiled CPU kernels apply, as the block stands."""
        weight = self.layers[0].get_parameter("weight")
        suits = self.widths == self.widths[:1] * 3 and self.widths[0] % WIDTH == 0
        return suits and weight.is_cpu and weight.dtype == torch.float32

    def forward(self, points: Tensor, features: Tensor, offsets: Tensor) -> Tensor:
        found = nearest(points, offsets, self.k)
        modes = {norm.training for norm in self.norms}
        is_scoring = modes == {False} and not torch.is_grad_enabled()
        if is_scoring and not self.is_fused():
            return (self.shortcut(features) + self._folded_layers(features, found)).relu_()
        centre, other = _first_layer(features, self.layers[0].get_parameter("weight"))
        # The kernels have no backward pass for norms that use their running statistics.
        if (is_scoring or modes == {True}) and self.is_fused() and centre.dtype == torch.float32:
            pooled = self._fused_layers(centre, other, found, _array(offsets))
        else:
            pooled = self._edge_layers(centre, other, found)
        return (self.shortcut(features) + pooled).relu_()

    def _fused_layers(
        self, centre: Tensor, other: Tensor, found: Tensor, offsets: np.ndarray
    ) -> Tensor:
        """Each particle's mean over its edges. Differentiable only if the norms are in training."""
        norms: Any = self.norms
        weights: Any = [layer.weight for layer in self.layers][1:]
        if norms[0].training:
            affine = [parameter for norm in norms for parameter in (norm.weight, norm.bias)]
            return _TrainingPass.apply(found, offsets, self, centre, other, *weights, *affine)
        coefficients = np.stack(
            [_coefficients(n, n.running_mean.numpy(), n.running_var.numpy()) for n in norms]
        )
        graph, out = (_array(centre), _array(other), _array(found)), torch.empty_like(centre)
        w2, w3 = (_spaced(weight.T) for weight in weights)
        over_events(offsets, edges.score, graph, coefficients, w2, w3, out.numpy())
        return out

    def _edge_layers(self, centre: Tensor, other: Tensor, found: Tensor) -> Tensor:
        z = _on_edges(centre, other, found)
        for layer, norm in zip(self.layers[1:], self.norms, strict=False):
            z = layer(norm(z).relu_())
        return self.norms[-1](z).relu_().unflatten(0, found.shape).mean(dim=1)

    def _folded_layers(self, features: Tensor, found: Tensor) -> Tensor:
        """A norm with fixed statistics is linear, so it need not pass over the edges itself."""
        pairs: Any = zip(self.layers, self.norms, strict=True)
        first, *others = (
            fuse_linear_bn_weights(
                layer.weight, None, n.running_mean, n.running_var, n.eps, n.weight, n.bias
            )
            for layer, n in pairs
        )
        z = _on_edges(*_first_layer(features, *first), found).relu_()
        for weight, bias in others:
            z = functional.linear(z, weight, bias).relu_()
        return z.unflatten(0, found.shape).mean(dim=1)


def _first_layer(
    features: Tensor, weight: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """It is linear in x_i and in x_j, so it runs per particle, not per edge."""
    on_centre, on_difference = weight.chunk(2, dim=1)
    centre = functional.linear(features, on_centre - on_difference, bias)
    return centre, functional.linear(functional.pad(features, (0, 0, 0, 1)), on_difference)


def _on_edges(centre: Tensor, other: Tensor, found: Tensor) -> Tensor:
    # Unlike indexing, an embedding sums its gradient in a fixed order on a GPU.
    return functional.embedding(found, other).add_(centre[:, None]).flatten(0, 1)


def over_events(offsets: np.ndarray, kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Run `kernel` on whole events, over as many threads as torch may use."""
    particles = int(offsets[-1])
    threads = min(torch.get_num_threads(), particles // _PARTICLES_PER_THREAD)
    if threads < 2:
        return [kernel(0, particles, *arguments)]
    cuts = offsets[offsets.searchsorted(np.arange(threads + 1) * particles // threads)].tolist()
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda part: kernel(*part, *arguments), pairwise(cuts)))


def nearest(points: Tensor, offsets: Tensor, k: int) -> Tensor:
    """The rows of each particle's neighbours, particles x k; `len(points)` stands for none."""
    points, offsets = points.detach().float().contiguous(), offsets.contiguous()
    found = offsets.new_full((len(points), k), len(points))
    if points.is_meta:
        return found
    with array_views(points, offsets, found) as (coordinates, bounds, rows):
        if on_gpu(coordinates):
            neighbours.search_on_gpu(coordinates, bounds, rows)
        else:
            over_events(bounds, neighbours.search, coordinates, bounds, rows)
    return found


class Scratch:
    """Keeps memory by name, since faulting in fresh pages would take a seventh of each step."""

    def __init__(self) -> None:
        self._spare: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return Scratch, ()

    def empty(self, name: str, rows: int, columns: int) -> np.ndarray:
        """An aligned float32 matrix. Its memory is used again only once nothing refers to it."""
        size = 4 * rows * columns
        memory = self._spare.pop(name, None)
        if memory is None or len(memory) < size + _CACHE_LINE:
            memory = np.empty(int(_HEADROOM * size) + _CACHE_LINE, np.uint8)
        skip = -memory.ctypes.data % _CACHE_LINE
        # Through a memoryview, every view of the result keeps `flat` alive.
        flat = np.frombuffer(memory[skip : skip + size].data, np.float32)
        weakref.finalize(flat, self._spare.__setitem__, name, memory)
        return flat.reshape(rows, columns)

    def zeros(self, name: str, rows: int, columns: int) -> np.ndarray:
        matrix = self.empty(name, rows, columns)
        matrix.fill(0)
        return matrix


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _spaced(weights: Tensor) -> np.ndarray:
    """A copy whose rows are not a power of two apart, which would crowd the cache."""
    return nn.functional.pad(weights.detach(), (0, WIDTH)).contiguous().numpy()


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
        context: Any, found: Tensor, offsets: np.ndarray, block: EdgeConv, *inputs: Tensor
    ) -> Tensor:
        centre, other, w2, w3 = inputs[:4]
        norms, scratch = block.norms, block.scratch
        graph = (_array(centre), _array(other), _array(found))
        count, channels = found.numel(), centre.shape[1]
        coefficients = np.zeros((3, 4, channels), np.float32)
        moments = over_events(offsets, edges.first_layer, graph)
        statistics = [_BatchStatistics(norms[0], moments, count, coefficients[0])]
        z = [np.empty((0, channels), np.float32)]
        z += [scratch.empty(name, count, channels) for name in ("z2", "z3")]
        for layer, weights in enumerate((w2, w3), start=1):
            arguments = z[layer - 1], coefficients[layer - 1], _spaced(weights.T), z[layer]
            moments = over_events(offsets, edges.next_layer, graph, *arguments)
            statistics.append(_BatchStatistics(norms[layer], moments, count, coefficients[layer]))
        out, shares, means = (
            scratch.empty(name, *centre.shape) for name in ("out", "shares", "means")
        )
        over_events(offsets, edges.pool, z[2], coefficients[2], out, shares, means)
        kept = map(torch.from_numpy, (z[1], z[2], shares, means))
        context.save_for_backward(w2, w3, centre, other, found, *kept)
        context.batch = offsets, coefficients, statistics, scratch
        return torch.from_numpy(out)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        w2, w3, *kept = context.saved_tensors
        centre, other, found, z2, z3, shares, means = map(_array, kept)
        # z3 is overwritten below; this makes torch refuse a second backward pass.
        torch.autograd.graph.increment_version(kept[4])
        offsets, coefficients, statistics, scratch = context.batch
        graph, gradient = (centre, other, found), _array(d_out)
        d_graph = (
            scratch.zeros("d_centre", *centre.shape),
            scratch.zeros("d_other", *other.shape),
            found,
        )

        run = partial(over_events, offsets)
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
