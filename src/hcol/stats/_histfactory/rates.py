"""The expected events of a workspace's channels, and their derivatives.

pyhf evaluates every modifier on every sample and bin. Here a bin meets only the modifiers that act
on it, so the cost is linear in the bins. Small channels are laid side by side in one block, so
that a thousand of them cost no more calls than one large channel.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyder, polyvander
from scipy.sparse import coo_array

from hcol.stats._histfactory.parameters import Parameters

#: Stands for a factor of zero, so that a product can be divided by it again.
TINY = 1e-60
#: A block takes further channels while its bins times its modifiers stay below this.
_BLOCK_SIZE = 2**18
_STEPS = np.array([0.15, 0.3, 0.5, 0.75, 1.0, 1.3, 1.7, 2.2, 3.0, 4.0, 5.0])
#: The values through which `Block.sweep` moves each `normsys` and `histosys` parameter.
SWEEP = np.concatenate([-_STEPS[::-1], [0.0], _STEPS])
#: Turns the value and two derivatives at α = -1 and 1 into the coefficients of α¹ to α⁶.
_HERMITE = np.linalg.inv(
    np.concatenate([polyvander([-1, 1], 6 - k) @ polyder(np.eye(7), k) for k in range(3)])[:, 1:]
)
_POWERS = np.arange(1, 7)[:, None]


class RateFactors:
    """`normsys`: high^α above 1 and low^-α below -1, joined by a polynomial of degree six.

    >>> RateFactors(np.array([0.5, 0.5]), np.array([2.0, 2.0]))(np.array([0.0, 3.0]))[0].round(9)
    array([1., 8.])
    """

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        sides = np.array([low, high])
        self._rates = rates = np.log(sides) * [[-1], [1]]
        self._values = _HERMITE @ np.concatenate([sides - 1, sides * rates, sides * rates**2])
        self._slopes = self._values * _POWERS

    def __call__(self, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        powers = np.ones((7, len(alpha)))
        for k in range(6):
            np.multiply(powers[k], alpha, out=powers[k + 1])
        values = 1 + np.einsum("kn,kn->n", self._values, powers[1:])
        slopes = np.einsum("kn,kn->n", self._slopes, powers[:-1])
        if (outside := np.flatnonzero(powers[2] > 1)).size:
            rates = self._rates[(alpha[outside] > 0).astype(int), outside]
            values[outside] = np.exp(rates * alpha[outside])
            slopes[outside] = rates * values[outside]
        return values, slopes

    def bends(self, alpha: np.ndarray) -> np.ndarray:
        """The second derivative of each factor."""
        inside = np.einsum("kn,nk->n", self._slopes[1:] * _POWERS[:-1], polyvander(alpha, 4))
        rates = np.where(alpha > 0, self._rates[1], self._rates[0])
        return np.where(np.abs(alpha) > 1, rates**2 * np.exp(rates * alpha), inside)

    def table(self, alphas: np.ndarray) -> np.ndarray:
        """Every factor (columns) at each of these values of its parameter (rows)."""
        inside, column = 1 + polyvander(alphas, 6)[:, 1:] @ self._values, alphas[:, None]
        outside = np.exp(self._rates[(alphas > 0).astype(int)] * column)
        return np.where(np.abs(column) > 1, outside, inside)


def shift_weights(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`histosys`: how much of (high - low) / 2 and of (high + low) / 2 - nominal is added.

    That is α of the first, and of the second |α|, rounded off between -1 and 1. The weights and
    their slopes each have shape (2, n).

    >>> shift_weights(np.array([-2.0, 0.0, 1.0]))[0].tolist()
    [[-2.0, 0.0, 1.0], [2.0, 0.0, 1.0]]
    """
    inner = np.minimum(np.maximum(alpha, -1), 1)
    square = inner * inner
    even = alpha * inner * (15 + square * (3 * square - 10)) / 8
    even_slope = inner * (30 + square * (18 * square - 40)) / 8
    return np.array([alpha, even]), np.array([np.ones(len(alpha)), even_slope])


_SWEEP_WEIGHTS = shift_weights(SWEEP)[0]


