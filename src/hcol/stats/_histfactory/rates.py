"""The expected events of a model, -ln L and its derivatives: compiled loops, channel by channel.

They are plain loops throughout, since numba takes long to compile expressions on whole arrays.
"""

from typing import NamedTuple

import numpy as np

from hcol.kernels.compiler import compiled
from hcol.stats._histfactory.formulas import (
    TINY,
    best_bin_factor,
    inner,
    nonzero,
    poisson,
    rate_factor,
    rounded_abs,
)
from hcol.stats._histfactory.model import (
    BIN,
    FACTOR,
    IS_FITTED,
    IS_PROFILED,
    LAYER,
    SAMPLE,
    SCALAR,
    SHIFT,
    TEMPLATE,
    FlatModel,
)
from hcol.stats._histfactory.parameters import COUNT, FIXED, LOWER, PRECISION, UPPER

_STEPS = np.array([0.15, 0.3, 0.5, 0.75, 1.0, 1.3, 1.7, 2.2, 3.0, 4.0, 5.0])
#: The values through which `sweep` moves each `normsys` and `histosys` parameter.
SWEEP = np.concatenate([-_STEPS[::-1], [0.0], _STEPS])
#: The rows of `_State.bins`: the expected events; -ln L's two derivatives by them; the variance of
#: the profiled factor's constraint, which is zero where it cannot move; the events that it scales.
_RATE, _SLOPE, _BEND, _VARIANCE, _SCALED = range(5)


class _State(NamedTuple):
    """A channel at one point."""

    #: Its rows of the model's arrays. `others` are the layers from `first_other` on.
    samples: np.ndarray
    scalars: np.ndarray
    others: np.ndarray
    first_other: int
    is_scaled: np.ndarray
    #: By sample and bin: the shifted templates, and the product of all factors.
    templates: np.ndarray
    scales: np.ndarray
    #: By sample and scalar: d ln(factor) / d(its parameter).
    log_slopes: np.ndarray
    bins: np.ndarray
    cost: float


@inner
def _state(
    model: FlatModel,
    channel: int,
    x: np.ndarray,
    counts: np.ndarray,
    auxiliary: np.ndarray,
    floor: float,
) -> _State:
    """Unless there is a `floor`, `x` receives the best values of the profiled factors."""
    start, stop = model.channels[channel], model.channels[channel + 1]
    counts, samples = (
        counts[start[BIN] : stop[BIN]],
        model.samples[start[SAMPLE] : stop[SAMPLE] + 1],
    )
    scalars, layers = (
        model.scalars[start[SCALAR] : stop[SCALAR]],
        model.layers[start[LAYER] : stop[LAYER]],
    )
    is_scaled, first_other = model.is_scaled[start[SAMPLE] : stop[SAMPLE]], start[IS_PROFILED]
    rows, size, table = len(is_scaled), len(counts), model.parameters
    templates, scales = np.empty((rows, size)), np.empty((rows, size))
    log_slopes, bins = np.zeros((rows, len(scalars))), np.zeros((5, size))
    for row in range(rows):
        scale, first = 1.0, samples[row, TEMPLATE]
        for k in range(samples[row, FACTOR], samples[row + 1, FACTOR]):
            column = model.factors[k, 0]
            factor, slope, _ = _factor(model.rate_terms, model.factors[k, 1], x[scalars[column]])
            scale *= factor
            log_slopes[row, column] = slope / factor
        nominal = model.templates[first : first + size]
        for b in range(size):
            templates[row, b], scales[row, b] = nominal[b], scale
        for k in range(samples[row, SHIFT], samples[row + 1, SHIFT]):
            alpha = x[scalars[model.shifts[k]]]
            even, sides = rounded_abs(alpha)[0], first + (1 + 2 * (k - samples[row, SHIFT])) * size
            for b in range(size):
                templates[row, b] += _shift(model.templates, first, sides, size, b, alpha, even)
        for layer in range(first_other, len(layers)):
            if is_scaled[row, layer]:
                for b in range(size):
                    scales[row, b] *= nonzero(x[layers[layer] + b])
        sums = bins[_SCALED if first_other and is_scaled[row, 0] else _RATE]
        for b in range(size):
            sums[b] += templates[row, b] * scales[row, b]

    cost = 0.0
    for b in range(size):
        if first_other:
            at, scaled = layers[0] + b, bins[_SCALED, b]
            if not floor and not table[FIXED, at]:
                precision, measured = table[PRECISION, at], auxiliary[at]
                best = best_bin_factor(
                    counts[b], bins[_RATE, b], scaled, measured, precision, table[COUNT, at]
                )
                low, high = table[LOWER, at], table[UPPER, at]
                x[at] = low if best < low else high if best > high else best
                if x[at] == best:
                    bins[_VARIANCE, b] = (
                        1 / precision if precision else best * best / (measured + TINY)
                    )
            factor = nonzero(x[at])
            bins[_RATE, b] += scaled * factor
            for row in range(rows):
                if is_scaled[row, 0]:
                    scales[row, b] *= factor
        part, bins[_SLOPE, b], bins[_BEND, b] = poisson(counts[b], bins[_RATE, b], floor)
        cost += part
    others = layers[first_other:]
    return _State(
        samples, scalars, others, first_other, is_scaled, templates, scales, log_slopes, bins, cost
    )


