"""The EdgeConv block of ParticleNet, on particles without padding."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hcol.learn.particle_net import fused_edges
from hcol.learn.particle_net.event_kernels import nearest
from hcol.learn.particle_net.workspace import Workspace


class EdgeConv(nn.Module):
    """relu(shortcut(x_i) + mean over neighbours j of perceptron(x_i, x_j - x_i)).

    A particle with fewer than k neighbours has x_j = 0 for the rest, as padding gives in weaver.
    """

    def __init__(self, n_features: int, widths: Sequence[int], k: int) -> None:
        super().__init__()
        self.k, self.widths = k, list(widths)
        self.workspace = Workspace()
        sizes = pairwise([2 * n_features, *widths])
        self.layers = nn.ModuleList(nn.Linear(n_in, n_out, bias=False) for n_in, n_out in sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths)
        self.shortcut = nn.Sequential()
        if n_features != widths[-1]:
            self.shortcut.append(nn.Linear(n_features, widths[-1], bias=False))
            self.shortcut.append(nn.BatchNorm1d(widths[-1]))

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.workspace = Workspace()
        return super().train(mode)

    def is_fused(self) -> bool:
        """Whether the compiled CPU kernels apply, as the block stands."""
        weight = self.layers[0].get_parameter("weight")
        return weight.is_cpu and weight.dtype == torch.float32 and fused_edges.suits(self.widths)

    def forward(self, points: Tensor, features: Tensor, offsets: Tensor) -> Tensor:
        found = nearest(points, offsets, self.k)
        # The first layer is linear in x_i and in x_j, so it runs per particle, not per edge.
        on_own, on_difference = self.layers[0].get_parameter("weight").chunk(2, dim=1)
        centre = functional.linear(features, on_own - on_difference)
        other = functional.linear(functional.pad(features, (0, 0, 0, 1)), on_difference)
        # The kernels have no backward pass for norms that use their running statistics.
        modes = {norm.training for norm in self.norms}
        can_fuse = modes == {True} or (modes == {False} and not torch.is_grad_enabled())
        if can_fuse and self.is_fused() and centre.dtype == torch.float32:
            pooled = fused_edges.edge_layers(self, centre, other, found, offsets)
        else:
            pooled = self._edge_layers(centre, other, found)
        return (self.shortcut(features) + pooled).relu_()

    def _edge_layers(self, centre: Tensor, other: Tensor, found: Tensor) -> Tensor:
        # Unlike indexing, an embedding sums its gradient in a fixed order on a GPU.
        z = functional.embedding(found, other).add_(centre[:, None]).flatten(0, 1)
        for layer, norm in zip(self.layers[1:], self.norms, strict=False):
            z = layer(norm(z).relu_())
        return self.norms[-1](z).relu_().unflatten(0, found.shape).mean(dim=1)
