"""ParticleNet (Qu and Gouskos, arXiv:1902.08570) on jagged events, and reading weaver's weights.

Its blocks are in `edge_conv`, and `training` trains it.
"""

import os
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from hcol.columns.particles.model import require_particle_limit
from hcol.errors import InputError
from hcol.files import at_hand
from hcol.learn.particle_net.edge_conv import EdgeConv

_FIRST_WEIGHT = "edge_convs.0.convs.0.weight"
_RENAMES = {
    r"bn_fts\.": "input_norm.",
    r"edge_convs\.(\d+)\.convs\.": r"blocks.\1.layers.",
    r"edge_convs\.(\d+)\.bns\.": r"blocks.\1.norms.",
    r"edge_convs\.(\d+)\.sc\.": r"blocks.\1.shortcut.0.",
    r"edge_convs\.(\d+)\.sc_bn\.": r"blocks.\1.shortcut.1.",
    r"fusion_block\.": "fusion.",
}


class ParticleNet(nn.Module):
    """Classifies clouds of particles (Qu and Gouskos, arXiv:1902.08570), with no padding.

    Each block is an EdgeConv over the nearest neighbours, found among `points` for the first block
    and among the learnt features after it. The mean over an event's particles then goes through
    the head. The defaults are the full network; see also `lite`.

    Args:
        n_features: The inputs of each particle.
        n_classes: The logits of each event.
        k: The neighbours of each particle.
        blocks: The widths of the layers in each block.
        head: The widths of the hidden layers after the mean.
        dropout: The share of the head's units that training drops.
        n_event_features: The inputs of each event, which are normalised and join the mean.
        fusion: The width of a layer over all blocks' outputs before the mean, or 0 for none.
        normalise_inputs: Whether a batch norm scales the particles' inputs.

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
        """ParticleNet-Lite: k = 7, blocks of 3 × 32 and 3 × 64, and a head of 128.

        Args:
            n_features: The inputs of each particle.
            n_classes: The logits of each event.
            **options: Any other arguments of `ParticleNet`.

        Returns:
            An untrained network.

        >>> ParticleNet.lite(n_features=3, n_classes=2).config["k"]
        7
        """
        sizes: dict[str, Any] = {"k": 7, "blocks": ((32,) * 3, (64,) * 3), "head": (128,)}
        return cls(n_features, n_classes, **(sizes | options))

    @classmethod
    def from_weaver(cls, path: str | os.PathLike[str], *, k: int = 16) -> Self:
        """Read the weights of a ParticleNet that weaver trained.

        Only tensors are read, so no code in the file runs.

        Args:
            path: The file of the state dict.
            k: The neighbours of each particle, which the file does not record.

        Returns:
            The network, on the CPU and ready to score.

        >>> network = ParticleNet.from_weaver("net_best_epoch_state.pt", k=16)  # doctest: +SKIP
        """
        config, state = _read_weaver(path)
        with torch.random.fork_rng(devices=[]):  # its first weights are random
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
        # In bf16, a sum over many particles would lose most of its digits.
        features = features.to(torch.promote_types(features.dtype, torch.float32))
        pooled = functional.embedding_bag(rows, features, offsets[:-1], mode="sum")
        pooled = (pooled / offsets.diff()[:, None]).to(event_features.dtype)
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


def _read_weaver(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """`ParticleNet`'s arguments, bar k, and its state."""
    saved = _tensors(path)
    # Wrappers add prefixes, such as `mod.` or DataParallel's `module.`.
    prefixes = [name.removesuffix(_FIRST_WEIGHT) for name in saved if name.endswith(_FIRST_WEIGHT)]
    if len(prefixes) != 1:
        raise InputError(f"{path} does not hold the state dict of one weaver ParticleNet")
    state = {
        _rename(name.removeprefix(prefixes[0])): value.flatten(1) if value.ndim > 2 else value
        for name, value in saved.items()
    }

    def widths(pattern: str, stride: int = 1) -> list[int]:
        found: list[int] = []
        while (name := pattern.format(stride * len(found))) in state:
            found.append(len(state[name]))
        return found

    head = widths("head.{}.weight", stride=3)
    if not head:
        raise InputError(f"{path} has no classifying head: it is not a whole weaver ParticleNet")
    n_blocks = len(widths("blocks.{}.layers.0.weight"))
    config = {
        "n_features": state["blocks.0.layers.0.weight"].shape[-1] // 2,
        "n_classes": head[-1],
        "blocks": [widths(f"blocks.{block}.layers.{{}}.weight") for block in range(n_blocks)],
        "head": head[:-1],
        "fusion": len(state.get("fusion.0.weight", ())),
        "normalise_inputs": "input_norm.weight" in state,
    }
    return config, state


def _tensors(path: str | os.PathLike[str]) -> dict[str, torch.Tensor]:
    try:
        saved = torch.load(at_hand(Path(path)), map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors and could run code: save the weights "
            "alone, with torch.save(model.state_dict(), path)"
        ) from error
    if not isinstance(saved, dict):
        return {}
    return {str(name): value for name, value in saved.items() if isinstance(value, torch.Tensor)}


def _rename(name: str) -> str:
    # Each hidden layer is three modules of hcol's flat head.
    if layer := re.fullmatch(r"fc\.(\d+)\.(?:0\.)?(weight|bias)", name):
        return f"head.{3 * int(layer[1])}.{layer[2]}"
    for pattern, replacement in _RENAMES.items():
        name = re.sub("^" + pattern, replacement, name)
    return name
