"""The expected events of a workspace's channels, and their derivatives.

pyhf evaluates every modifier on every sample and bin. Here its interpolators see each modifier
once, and a bin meets only the modifiers that act on it, so the cost is linear in the bins.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyhf
from scipy.sparse import csr_array

from hcol.stats.parameters import Parameters

#: Stands for a factor of zero, so that a product can be divided by it again.
TINY = 1e-60
_STEPS = np.array([0.0, -1e-5, 1e-5])


@contextmanager
def numpy_backend() -> Iterator[None]:
    """Run pyhf's interpolators in NumPy's float64, and give the caller's back end back."""
    backend, optimizer = pyhf.get_backend()
    if (backend.name, backend.precision) == ("numpy", "64b"):
        yield
        return
    pyhf.set_backend("numpy", precision="64b")
    try:
        yield
    finally:
        pyhf.set_backend(backend, optimizer)


class Response(NamedTuple):
    """What the modifiers do at one point: values first, then derivatives by their parameter."""

    factors: np.ndarray
    factor_slopes: np.ndarray
    #: Modifier × (down, up): how much of each template's shift is added.
    weights: np.ndarray
    weight_slopes: np.ndarray


class Modifiers:
    """Every scale factor and every `histosys` of a workspace, in the order they were added."""

    def __init__(self) -> None:
        self.scales: list[int] = []
        self.shapes: list[int] = []
        self._normsys: dict[int, list[list[list[float]]]] = {}

    def add_scale(self, parameter: int, normsys: dict[str, float] | None) -> None:
        if normsys:
            self._normsys[len(self.scales)] = [[[normsys["lo"]], [1.0], [normsys["hi"]]]]
        self.scales.append(parameter)

    def finish(self) -> None:
        self._interpolated = np.array(list(self._normsys), dtype=int)
        if self._normsys:
            self._code4 = pyhf.interpolators.code4(list(self._normsys.values()), subscribe=False)
        # The interpolation is linear in the templates, so two unit shifts tell all.
        self._code4p = pyhf.interpolators.code4p([[[[1, 0], [0, 0], [0, 1]]]], subscribe=False)

    def __call__(self, x: np.ndarray) -> Response:
        factors, slopes = x[self.scales], np.ones(len(self.scales))
        if self._normsys:
            near = np.asarray(self._code4(factors[self._interpolated, None] + _STEPS))[:, 0, :, 0]
            factors[self._interpolated], slopes[self._interpolated] = _value_and_slope(near)
        near = np.empty((0, 3, 2))
        if self.shapes:
            alphas = (x[self.shapes, None] + _STEPS).reshape(1, -1)
            near = np.asarray(self._code4p(alphas)).reshape(-1, 3, 2)
        return Response(_nonzero(factors), slopes, *_value_and_slope(near))


class BinFactors(NamedTuple):
    """A modifier with a parameter for each bin, and a 1 for each sample that it scales."""

    indices: np.ndarray
    samples: np.ndarray


class Channel:
    """yield = (nominal + Σ shifts) × Π scale factors × Π bin factors, for each sample and bin."""

    def __init__(self, spec: dict[str, Any], parameters: Parameters, modifiers: Modifiers) -> None:
        self.name = spec["name"]
        self.nominal = np.array([sample["data"] for sample in spec["samples"]])
        samples, self.bins = self.nominal.shape
        first_scale, first_shape = len(modifiers.scales), len(modifiers.shapes)
        scaled, shifted, shifts = [], [], []
        by_bin: dict[str, BinFactors] = {}
        for row, sample in enumerate(spec["samples"]):
            for modifier in sample["modifiers"]:
                name, kind, data = modifier["name"], modifier["type"], modifier["data"]
                if kind == "histosys":
                    modifiers.shapes.append(parameters.first[name])
                    shifted.append(row)
                    shifts.append(np.array([data["lo_data"], data["hi_data"]]) - sample["data"])
                elif kind in ("normfactor", "normsys", "lumi"):
                    modifiers.add_scale(parameters.first[name], data)
                    scaled.append(row)
                else:
                    indices = parameters.of_bins(name, self.name, self.bins)
                    by_bin.setdefault(name, BinFactors(indices, np.zeros(samples))).samples[row] = 1
        self.bin_factors = list(by_bin.values())
        self._scales = slice(first_scale, len(modifiers.scales))
        self._shapes = slice(first_shape, len(modifiers.shapes))
        self._scaled, self._shifted = np.array(scaled, dtype=int), np.array(shifted, dtype=int)
        self._shifts = np.array(shifts)

        used = np.array(modifiers.scales[self._scales] + modifiers.shapes[self._shapes], dtype=int)
        #: The parameters that act on whole samples here.
        self.scalars, local = np.unique(used, return_inverse=True)
        self._scale_cells = local[: len(scaled)] * samples + self._scaled
        if shifts:
            self._sum_by_sample = _summing(self._shifted, samples)
            self._sum_by_scalar = _summing(local[len(scaled) :], len(self.scalars))

    def terms(self, response: Response) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's shifted template, and the product of its scale factors."""
        templates, scales = self.nominal, np.ones(len(self.nominal))
        np.multiply.at(scales, self._scaled, response.factors[self._scales])
        if self._shifted.size:
            shifts = np.einsum("kd,kdb->kb", response.weights[self._shapes], self._shifts)
            templates = templates + self._sum_by_sample @ shifts
        return templates, scales[:, None]

    def derivatives(self, response: Response, yields: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """d(expected events)/d(parameter), for each of `scalars` and each bin."""
        relative = response.factor_slopes[self._scales] / response.factors[self._scales]
        cells = np.bincount(self._scale_cells, relative, len(self.scalars) * len(yields))
        derivatives = cells.reshape(-1, len(yields)) @ yields
        if self._shifted.size:
            slopes = np.einsum("kd,kdb->kb", response.weight_slopes[self._shapes], self._shifts)
            derivatives += self._sum_by_scalar @ (slopes * scales[self._shifted])
        return derivatives


def scale_bins(scales: np.ndarray, x: np.ndarray, bin_factors: list[BinFactors]) -> np.ndarray:
    for indices, samples in bin_factors:
        scales = scales * np.where(samples[:, None], _nonzero(x[indices]), 1.0)
    return scales


def bin_derivative(yields: np.ndarray, x: np.ndarray, factors: BinFactors) -> np.ndarray:
    """d(expected events)/d(the bin's own parameter), for each bin."""
    return factors.samples @ yields / _nonzero(x[factors.indices])


def _nonzero(factors: np.ndarray) -> np.ndarray:
    return np.where(np.abs(factors) < TINY, TINY, factors)


def _value_and_slope(near: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return near[:, 0], (near[:, 2] - near[:, 1]) / (_STEPS[2] - _STEPS[1])


def _summing(groups: np.ndarray, count: int) -> csr_array:
    """The matrix that adds up the rows of each group."""
    rows = np.arange(len(groups))
    return csr_array((np.ones(len(groups)), (groups, rows)), shape=(count, len(groups)))
