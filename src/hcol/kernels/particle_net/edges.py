"""The three layers of an EdgeConv block on the CPU, a few particles at a time.

The first layer is linear in both ends of an edge, so z1 = centre[i] + other[j] needs no product
per edge and is never stored. Then z2 = relu(norm(z1)) @ W2, z3 likewise, and the block gives each
particle's mean of relu(norm(z3)). In training a batch norm needs sums over the whole batch, which
cuts the work into the passes below.

Each kernel covers particles `start:stop`. `graph` is (centre, other, neighbours). A `norm` holds a
layer's rows of coefficients: the norm gives y = z·norm[0] + norm[1], and its backward pass
dz = dy·norm[0] + z·norm[2] + norm[3].
"""

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.kernels.lanes import WIDTH, add_to_total, if_less, load, multiply_add, repeat, store
from hcol.kernels.particle_net import tiles
from hcol.kernels.particle_net.tiles import Matrix, Shape, step

Graph = tuple[Matrix, Matrix, Matrix]

#: Particles in a tile; a multiple of the product's six rows.
_TILE = 6


@compiled
def _new_tile(graph: Graph) -> Matrix:
    # Rows a power of two apart would compete for the same few cache sets.
    return np.empty((_TILE * graph[2].shape[1], graph[0].shape[1] + WIDTH), np.float32)


@step
def _extent(graph: Graph, first: int, stop: int) -> tuple[int, int, Shape]:
    """The end of the tile that begins at particle `first`, its first edge, and its shape."""
    last, k = min(first + _TILE, stop), graph[2].shape[1]
    return last, first * k, ((last - first) * k, graph[0].shape[1])


@step
def _gather(z: Matrix, graph: Graph, first: int, last: int) -> None:
    centre, other, neighbours = graph
    row = 0
    for i in range(first, last):
        for slot in range(neighbours.shape[1]):
            j = neighbours[i, slot]
            for column in range(0, centre.shape[1], WIDTH):
                store(z, row, column, load(centre, i, column) + load(other, j, column))
            row += 1


@step
def _scatter(gradients: Graph, dz: Matrix, first: int, last: int) -> None:
    """The backward pass of `_gather`."""
    centre, other, neighbours = gradients
    k = neighbours.shape[1]
    for i in range(first, last):
        for column in range(0, centre.shape[1], WIDTH):
            total = load(centre, i, column)
            for slot in range(k):
                j, value = neighbours[i, slot], load(dz, (i - first) * k + slot, column)
                store(other, j, column, load(other, j, column) + value)
                total = total + value
            store(centre, i, column, total)


@step
def _pool(out: Matrix, z: Matrix, norm: Matrix, k: int, first: int, last: int) -> None:
    zero, share = repeat(0), repeat(1 / k)
    for i in range(first, last):
        for column in range(0, out.shape[1], WIDTH):
            scale, shift, total = load(norm, 0, column), load(norm, 1, column), zero
            for row in range((i - first) * k, (i - first + 1) * k):
                y = multiply_add(load(z, row, column), scale, shift)
                total = total + if_less(y, zero, zero, y)
            store(out, i, column, total * share)


@compiled
def score(
    start: int, stop: int, graph: Graph, norms: Matrix, w2: Matrix, w3: Matrix, out: Matrix
) -> None:
    """The whole block, for norms that are already known."""
    a, b = _new_tile(graph), _new_tile(graph)
    scratch = tiles.sparse_scratch(a)
    for first in range(start, stop, _TILE):
        last, _, shape = _extent(graph, first, stop)
        _gather(a, graph, first, last)
        tiles.activate(a, a, norms[0], shape)
        tiles.multiply_sparse(b, a, w2, shape, scratch)
        tiles.activate(b, b, norms[1], shape)
        tiles.multiply_sparse(a, b, w3, shape, scratch)
        _pool(out, a, norms[2], graph[2].shape[1], first, last)


@compiled
def first_layer(start: int, stop: int, graph: Graph) -> Matrix:
    """Σz1 and Σz1²."""
    z1, moments = _new_tile(graph), np.zeros((2, graph[0].shape[1]))
    for first in range(start, stop, _TILE):
        last, _, shape = _extent(graph, first, stop)
        _gather(z1, graph, first, last)
        tiles.add_moments(moments, z1, shape)
    return moments


@compiled
def next_layer(
    start: int, stop: int, graph: Graph, z: Matrix, norm: Matrix, weights: Matrix, out: Matrix
) -> Matrix:
    """Fill `out` from the layer before, `z` (empty for z1), and give Σout and Σout²."""
    a, moments = _new_tile(graph), np.zeros((2, graph[0].shape[1]))
    scratch = tiles.sparse_scratch(a)
    for first in range(start, stop, _TILE):
        last, edge, shape = _extent(graph, first, stop)
        if not len(z):
            _gather(a, graph, first, last)
        tiles.activate(a, z[edge:] if len(z) else a, norm, shape)
        tiles.multiply_sparse(out[edge:], a, weights, shape, scratch)
        tiles.add_moments(moments, out[edge:], shape)
    return moments