def shift_bends(alpha: np.ndarray) -> np.ndarray:
    """The second derivative of the second of `shift_weights`. The first has none."""
    square = np.minimum(alpha * alpha, 1)
    return (30 + square * (90 * square - 120)) / 8


class BinFactors(NamedTuple):
    """A modifier with a parameter for each bin, and whether it scales each sample and bin."""

    indices: np.ndarray
    cells: np.ndarray


class Channel(NamedTuple):
    spec: dict[str, Any]
    #: The places of its bins among those of all channels.
    bins: np.ndarray
    bin_factors: list[BinFactors]


class Terms(NamedTuple):
    """A block at one point, before its bin factors."""

    #: Sample × bin: the shifted templates, and the product of the scale factors.
    templates: np.ndarray
    scales: np.ndarray
    #: Each scale factor, and d ln(factor) / d(its parameter).
    factors: np.ndarray
    log_slopes: np.ndarray
    weight_slopes: np.ndarray | None


def read_channel(spec: dict[str, Any], first_bin: int, parameters: Parameters) -> Channel:
    samples, by_name = spec["samples"], dict[str, BinFactors]()
    bins = len(samples[0]["data"])
    for row, sample in enumerate(samples):
        for modifier in sample["modifiers"]:
            if modifier["type"] in ("staterror", "shapesys", "shapefactor"):
                if (name := modifier["name"]) not in by_name:
                    indices = parameters.of_bins(name, spec["name"], bins)
                    by_name[name] = BinFactors(indices, np.zeros((len(samples), bins), bool))
                by_name[name].cells[row] = True
    return Channel(spec, np.arange(first_bin, first_bin + bins), list(by_name.values()))


