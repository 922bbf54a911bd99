"""A weaver ParticleNet's state dict, under hcol's names."""

import os
import pickle
import re
from typing import Any

import torch

from hcol.errors import InputError

_FIRST_WEIGHT = "edge_convs.0.convs.0.weight"
_RENAMES = {
    r"bn_fts\.": "input_norm.",
    r"edge_convs\.(\d+)\.convs\.": r"blocks.\1.layers.",
    r"edge_convs\.(\d+)\.bns\.": r"blocks.\1.norms.",
    r"edge_convs\.(\d+)\.sc\.": r"blocks.\1.shortcut.0.",
    r"edge_convs\.(\d+)\.sc_bn\.": r"blocks.\1.shortcut.1.",
    r"fusion_block\.": "fusion.",
}


def read_weaver(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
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
        saved = torch.load(path, map_location="cpu", weights_only=True)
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