@inner
def _factor(terms: np.ndarray, row: int, value: float) -> tuple[float, float, float]:
    factor, slope, bend = (value, 1.0, 0.0) if row < 0 else rate_factor(terms, row, value)
    return nonzero(factor), slope, bend


@inner
def _shift(
    templates: np.ndarray, first: int, sides: int, size: int, b: int, odd: float, even: float
) -> float:
    """Bin `b` of a `histosys` whose sides and nominal template start there, with these weights."""
    # An unsigned index cannot count from the end, which lets the loop over bins use SIMD.
    low, high = templates[np.uint64(sides + b)], templates[np.uint64(sides + size + b)]
    return odd * (high - low) / 2 + even * ((high + low) / 2 - templates[np.uint64(first + b)])


@inner
def _slopes(model: FlatModel, state: _State, x: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The derivatives of each bin's rate by the scalars and then by its own factors (rows)."""
    samples, scalars, others = state.samples, state.scalars, state.others
    (rows, size), count = scales.shape, len(scalars)
    slopes, yields = np.zeros((count + len(others), size)), np.empty(size)
    for row in range(rows):
        first = samples[row, TEMPLATE]
        for b in range(size):
            yields[b] = state.templates[row, b] * scales[row, b]
        for k in range(samples[row, FACTOR], samples[row + 1, FACTOR]):
            column = model.factors[k, 0]
            slope = state.log_slopes[row, column]
            for b in range(size):
                slopes[column, b] += slope * yields[b]
        for k in range(samples[row, SHIFT], samples[row + 1, SHIFT]):
            column, sides = model.shifts[k], first + (1 + 2 * (k - samples[row, SHIFT])) * size
            even = rounded_abs(x[scalars[column]])[1]
            for b in range(size):
                shift = _shift(model.templates, first, sides, size, b, 1.0, even)
                slopes[column, b] += shift * scales[row, b]
        for other in range(len(others)):
            if state.is_scaled[row, state.first_other + other]:
                for b in range(size):
                    slopes[count + other, b] += yields[b] / nonzero(x[others[other] + b])
    return slopes


@inner
def _add_products(
    matrix: np.ndarray,
    places: np.ndarray,
    state: _State,
    weights: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    """Add the sum over bins of `weights` times the outer product of two sets of slopes."""
    scalars, others, count = state.scalars, state.others, len(state.scalars)
    weighted = np.empty(left.shape)
    for row in range(len(left)):
        for b in range(len(weights)):
            weighted[row, b] = left[row, b] * weights[b]
    _add_block(matrix, places, scalars, weighted[:count], right[:count])
    for other in range(len(others)):
        for b in range(len(weights)):
            own = places[others[other] + b]
            for k in range(count):
                matrix[own, places[scalars[k]]] += weighted[count + other, b] * right[k, b]
                matrix[places[scalars[k]], own] += weighted[k, b] * right[count + other, b]
            for k in range(len(others)):
                matrix[own, places[others[k] + b]] += (
                    weighted[count + other, b] * right[count + k, b]
                )


@inner
def _add_block(
    matrix: np.ndarray, places: np.ndarray, scalars: np.ndarray, left: np.ndarray, right: np.ndarray
) -> None:
    """Add `left` times the transpose of `right`, at the places of the `scalars`."""
    block, columns = np.dot(left, right.T), np.empty(len(scalars), np.uint64)
    for k in range(len(scalars)):
        columns[k] = places[scalars[k]]
    for row in range(len(scalars)):
        for k in range(len(scalars)):
            matrix[columns[row], columns[k]] += block[row, k]


@inner
def _constraint(
    table: np.ndarray, at: int, value: float, measured: float
) -> tuple[float, float, float]:
    """The part of -ln L that one auxiliary measurement gives, and its two derivatives."""
    precision, factor = table[PRECISION, at], table[COUNT, at]
    if factor:
        cost, slope, bend = poisson(measured, value * factor, 0.0)
        return cost, slope * factor, bend * factor * factor
    offset = value - measured
    return precision * offset * offset / 2, precision * offset, precision


@compiled
def evaluate(
    model: FlatModel, x: np.ndarray, counts: np.ndarray, auxiliary: np.ndarray, floor: float
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray, float]:
    """The fields of a `Point`. Its derivatives have the spare place too."""
    x, value, negative, places, size = x.copy(), 0.0, 0.0, model.places, model.spare + 1
    gradient, curvature = np.zeros(size), np.zeros((size, size))
    for channel in range(len(model.channels)):
        if not model.channels[channel, IS_FITTED]:
            continue
        state = _state(model, channel, x, counts, auxiliary, floor)
        slopes, bins, count = _slopes(model, state, x, state.scales), state.bins, len(state.scalars)
        value += state.cost
        weights = np.empty(bins.shape[1])
        for b in range(len(weights)):
            if bins[_RATE, b] < 0:
                negative -= bins[_RATE, b]
            # Profiling a factor acts as an added variance of the bin's count.
            added = bins[_SCALED, b] * bins[_SCALED, b] * bins[_VARIANCE, b]
            weights[b] = bins[_BEND, b] / (1 + bins[_BEND, b] * added)
            for other in range(len(state.others)):
                gradient[places[state.others[other] + b]] += (
                    slopes[count + other, b] * bins[_SLOPE, b]
                )
        for k in range(count):
            total = 0.0
            for b in range(len(weights)):
                total += slopes[k, b] * bins[_SLOPE, b]
            gradient[places[state.scalars[k]]] += total
        _add_products(curvature, places, state, weights, slopes, slopes)
    for at in range(len(x)):
        cost, slope, bend = _constraint(model.parameters, at, x[at], auxiliary[at])
        value += cost
        gradient[places[at]] += slope
        curvature[places[at], places[at]] += bend
    return x, value if value < np.inf else np.inf, gradient, curvature, negative


@compiled
def yields(
    model: FlatModel, x: np.ndarray, counts: np.ndarray, auxiliary: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's rate; each sample's bins in turn; the variance of each bin's profiled factor.

    That variance is with the other parameters held. With a `floor`, nothing is profiled.
    """
    size = 0
    for channel in range(len(model.channels) - 1):
        start, stop = model.channels[channel], model.channels[channel + 1]
        size += (stop[BIN] - start[BIN]) * (stop[SAMPLE] - start[SAMPLE])
    rates, cells, variances = np.empty(len(counts)), np.empty(size), np.empty(len(counts))
    cell = 0
    for channel in range(len(model.channels) - 1):
        state = _state(model, channel, x, counts, auxiliary, floor)
        bins, first = state.bins, model.channels[channel, BIN]
        for b in range(bins.shape[1]):
            rates[first + b], variance = bins[_RATE, b], bins[_VARIANCE, b]
            bend = bins[_BEND, b] * bins[_SCALED, b] * bins[_SCALED, b]
            variances[first + b] = variance / (1 + variance * bend) if variance else 0.0
        for row in range(len(state.scales)):
            for b in range(bins.shape[1]):
                cells[cell] = state.templates[row, b] * state.scales[row, b]
                cell += 1
    return rates, cells, variances


@compiled
def hessian(
    model: FlatModel,
    x: np.ndarray,
    counts: np.ndarray,
    auxiliary: np.ndarray,
    curvature: np.ndarray,
) -> np.ndarray:
    """A point's `curvature`, plus what the rates' second derivatives give."""
    x, places, matrix = x.copy(), model.places, np.zeros((model.spare + 1, model.spare + 1))
    for channel in range(len(model.channels)):
        if not model.channels[channel, IS_FITTED]:
            continue
        state = _state(model, channel, x, counts, auxiliary, 0.0)
        _add_scalar_bends(model, state, x, matrix)
        scalars, others, bins = state.scalars, state.others, state.bins
        (rows, size), count = state.scales.shape, len(scalars)
        for layer in range(state.first_other + len(others)):
            first, scales = (
                model.layers[model.channels[channel, LAYER] + layer],
                np.zeros((rows, size)),
            )
            for row in range(rows):
                if state.is_scaled[row, layer]:
                    for b in range(size):
                        scales[row, b] = state.scales[row, b] / nonzero(x[first + b])
            # The derivatives of the slopes by this layer's factors.
            crossed = _slopes(model, state, x, scales)
            if layer >= state.first_other:
                for b in range(size):
                    own, slope = places[first + b], bins[_SLOPE, b]
                    for k in range(count):
                        matrix[own, places[scalars[k]]] += 2 * slope * crossed[k, b]
                    for k in range(len(others)):
                        if others[k] != first:
                            matrix[own, places[others[k] + b]] += slope * crossed[count + k, b]
                continue
            # A profiled factor follows the other parameters, which flattens the likelihood.
            mixed, weights = _slopes(model, state, x, state.scales), np.empty(size)
            for b in range(size):
                slope, bend, scaled = bins[_SLOPE, b], bins[_BEND, b], bins[_SCALED, b]
                weights[b] = -slope / (1 / bins[_VARIANCE, b] + bend * scaled * scaled)
                for k in range(len(mixed)):
                    mixed[k, b] = slope * crossed[k, b] + 2 * bend * scaled * mixed[k, b]
            _add_products(matrix, places, state, weights, mixed, crossed)
    for row in range(model.spare):
        for k in range(row + 1):
            matrix[row, k] = matrix[k, row] = (
                curvature[row, k] + (matrix[row, k] + matrix[k, row]) / 2
            )
    return matrix


@inner
def _weighted_sums(
    model: FlatModel, state: _State, row: int, slope: np.ndarray, by_shift: np.ndarray
) -> float:
    """A sample's yield, with each bin weighted by `slope`.

    `by_shift` receives the same sum for the odd and the even part of each of its `histosys`.
    """
    samples, size, total = state.samples, len(slope), 0.0
    first = samples[row, TEMPLATE]
    for b in range(size):
        total += state.templates[row, b] * state.scales[row, b] * slope[b]
    for k in range(samples[row, SHIFT], samples[row + 1, SHIFT]):
        odd, even, sides = 0.0, 0.0, first + (1 + 2 * (k - samples[row, SHIFT])) * size
        for b in range(size):
            weight = state.scales[row, b] * slope[b]
            odd += weight * _shift(model.templates, first, sides, size, b, 1.0, 0.0)
            even += weight * _shift(model.templates, first, sides, size, b, 0.0, 1.0)
        by_shift[0, model.shifts[k]], by_shift[1, model.shifts[k]] = odd, even
    return total


@inner
def _add_scalar_bends(model: FlatModel, state: _State, x: np.ndarray, matrix: np.ndarray) -> None:
    samples, scalars, (rows, count) = state.samples, state.scalars, state.log_slopes.shape
    left, right, diagonal = np.empty((count, rows)), np.empty((count, rows)), np.empty(count)
    for k in range(count):
        place = model.places[scalars[k]]
        diagonal[k] = matrix[place, place]
    for row in range(rows):
        by_shift = np.zeros((2, count))
        total = _weighted_sums(model, state, row, state.bins[_SLOPE], by_shift)
        for k in range(count):
            _, even_slope, even_bend = rounded_abs(x[scalars[k]])
            shifted, right[k, row] = (
                by_shift[0, k] + by_shift[1, k] * even_slope,
                state.log_slopes[row, k],
            )
            left[k, row] = total * right[k, row] + 2 * shifted
            diagonal[k] += 2 * shifted * right[k, row] + by_shift[1, k] * even_bend
        for k in range(samples[row, FACTOR], samples[row + 1, FACTOR]):
            column = model.factors[k, 0]
            factor, _, bend = _factor(model.rate_terms, model.factors[k, 1], x[scalars[column]])
            diagonal[column] += total * bend / factor
    _add_block(matrix, model.places, scalars, left, right)
    # The product's own diagonal would take each factor twice.
    for k in range(count):
        place = model.places[scalars[k]]
        matrix[place, place] = diagonal[k]


@compiled
def sweep(
    model: FlatModel,
    x: np.ndarray,
    base: np.ndarray,
    counts: np.ndarray,
    auxiliary: np.ndarray,
    moved: np.ndarray,
) -> np.ndarray:
    """`Likelihood.least_rise` for the parameters `moved`, from the point `x` to around `base`."""
    changes, table, shared = np.zeros((model.spare + 1, len(SWEEP))), model.parameters, 0.0
    is_elsewhere = False
    for at in range(len(x)):
        if base[at] != x[at]:
            is_elsewhere = True
            shared += _constraint(table, at, base[at], auxiliary[at])[0]
            shared -= _constraint(table, at, x[at], auxiliary[at])[0]
    for channel in range(len(model.channels)):
        if not model.channels[channel, IS_FITTED]:
            continue
        state = _state(model, channel, x, counts, auxiliary, 0.0)
        there = _state(model, channel, base, counts, auxiliary, 1.0) if is_elsewhere else state
        samples, scalars, slope = state.samples, state.scalars, state.bins[_SLOPE]
        for b in range(len(slope)):
            shared += slope[b] * (there.bins[_RATE, b] - state.bins[_RATE, b])
        for row in range(len(state.scales)):
            by_shift, terms = np.zeros((2, len(scalars))), np.zeros(len(scalars), np.int64)
            total = _weighted_sums(model, there, row, slope, by_shift)
            for k in range(samples[row, FACTOR], samples[row + 1, FACTOR]):
                terms[model.factors[k, 0]] = model.factors[k, 1] + 1
            for k in range(len(scalars)):
                odd, even, alpha = by_shift[0, k], by_shift[1, k], base[scalars[k]]
                if not (terms[k] or odd or even):
                    continue
                unshifted = total - odd * alpha - even * rounded_abs(alpha)[0]
                factor = _factor(model.rate_terms, terms[k] - 1, alpha)[0]
                for step in range(len(SWEEP)):
                    value = unshifted + odd * SWEEP[step] + even * rounded_abs(SWEEP[step])[0]
                    if terms[k]:
                        value *= (
                            rate_factor(model.rate_terms, terms[k] - 1, SWEEP[step])[0] / factor
                        )
                    changes[model.places[scalars[k]], step] += value - total
    rises = np.empty((len(SWEEP), len(moved)))
    for k in range(len(moved)):
        at = moved[k]
        now = _constraint(table, at, base[at], auxiliary[at])[0]
        for step in range(len(SWEEP)):
            rise = _constraint(table, at, SWEEP[step], auxiliary[at])[0] - now
            rises[step, k] = shared + changes[model.places[at], step] + rise
    return rises