class Block:
    """yield = (nominal + Σ shifts) × Π scale factors × Π bin factors, for each sample and bin.

    Its channels have equally many bin factors. Those with fewer samples are padded with empty ones.
    """

    def __init__(self, channels: Sequence[Channel], parameters: Parameters) -> None:
        self.name = channels[0].spec["name"]
        self.bins = np.concatenate([each.bins for each in channels])
        widths = [len(each.bins) for each in channels]
        self._edges, self._channel_of = (
            np.cumsum([0, *widths]),
            np.arange(len(widths)).repeat(widths),
        )
        self._columns = [slice(*ends) for ends in pairwise(self._edges.tolist())]
        self._shape = max(len(each.spec["samples"]) for each in channels), len(channels)
        self._nominal = self._side_by_side(
            [sample["data"] for sample in each.spec["samples"]] for each in channels
        )
        self.bin_factors = [
            BinFactors(
                np.concatenate([each.indices for each in layer]),
                self._side_by_side(each.cells for each in layer) > 0,
            )
            for layer in zip(*(each.bin_factors for each in channels), strict=True)
        ]

        # Each modifier with its parameter, and its sample's row and channel.
        places: dict[str, list[tuple[int, int, int]]] = {
            "normsys": [],
            "normfactor": [],
            "histosys": [],
        }
        places["lumi"] = places["normfactor"]
        data: dict[str, list[Any]] = {kind: [] for kind in places}
        for number, channel in enumerate(channels):
            for row, sample in enumerate(channel.spec["samples"]):
                for modifier in sample["modifiers"]:
                    if (kind := modifier["type"]) in places:
                        places[kind].append((parameters.first[modifier["name"]], row, number))
                        data[kind].append(modifier["data"])
        scales, shapes = (
            np.array(each, int).reshape(-1, 3).T
            for each in (places["normsys"] + places["normfactor"], places["histosys"])
        )
        #: The parameters that act on whole samples here.
        self.scalars = np.union1d(scales[0], shapes[0])
        self._scale_scalars = self.scalars.searchsorted(scales[0])
        self._scale_samples = scales[1] * len(channels) + scales[2]
        self._normsys = len(data["normsys"])
        self._rate_factors = RateFactors(
            *(np.array([each[side] for each in data["normsys"]], float) for side in ("lo", "hi"))
        )
        #: Those of the `scalars` that interpolate between two sides.
        self.interpolating = np.union1d(scales[0, : self._normsys], shapes[0])
        self._has_shifts = bool(data["histosys"])
        if self._has_shifts:
            self._lay_out_shifts(shapes, data["histosys"])

    def _side_by_side(self, parts: Iterable[Any]) -> np.ndarray:
        joined = np.zeros((self._shape[0], len(self.bins)))
        for part, columns in zip(parts, self._columns, strict=True):
            joined[: len(part), columns] = part
        return joined

    def _lay_out_shifts(self, modifiers: np.ndarray, data: list[Any]) -> None:
        indices, rows, channels = modifiers
        widths, scalars, n_bins = np.diff(self._edges)[channels], len(self.scalars), len(self.bins)
        bins = np.arange(widths.sum()) + (self._edges[channels + 1] - widths.cumsum()).repeat(
            widths
        )
        cells = (rows * n_bins).repeat(widths) + bins
        low, high = (
            np.concatenate([each[side] for each in data]) for side in ("lo_data", "hi_data")
        )
        shifts = np.concatenate([(high - low) / 2, (high + low) / 2 - self._nominal.ravel()[cells]])
        self._shift_scalars = self.scalars.searchsorted(indices)
        self._shift_samples = rows * self._shape[1] + channels
        self._shifts, self._shift_cells = shifts.reshape(2, -1), cells
        self._shift_starts = widths.cumsum() - widths
        weights = self._shift_scalars.repeat(widths)
        weights, cells = np.concatenate([weights, weights + scalars]), np.tile(cells, 2)
        size = self._nominal.size
        # From the cells to the weights; its transpose; and from the cells to each weight and bin.
        self._to_weights = coo_array((shifts, (weights, cells)), (2 * scalars, size)).tocsr()
        self._to_cells = self._to_weights.T
        places = weights * n_bins + np.tile(bins, 2)
        self._to_bins = coo_array((shifts, (places, cells)), (2 * scalars * n_bins, size))

    def terms(self, x: np.ndarray) -> Terms:
        alphas = x[self.scalars]
        factors, slopes = alphas[self._scale_scalars], np.ones(len(self._scale_scalars))
        if count := self._normsys:
            factors[:count], slopes[:count] = self._rate_factors(factors[:count])
        factors, scales = nonzero(factors), np.ones(self._shape)
        np.multiply.at(scales.ravel(), self._scale_samples, factors)
        templates, weight_slopes = self._nominal, None
        if self._has_shifts:
            weights, weight_slopes = shift_weights(alphas)
            templates = templates + (self._to_cells @ weights.ravel()).reshape(templates.shape)
        scales = scales.take(self._channel_of, 1)
        return Terms(templates, scales, factors, slopes / factors, weight_slopes)

    def derivatives(self, terms: Terms, scales: np.ndarray) -> np.ndarray:
        """d(expected events)/d(parameter), by `scalars` and bin. `scales` include bin factors."""
        scalars, yields = len(self.scalars), terms.templates * scales
        log_slopes = self._log_slopes(terms).reshape(*self._shape, scalars)
        derivatives = np.empty((scalars, len(self.bins)))
        for of_channel, columns in zip(log_slopes.transpose(1, 2, 0), self._columns, strict=True):
            derivatives[:, columns] = of_channel @ yields[:, columns]
        if terms.weight_slopes is not None:
            by_weight = (self._to_bins @ scales.ravel()).reshape(2, scalars, -1)
            derivatives += np.einsum("wk,wkb->kb", terms.weight_slopes, by_weight)
        return derivatives

    def second_derivatives(self, x: np.ndarray, terms: Terms, scales: np.ndarray) -> np.ndarray:
        """Those of the sum of all yields, by `scalars`. `scales` include a weight for each bin."""
        alphas, count, size = x[self.scalars], self._normsys, len(self.scalars)
        by_sample, log_slopes = self._by_sample(terms, scales), self._log_slopes(terms)
        matrix = (log_slopes.T * by_sample) @ log_slopes
        owners = self._scale_scalars[:count]
        bends = self._rate_factors.bends(alphas[owners]) / terms.factors[:count]
        parts = bends * by_sample[self._scale_samples[:count]]
        np.fill_diagonal(matrix, np.bincount(owners, parts, size))
        if terms.weight_slopes is not None:
            owners, by_shift = self._shift_scalars, self._by_shift(scales)
            slopes = np.zeros_like(log_slopes)
            slopes[self._shift_samples, owners] = (by_shift * terms.weight_slopes[:, owners]).sum(
                axis=0
            )
            crossed = slopes.T @ log_slopes
            matrix += crossed + crossed.T
            matrix += np.diag(np.bincount(owners, by_shift[1], size) * shift_bends(alphas))
        return matrix

    def sweep(self, x: np.ndarray, terms: Terms, scales: np.ndarray) -> np.ndarray:
        """How the same sum changes as each of `scalars` (columns) alone moves to `SWEEP` (rows).

        It holds for the parameters that are `interpolating`.
        """
        count, size = self._normsys, len(self.scalars)
        ratios = np.ones((len(SWEEP), count + 1))
        ratios[:, :count] = self._swept_factors / terms.factors[:count]
        owners = self._scale_scalars[:count]
        changes = (ratios[:, :count] - 1) * self._by_sample(terms, scales)[
            self._scale_samples[:count]
        ]
        if self._has_shifts:
            by_shift, now = self._by_shift(scales), shift_weights(x[self.scalars])[0]
            shifted = _SWEEP_WEIGHTS.T @ by_shift
            shifted -= (now[:, self._shift_scalars] * by_shift).sum(axis=0)
            changes = np.hstack([changes, shifted * ratios[:, self._normsys_of_shifts]])
            owners = np.concatenate([owners, self._shift_scalars])
        places = np.arange(len(SWEEP))[:, None] * size + owners
        sums = np.bincount(places.ravel(), changes.ravel(), len(SWEEP) * size)
        return sums.reshape(len(SWEEP), size)

    @cached_property
    def _swept_factors(self) -> np.ndarray:
        return self._rate_factors.table(SWEEP)

    @cached_property
    def _normsys_of_shifts(self) -> np.ndarray:
        """For each `histosys`, its sample's `normsys` of the same name, or one past the last."""
        count = self._normsys
        table = np.full((np.prod(self._shape), len(self.scalars)), count)
        table[self._scale_samples[:count], self._scale_scalars[:count]] = np.arange(count)
        return table[self._shift_samples, self._shift_scalars]

    def _by_sample(self, terms: Terms, scales: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms.templates * scales, self._edges[:-1], axis=1).ravel()

    def _by_shift(self, scales: np.ndarray) -> np.ndarray:
        """The sum of both parts (rows) of each `histosys` (columns) over its bins."""
        return np.add.reduceat(self._shifts * scales.take(self._shift_cells), self._shift_starts, 1)

    def _log_slopes(self, terms: Terms) -> np.ndarray:
        """d ln(scale) / d(parameter), by sample of each channel and by `scalars`."""
        samples, size = self._shape[0] * self._shape[1], len(self.scalars)
        places = self._scale_samples * size + self._scale_scalars
        return np.bincount(places, terms.log_slopes, samples * size).reshape(samples, size)


