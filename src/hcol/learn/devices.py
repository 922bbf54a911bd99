"""The torch device that a setting names, and the precision in which it computes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal, get_args

import torch

from hcol.errors import InputError, UnavailableError
from hcol.kernels.device import check_device_name

Precision = Literal["float32", "tf32", "bf16"]


def torch_device(device: str) -> torch.device:
    """`device` for torch, or an immediate error if torch cannot use it."""
    check_device_name(device)
    if device == "cuda":
        if not torch.backends.cuda.is_built():
            raise UnavailableError(
                f"CUDA was asked for, but torch {torch.__version__} was built without it: install "
                "a CUDA build of torch, or use the device 'cpu'"
            )
        try:
            torch.cuda.init()
        except RuntimeError as error:
            raise UnavailableError(
                f"CUDA was asked for, but torch {torch.__version__}, which was built for CUDA "
                f"{torch.version.cuda}, cannot start it: {error}"
            ) from error
    return torch.device(device)


def check_precision(precision: str, device: str) -> None:
    if precision not in get_args(Precision):
        raise InputError(f"unknown precision {precision!r}: use 'float32', 'tf32' or 'bf16'")
    if precision != "float32" and device != "cuda":
        raise InputError(f"the precision {precision!r} is for a GPU: use it with the device 'cuda'")


@contextmanager
def computing_in(precision: Precision, device: str) -> Iterator[None]:
    """Set how a GPU rounds products and convolutions, and put the program's own setting back.

    torch keeps these settings for the whole process. Its default for convolutions is TF32.
    """
    check_precision(precision, device)
    cudnn = torch.backends.cudnn
    kinds = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if device == "cuda" else []  # type: ignore[attr-defined]
    before = [kind.fp32_precision for kind in kinds]
    try:
        for kind in kinds:
            kind.fp32_precision = "ieee" if precision == "float32" else "tf32"
        with torch.autocast("cuda", torch.bfloat16) if precision == "bf16" else nullcontext():
            yield
    finally:
        for kind, setting in zip(kinds, before, strict=True):
            kind.fp32_precision = setting
