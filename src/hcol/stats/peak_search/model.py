"""The two likelihoods of a peak search, as pyhf workspaces, and the spurious signal."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple

import numpy as np

from hcol.stats.peak_search.templates import Template

POI = "mu"
#: Begins the name of each sample and factor of the floating background.
FLOATING = "floating_"


class Workspaces(NamedTuple):
    """The two models of a peak search, as plain pyhf workspaces.

    Attributes:
        known: The background's shape is known.
        floating: The background's shape and size are fitted.
    """

    known: dict[str, Any]
    floating: dict[str, Any]


class Spurious(NamedTuple):
    """The signal that the floating model finds in simulated background alone.

    Attributes:
        signal: In units of its uncertainty.
        noise: The spread of `signal` that the finite simulated sample causes by itself.
        mu: The same signal, as a strength.
    """

    signal: float
    noise: float
    mu: float


@dataclass(frozen=True)
class PeakModel:
    signals: Mapping[str, Template]
    backgrounds: Mapping[str, Template]
    #: The fraction of all background in each bin.
    shared_shape: np.ndarray
    basis_shapes: int
    #: The name of each channel, by its row in the templates.
    channels: Mapping[int, str]

    @property
    def signal(self) -> np.ndarray:
        return np.sum([template.curves for template in self.signals.values()], axis=0)

    @property
    def background(self) -> np.ndarray:
        return np.sum([template.curves for template in self.backgrounds.values()], axis=0)

    @property
    def basis(self) -> np.ndarray:
        """Shape × category × bin: the shared shape times each Bernstein polynomial.

        They are positive and add up to the shared shape, so factors of 1 give the simulation.
        """
        degree, bins = self.basis_shapes - 1, len(self.shared_shape)
        x = (np.arange(bins) + 0.5) / bins
        parts = np.array(
            [comb(degree, k) * x**k * (1 - x) ** (degree - k) for k in range(degree + 1)]
        )
        return (parts * self.shared_shape)[:, None] * self.background.sum(axis=1)[:, None]

    def expected(self) -> Workspaces:
        """Each model with its own Asimov data, for μ = 1."""
        bins = np.ones(len(self.shared_shape), dtype=bool)
        return Workspaces(
            self._workspace(self.signal + self.background, bins, floats=False),
            self._workspace(self.signal + self.basis.sum(axis=0), bins, floats=True),
        )

    def observed(self, counts: np.ndarray) -> Workspaces:
        """Each model with these counts, less the bins in which they are NaN."""
        bins = ~np.isnan(counts).any(axis=0)
        return Workspaces(*(self._workspace(counts, bins, floats=each) for each in (False, True)))

    def spurious(self, simulated: np.ndarray, variances: np.ndarray) -> Spurious:
        """Fit the floating model to the simulated background as it is, bin by bin.

        The fit is linearised around the shared shape. It is then a weighted sum of the bins, so
        its noise is exact, and sparse or negative bins do it no harm.
        """
        rows = list(self.channels)
        basis = self.basis[:, rows]
        smooth = basis.sum(axis=0)
        sizes = np.eye(len(rows))[1:, :, None] * smooth
        errors = np.sqrt(smooth.ravel())
        absorbed = (np.concatenate([basis, sizes]).reshape(-1, smooth.size) / errors).T
        signal = self.signal[rows].ravel() / errors
        distinct = signal - absorbed @ np.linalg.lstsq(absorbed, signal)[0]
        mu_error = 1 / np.linalg.norm(distinct)
        weights = distinct * mu_error / errors
        found = float(weights @ (simulated[rows] - smooth).ravel())
        noise = float(np.sqrt(weights**2 @ variances[rows].ravel()))
        return Spurious(found, noise, float(found * mu_error))

    def _workspace(self, counts: np.ndarray, bins: np.ndarray, *, floats: bool) -> dict[str, Any]:
        """If the background `floats`, it has a factor for each shape and for each channel."""
        shapes = {f"{FLOATING}shape_{k}": Template(part) for k, part in enumerate(self.basis)}
        parameters = [_factor(name) for name in shapes if floats]
        channels, observations = list[Any](), []
        for row, channel in self.channels.items():
            samples, size = [], f"{FLOATING}size_{channel}"
            for name, template in self.signals.items():
                samples += template.samples(name, row, bins, POI)
            for name, template in (shapes if floats else self.backgrounds).items():
                samples += template.samples(name, row, bins, *([name, size] if floats else []))
            if floats:
                parameters.append(_factor(size) | {"fixed": not channels})
            channels.append({"name": channel, "samples": samples})
            observations.append({"name": channel, "data": counts[row, bins].tolist()})
        # Far beyond any fluctuation, and below zero too, or toys would be biased.
        used = np.ix_(np.array([*self.channels]), bins)
        sensitivity = np.linalg.norm(self.signal[used] / np.sqrt(self.background[used]))
        reach = float(np.ceil(10 + 30 / sensitivity))
        parameters = [{"name": POI, "bounds": [[-reach, reach]]}, *parameters]
        return {
            "version": "1.0.0",
            "channels": channels,
            "observations": observations,
            "measurements": [{"name": "peak", "config": {"poi": POI, "parameters": parameters}}],
        }


def _factor(name: str) -> dict[str, Any]:
    return {"name": name, "bounds": [[0.0, 100.0]]}
