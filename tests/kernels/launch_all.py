"""Launches every kernel in CUDA C++ on awkward sizes, for compute-sanitizer to watch."""

import numpy as np

from hcol.kernels.distance.cuda import groups_of
from hcol.kernels.particle_net.neighbours import search_on_gpu
from hcol.stats.dependence.formula import Statistic
from hcol.stats.dependence.samples import Paired, measure_on_gpu


def main():
    import cupy

    # With no pool each array is an allocation of its own, whose bounds the sanitizer knows.
    cupy.cuda.set_allocator(None)
    rng = np.random.default_rng(0)
    for dtype, dx, dy in [(np.float32, 1, 1), (np.float64, 3, 2)]:
        for sizes in [[1], [129], [1, 2, 1021, 1, 130]]:
            n = sum(sizes)
            x, y = (cupy.asarray(rng.random((n, d), dtype)) for d in (dx, dy))
            labels = cupy.asarray(rng.permutation(np.arange(len(sizes)).repeat(sizes)))
            groups = groups_of(labels, x, y) if len(sizes) > 1 else None
            sample = Paired(x, y, cupy.asarray(rng.random(n, dtype)))
            value, gradients = measure_on_gpu(sample, Statistic(), [0, 1], groups, dtype)
            assert all(np.isfinite(array.get()).all() for array in (value, *gradients))

    offsets = cupy.asarray([0, 1, 1, 66, 200])
    for dimensions in (2, 33):
        points, found = (
            cupy.asarray(rng.random((200, dimensions), np.float32)),
            cupy.full((200, 7), -1),
        )
        search_on_gpu(points, offsets, found)
        assert found.get().min() >= 0


if __name__ == "__main__":
    main()