@compiled
def pool(
    start: int, stop: int, z3: Matrix, norm: Matrix, out: Matrix, shares: Matrix, means: Matrix
) -> None:
    """The block's output. Each particle's means of [y3 > 0] and of [y3 > 0]·z3 are kept too.

    They give the last norm's backward sums without another pass over the edges.
    """
    k = len(z3) // len(out)
    zero, share = repeat(0), repeat(1 / k)
    for i in range(start, stop):
        for column in range(0, out.shape[1], WIDTH):
            scale, shift = load(norm, 0, column), load(norm, 1, column)
            active = mean = zero
            for row in range(i * k, (i + 1) * k):
                z = load(z3, row, column)
                weight = if_less(zero, multiply_add(z, scale, shift), share, zero)
                active = active + weight
                mean = multiply_add(weight, z, mean)
            store(out, i, column, multiply_add(mean, scale, active * shift))
            store(shares, i, column, active)
            store(means, i, column, mean)


@compiled
def pool_backward(start: int, stop: int, gradient: Matrix, shares: Matrix, means: Matrix) -> Matrix:
    """Σdy3 and Σ dy3·z3."""
    sums = np.zeros((2, gradient.shape[1]))
    for i in range(start, stop):
        for column in range(0, gradient.shape[1], WIDTH):
            value = load(gradient, i, column)
            add_to_total(sums, 0, column, value * load(shares, i, column))
            add_to_total(sums, 1, column, value * load(means, i, column))
    return sums


@step
def _unpool(
    dz: Matrix, gradient: Matrix, z: Matrix, norm: Matrix, k: int, first: int, last: int
) -> None:
    zero, share = repeat(0), repeat(1 / k)
    for i in range(first, last):
        for column in range(0, gradient.shape[1], WIDTH):
            scale, shift = load(norm, 0, column), load(norm, 1, column)
            slope, offset = load(norm, 2, column), load(norm, 3, column)
            passed = load(gradient, i, column) * share * scale
            for row in range((i - first) * k, (i - first + 1) * k):
                value = load(z, row, column)
                direct = if_less(zero, multiply_add(value, scale, shift), passed, zero)
                store(dz, row, column, direct + multiply_add(value, slope, offset))


@step
def _unnormalise(dz: Matrix, dy: Matrix, z: Matrix, norm: Matrix, shape: Shape) -> None:
    for row in range(shape[0]):
        for column in range(0, shape[1], WIDTH):
            shared = multiply_add(
                load(z, row, column), load(norm, 2, column), load(norm, 3, column)
            )
            store(
                dz, row, column, multiply_add(load(dy, row, column), load(norm, 0, column), shared)
            )


@compiled
def third_layer_backward(
    start: int,
    stop: int,
    graph: Graph,
    gradient: Matrix,
    z2: Matrix,
    z3: Matrix,
    norms: Matrix,
    w3_transposed: Matrix,
) -> tuple[Matrix, Matrix]:
    """Overwrite z3 with dy2. Gives Σdy2 and Σ dy2·z2, and the gradient of W3."""
    channels, k = gradient.shape[1], graph[2].shape[1]
    a2, dz3, da2 = _new_tile(graph), _new_tile(graph), _new_tile(graph)
    sums, dw = np.zeros((2, channels)), np.zeros((channels, channels + WIDTH), np.float32)
    for first in range(start, stop, _TILE):
        last, edge, shape = _extent(graph, first, stop)
        _unpool(dz3, gradient, z3[edge:], norms[2], k, first, last)
        tiles.activate(a2, z2[edge:], norms[1], shape)
        tiles.add_outer_products(dw, a2, dz3, shape)
        tiles.multiply(da2, dz3, w3_transposed, shape)
        tiles.deactivate(z3[edge:], sums, da2, a2, z2[edge:], shape)
    return sums, dw


@compiled
def second_layer_backward(
    start: int,
    stop: int,
    graph: Graph,
    dy2: Matrix,
    z2: Matrix,
    norms: Matrix,
    w2_transposed: Matrix,
    gradients: Graph,
) -> tuple[Matrix, Matrix]:
    """Scatter dy1 into `gradients`. Gives Σdy1 and Σ dy1·z1, and the gradient of W2."""
    channels = z2.shape[1]
    z1, a1, dz2, dy1 = _new_tile(graph), _new_tile(graph), _new_tile(graph), _new_tile(graph)
    sums, dw = np.zeros((2, channels)), np.zeros((channels, channels + WIDTH), np.float32)
    for first in range(start, stop, _TILE):
        last, edge, shape = _extent(graph, first, stop)
        _unnormalise(dz2, dy2[edge:], z2[edge:], norms[1], shape)
        _gather(z1, graph, first, last)
        tiles.activate(a1, z1, norms[0], shape)
        tiles.add_outer_products(dw, a1, dz2, shape)
        tiles.multiply(dy1, dz2, w2_transposed, shape)
        tiles.deactivate(dy1, sums, dy1, a1, z1, shape)
        _scatter(gradients, dy1, first, last)
    return sums, dw


@step
def _scale(rows: Matrix, norm: Matrix) -> None:
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], WIDTH):
            store(rows, row, column, load(rows, row, column) * load(norm, 0, column))


@compiled
def first_layer_backward(
    start: int, stop: int, graph: Graph, norm: Matrix, gradients: Graph
) -> None:
    """Turn the scattered dy1 into the scattered dz1. `start:stop` must be whole events."""
    _scale(gradients[0][start:stop], norm)
    _scale(gradients[1][start:stop], norm)
    z1, nothing = _new_tile(graph), _new_tile(graph)
    nothing[:] = 0
    for first in range(start, stop, _TILE):
        last, _, shape = _extent(graph, first, stop)
        _gather(z1, graph, first, last)
        _unnormalise(z1, nothing, z1, norm, shape)
        _scatter(gradients, z1, first, last)