def blocks_of(channels: Iterable[Channel], parameters: Parameters) -> Iterator[Block]:
    """The channels, which must have equally many bin factors, in blocks that suit the cache."""
    members, names, bins = list[Channel](), set[str](), 0
    for channel in channels:
        modifiers = {
            each["name"] for sample in channel.spec["samples"] for each in sample["modifiers"]
        }
        names, bins = names | modifiers, bins + len(channel.bins)
        if members and bins * max(len(names), 32) > _BLOCK_SIZE:
            yield Block(members, parameters)
            members, names, bins = [], modifiers, len(channel.bins)
        members.append(channel)
    yield Block(members, parameters)


def scale_bins(scales: np.ndarray, x: np.ndarray, bin_factors: list[BinFactors]) -> np.ndarray:
    for indices, cells in bin_factors:
        scales = scales * np.where(cells, nonzero(x[indices]), 1.0)
    return scales


def bin_derivative(yields: np.ndarray, x: np.ndarray, factors: BinFactors) -> np.ndarray:
    """d(expected events)/d(the bin's own parameter), for each bin."""
    return (yields * factors.cells).sum(axis=0) / nonzero(x[factors.indices])


def nonzero(factors: np.ndarray) -> np.ndarray:
    return np.where(np.abs(factors) < TINY, TINY, factors)
