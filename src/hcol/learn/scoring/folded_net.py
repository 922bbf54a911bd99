"""hcol's ParticleNet for scoring on a CPU, with its norms folded into its weights once.

Called as a torch module, the network spends several times longer in Python than its kernels take
for one jet. Here the same kernels are called with weights that are already laid out for them.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from hcol.errors import InputError
from hcol.kernels.compiler import compiled
from hcol.kernels.lanes import WIDTH
from hcol.kernels.particle_net import edges, neighbours
from hcol.learn.particle_net.edge_conv import over_events
from hcol.learn.particle_net.network import ParticleNet
from hcol.learn.scoring.outputs import Outputs, chosen_outputs
from hcol.learn.scoring.padding import Feed
from hcol.learn.scoring.runners import TorchRunner


class _Block(NamedTuple):
    k: int
    #: Three layers that run for each particle: as an edge's centre, as its other end, the shortcut.
    weights: torch.Tensor
    biases: torch.Tensor
    #: The rest of the arguments of `edges.score`.
    edge_layers: tuple[np.ndarray, ...]


def can_fold(module: Any) -> bool:
    """Whether `module` is a ParticleNet as hcol builds it, whose blocks suit the kernels."""
    if type(module) is not ParticleNet:
        return False
    with torch.device("meta"):
        as_built = ParticleNet(**module.config)
    layers, expected = (re.sub(r"Dropout\(.*\)", "", str(each)) for each in (module, as_built))
    blocks: Any = module.blocks
    return (
        layers == expected
        and all(block.is_fused() for block in blocks)
        and not any(
            part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part)
            for part in module.modules()
        )
    )


class FoldedRunner(TorchRunner):
    """For a network that `can_fold`."""

    @torch.no_grad()
    def __init__(self, network: Any) -> None:
        super().__init__(network, "cpu", "float32")
        self.config = network.config
        self.input_norm, self.event_norm = map(_affine, (network.input_norm, network.event_norm))
        self.blocks = [_folded_block(block) for block in network.blocks]
        self.fusion = _folded(*network.fusion[:2]) if network.fusion else None
        #: Weights and bias, or None for a ReLU.
        self.head = [
            _folded(layer) if isinstance(layer, nn.Linear) else None
            for layer in network.head
            if not isinstance(layer, nn.Dropout)
        ]

    def run(self, feeds: Iterable[Feed], outputs: Outputs) -> Iterator[list[np.ndarray]]:
        copies = len(chosen_outputs(outputs, {0: True}, first_will_do=True))
        return ([self._logits(*feed)] * copies for feed in feeds)

    def _logits(self, points: Any, features: Any, offsets: Any, of_events: Any) -> np.ndarray:
        for name, given in (("features", features), ("event_features", of_events)):
            if given.shape[1] != (wanted := self.config[f"n_{name}"]):
                raise InputError(f"this ParticleNet takes {wanted} {name}, not {given.shape[1]}")
        count = len(features)
        # A last row of zeros stands for the neighbours that a small event lacks.
        hidden, kept = np.zeros((count + 1, features.shape[1]), np.float32), []
        hidden[:count] = features * self.input_norm[0] + self.input_norm[1]
        for k, weights, biases, edge_layers in self.blocks:
            found = np.empty((count, k), np.int64)
            over_events(offsets, neighbours.search, points, offsets, found)
            thrice = torch.from_numpy(hidden).expand(3, -1, -1)
            centre, other, hidden = torch.baddbmm(biases, thrice, weights).numpy()
            points = np.empty((count, hidden.shape[1]), np.float32)
            over_events(offsets, edges.score, (centre, other, found), *edge_layers, points)
            hidden[:count] += points
            hidden[count] = 0
            points = np.maximum(hidden, 0, out=hidden)[:count]
            if self.fusion:
                kept.append(points)
        if self.fusion:
            points = _applied(self.fusion, torch.from_numpy(np.hstack(kept))).relu_().numpy()
        pooled = np.empty((len(of_events), points.shape[1] + of_events.shape[1]), np.float32)
        _means(points, offsets, pooled)
        if of_events.shape[1]:
            pooled[:, points.shape[1] :] = of_events * self.event_norm[0] + self.event_norm[1]
        result = torch.from_numpy(pooled)
        for layer in self.head:
            result = _applied(layer, result) if layer else result.relu_()
        return result.numpy()


@compiled
def _means(rows: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for event in range(len(out)):
        out[event] = 0
        for row in range(offsets[event], offsets[event + 1]):
            for column in range(rows.shape[1]):
                out[event, column] += rows[row, column]
        out[event] /= np.float32(offsets[event + 1] - offsets[event])


def _applied(layer: tuple[torch.Tensor, torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
    return torch.addmm(layer[1], rows, layer[0])


def _affine(norm: Any) -> np.ndarray:
    """The scale and the shift that a norm applies."""
    if not isinstance(norm, nn.BatchNorm1d):
        return np.array([[1], [0]], np.float32)
    weight, bias, mean, variance = (
        getattr(norm, name).double() for name in ("weight", "bias", "running_mean", "running_var")
    )
    scale = weight / (variance + norm.eps).sqrt()
    return torch.stack([scale, bias - mean * scale]).float().numpy()


def _folded(linear: Any, norm: Any = None) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights, inputs x outputs, and the bias of a layer and the norm after it."""
    scale, shift = torch.from_numpy(_affine(norm))
    bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias
    return (linear.weight.T * scale).contiguous(), bias * scale + shift


def _folded_block(block: Any) -> _Block:
    first, *later = (layer.weight.detach().T for layer in block.layers)
    on_centre, on_difference = first.chunk(2)
    zeros = torch.zeros(first.shape[1])
    shortcut, bias = _folded(*block.shortcut) if block.shortcut else (torch.eye(len(zeros)), zeros)
    weights = torch.stack([on_centre - on_difference, on_difference, shortcut])
    # Rows that are a power of two apart would crowd the cache.
    spaced = [nn.functional.pad(each, (0, WIDTH)).contiguous().numpy() for each in later]
    norms = np.stack([_affine(norm) for norm in block.norms])
    return _Block(block.k, weights, torch.stack([zeros, zeros, bias])[:, None], (norms, *spaced))
