"""Compiled kernels over the particles of torch tensors, on torch's threads or its CUDA stream."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hcol.errors import import_extra
from hcol.kernels import neighbours

#: Fewer particles than this do not pay for a thread.
_PARTICLES_PER_THREAD = 512


def over_events(kernel: Callable[..., Any], offsets: np.ndarray, *arguments: Any) -> list[Any]:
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
    points, offsets = points.detach().float(), offsets.contiguous()
    if not points.is_cuda:
        found = torch.empty((len(points), k), dtype=torch.int64, device=points.device)
        bounds = offsets.numpy()
        over_events(neighbours.search, bounds, points.contiguous().numpy(), bounds, found.numpy())
        return found
    cupy = import_extra("cupy", "cuda")
    # A plain pointer, since older torch streams lack the protocol that CuPy asks for.
    handle = torch.cuda.current_stream(points.device).cuda_stream
    stream = SimpleNamespace(__cuda_stream__=lambda: (0, handle))
    with torch.cuda.device(points.device), cupy.cuda.Stream.from_external(stream):
        return nearest_by_rows(points, offsets, k, cupy.asarray)


def nearest_by_rows(points: Tensor, offsets: Tensor, k: int, view: Callable[[Any], Any]) -> Tensor:
    """The search with one thread to a particle. `view` shares a tensor's memory with the kernel."""
    rows = torch.arange(len(points), device=points.device)
    events = torch.searchsorted(offsets, rows, right=True) - 1
    inputs = points.T.contiguous(), offsets, events
    outputs = points.new_empty((k, len(points))), rows.new_empty((k, len(points)))
    neighbours.search_row(len(points), tuple(map(view, inputs)), tuple(map(view, outputs)))
    return outputs[1].T.contiguous()
