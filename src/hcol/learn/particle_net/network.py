"""ParticleNet (Qu and Gouskos, arXiv:1902.08570) on jagged events, with no padding."""

import os
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hcol.columns.particles.model import require_particle_limit
from hcol.errors import InputError
from hcol.learn.particle_net.edge_conv import EdgeConv
from hcol.learn.particle_net.weaver_weights import read_weaver


class ParticleNet(nn.Module):
    """Classifies clouds of particles. The defaults are the full network; see also `lite`.

    Each of `blocks` lists the layers of an EdgeConv over the `k` nearest neighbours, found among
    `points` for the first block and among the learnt features after it. The mean over an event's
    particles, joined by `n_event_features` normalised event-level inputs, goes through `head`.
    `fusion` is the width of a layer over all blocks' outputs before that mean, or 0 for none.

    >>> from hcol import Scorer
    >>> network = ParticleNet.lite(n_features=3, n_classes=4)
    >>> points, features = [[[0.0, 0.1], [0.2, 0.3]]], [[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]]
    >>> Scorer(network)(points, features).shape
    (1, 4)
    """

    #: False where only the user can say what the outputs are.
    gives_logits = True

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        k: int = 16,
        blocks: Sequence[Sequence[int]] = ((64,) * 3, (128,) * 3, (256,) * 3),
        head: Sequence[int] = (256,),
        dropout: float = 0.1,
        n_event_features: int = 0,
        fusion: int = 0,
        normalise_inputs: bool = True,
    ) -> None:
        super().__init__()
        self.config: dict[str, Any] = {
            "n_features": n_features,
            "n_classes": n_classes,
            "k": k,
            "blocks": [list(widths) for widths in blocks],
            "head": list(head),
            "dropout": dropout,
            "n_event_features": n_event_features,
            "fusion": fusion,
            "normalise_inputs": normalise_inputs,
        }
        layers = [min(widths, default=0) for widths in blocks]
        if min(n_features, n_classes, k, min(layers, default=0), *head) < 1:
            raise InputError(f"a ParticleNet's sizes must all be at least 1: {self.config}")
        self.input_norm = nn.BatchNorm1d(n_features) if normalise_inputs else nn.Identity()
        self.blocks = nn.ModuleList()
        width = n_features
        for widths in blocks:
            self.blocks.append(EdgeConv(width, widths, k))
            width = widths[-1]
        self.fusion = nn.Sequential()
        if fusion:
            joined, width = sum(widths[-1] for widths in blocks), fusion
            self.fusion.extend([nn.Linear(joined, width, False), nn.BatchNorm1d(width), nn.ReLU()])
        self.event_norm = nn.BatchNorm1d(n_event_features) if n_event_features else nn.Identity()
        self.head = nn.Sequential()
        width += n_event_features
        for hidden in head:
            self.head.extend([nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout)])
            width = hidden
        self.head.append(nn.Linear(width, n_classes))

    @classmethod
    def lite(cls, n_features: int, n_classes: int, **options: Any) -> Self:
        """ParticleNet-Lite: k = 7, blocks of 3 × 32 and 3 × 64, and a head of 128."""
        sizes: dict[str, Any] = {"k": 7, "blocks": ((32,) * 3, (64,) * 3), "head": (128,)}
        return cls(n_features, n_classes, **(sizes | options))

    @classmethod
    def from_weaver(cls, path: str | os.PathLike[str], *, k: int = 16) -> Self:
        """The network whose state dict weaver saved at `path`. The file does not record `k`.

        Only tensors are read, so no code in the file runs.
        """
        config, state = read_weaver(path)
        network = cls(**config, k=k)
        # weaver's classifiers have an output for each class, so a single one may be a regression.
        network.gives_logits = config["n_classes"] > 1
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            details = " ".join(str(error).split())
            raise InputError(f"{path} is not a plain weaver ParticleNet: {details}") from error
        return network.eval()

    def bytes_per_particle(self) -> int:
        """Roughly the most memory that scoring needs at once, for each particle."""
        k = self.config["k"]
        return self.config["fusion"] * 12 + max(
            8 * k + 4 * max(widths) * (8 if block.is_fused() else 8 + 3 * k)  # type: ignore[operator]
            for block, widths in zip(self.blocks, self.config["blocks"], strict=True)
        )

    def forward(
        self,
        points: Tensor,
        features: Tensor,
        offsets: Tensor,
        event_features: Tensor | None = None,
    ) -> Tensor:
        """Logits, events x classes. Event i owns rows `offsets[i]:offsets[i + 1]`."""
        if event_features is None:
            event_features = features.new_empty(len(offsets) - 1, 0)
        self._check(points, features, offsets, event_features)
        offsets = offsets.long()
        features, outputs = self.input_norm(features), []
        for block in self.blocks:
            points = features = block(points, features, offsets)
            if self.fusion:
                outputs.append(features)
        if self.fusion:
            features = self.fusion(torch.cat(outputs, dim=1))
        rows = torch.arange(len(features), device=features.device)
        pooled = functional.embedding_bag(rows, features, offsets[:-1], mode="sum")
        pooled = pooled / offsets.diff()[:, None]
        return self.head(torch.cat([pooled, self.event_norm(event_features)], dim=1))

    def _check(self, points: Tensor, features: Tensor, offsets: Tensor, per_event: Tensor) -> None:
        if points.ndim != 2 or features.ndim != 2 or len(points) != len(features):
            raise InputError(
                "ParticleNet takes flat particles x numbers and their offsets; hcol.Scorer takes "
                "jagged arrays"
            )
        for name, given in (("n_features", features), ("n_event_features", per_event)):
            if given.shape[1] != self.config[name]:
                raise InputError(
                    f"this ParticleNet takes {self.config[name]} {name[2:]}, not {given.shape[1]}"
                )
        # The kernels trust the offsets. On a GPU this check would stall the stream.
        if offsets.is_cpu:
            bounds = offsets.numpy()
            if bounds[0] != 0 or bounds[-1] != len(points) or (bounds[1:] < bounds[:-1]).any():
                raise InputError("offsets must rise from 0 to the number of particles")
            require_particle_limit(bounds)
