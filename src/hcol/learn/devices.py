"""The torch device that a setting names."""

import torch

from hcol.errors import UnavailableError
from hcol.kernels.device import require_device


def torch_device(device: str) -> torch.device:
    """`device` for torch, or an immediate error if hcol's kernels or torch cannot use it."""
    require_device(device)
    if device == "cuda" and not torch.cuda.is_available():
        raise UnavailableError(
            f"CUDA was asked for, but torch {torch.__version__} cannot use it: install a CUDA "
            "build of torch beside hcol's `cuda` extra (hcol[cuda]), or use the device 'cpu'"
        )
    return torch.device(device)
