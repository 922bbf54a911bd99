"""Compiled kernels over the particles of torch tensors, on torch's threads or its CUDA stream."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hcol.kernels.particle_net import neighbours
from hcol.stats.dependence.tensors import array_views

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
    if points.is_cuda:
        return nearest_by_rows(points, offsets, k)
    found, bounds = offsets.new_empty((len(points), k)), offsets.numpy()
    over_events(neighbours.search, bounds, points.contiguous().numpy(), bounds, found.numpy())
    return found


def nearest_by_rows(points: Tensor, offsets: Tensor, k: int) -> Tensor:
    """The search that suits a GPU, with one thread to a particle."""
    rows = torch.arange(len(points), device=points.device)
    events = torch.searchsorted(offsets, rows, right=True) - 1
    distances, found = points.new_empty((k, len(points))), rows.new_empty((k, len(points)))
    with array_views(points.T.contiguous(), offsets, events, distances, found) as views:
        neighbours.search_row(len(points), tuple(views[:3]), tuple(views[3:]))
    return found.T.contiguous()
