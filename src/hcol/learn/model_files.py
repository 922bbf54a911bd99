"""Networks on disk: safetensors with JSON beside them, so that loading one runs no code."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from hcol.errors import InputError
from hcol.files import at_hand, atomic_path, read_json, write_json
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.particle_net.network import ParticleNet

__all__ = ["load_network", "save_network"]

FORMAT_VERSION = 1

# A file can name only these. Each class keeps its constructor's arguments in `config`.
_ARCHITECTURES = {kind.__name__: kind for kind in (RoutedNetwork, ParticleNet)}


def save_network(network: torch.nn.Module, path: str | os.PathLike[str], notes: Any = None) -> None:
    """Write one of hcol's networks, in a form that runs no code when it is loaded.

    Args:
        network: A `ParticleNet`, or the dense network of a discriminator.
        path: A name that ends in `.safetensors`. A `.json` file beside it describes the network.
        notes: Anything that JSON can hold, to be kept in that file.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_network(ParticleNet.lite(3, 2), f"{folder}/tagger.safetensors")
    ...     load_network(f"{folder}/tagger.safetensors").config["n_classes"]
    2
    """
    path, architecture = Path(path), type(network).__name__
    if path.suffix != ".safetensors":
        raise InputError(f"cannot save a network as {path}: its name must end in .safetensors")
    if architecture not in _ARCHITECTURES:
        raise InputError(f"hcol could not load a {architecture} again: export it to ONNX instead")
    if (beside := path.with_suffix(".json")).exists() and not _describes_a_network(beside):
        raise InputError(f"{beside} is not hcol's, and would be overwritten: choose another name")
    state = {
        name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()
    }
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(state))
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": architecture,
        "config": network.config,
        "notes": notes,
    }
    write_json(beside, description)


def _describes_a_network(path: Path) -> bool:
    with suppress(ValueError, TypeError, KeyError):
        return read_json(path)["architecture"] in _ARCHITECTURES
    return False


def load_network(path: str | os.PathLike[str]) -> torch.nn.Module:
    """Read a network that `save_network` wrote.

    Args:
        path: Its `.safetensors` file.

    Returns:
        The network, on the CPU and ready to score.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_network(ParticleNet.lite(3, 2), f"{folder}/tagger.safetensors")
    ...     load_network(f"{folder}/tagger.safetensors").config["n_classes"]
    2
    """
    path = Path(path)
    try:
        description = read_json(path.with_suffix(".json"))
        if description["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {description['format_version']}")
        if (name := description["architecture"]) not in _ARCHITECTURES:
            raise ValueError(f"its architecture is {name!r}")
        with torch.random.fork_rng(devices=[]):  # its first weights are random
            network = _ARCHITECTURES[name](**description["config"])
        network.load_state_dict(safetensors.torch.load_file(at_hand(path)))
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        details = " ".join(str(error).split())
        raise InputError(f"{path} is not a model that this hcol can load: {details}") from error
    return network.eval()
