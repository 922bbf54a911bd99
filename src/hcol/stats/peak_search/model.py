"""The two likelihoods of a peak search, as pyhf workspaces, and the spurious signal."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple

import numpy as np

from hcol.stats.peak_search.templates import Template, modifier

POI = "mu"
#: Begins the name of each sample and factor of the floating background.
FLOATING = "floating_"


class Workspaces(NamedTuple):
    """Plain pyhf workspaces: the background's shape known, and its shape and size floating."""

    known: dict[str, Any]
    floating: dict[str, Any]


class Spurious(NamedTuple):
    """The signal found in background alone: in units of its uncertainty, and as a strength.

    `noise` is the spread of `signal` that the finite simulated sample causes by itself.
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
            self._known(self.signal + self.background, bins),
            self._floating(self.signal + self.basis.sum(axis=0), bins),
        )

    def observed(self, counts: np.ndarray) -> Workspaces:
        """Each model with these counts, less the bins in which they are NaN."""
        bins = ~np.isnan(counts).any(axis=0)
        return Workspaces(self._known(counts, bins), self._floating(counts, bins))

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

    def _known(self, counts: np.ndarray, bins: np.ndarray) -> dict[str, Any]:
        return self._workspace(counts, bins, lambda row: _samples(self.backgrounds, row, bins), [])

    def _floating(self, counts: np.ndarray, bins: np.ndarray) -> dict[str, Any]:
        shapes = {f"{FLOATING}shape_{k}": Template(part) for k, part in enumerate(self.basis)}
        sizes = {row: f"{FLOATING}size_{name}" for row, name in self.channels.items()}

        def background(row: int) -> list[dict[str, Any]]:
            samples = _samples(shapes, row, bins)
            for sample in samples:
                factors = sample["name"], sizes[row]
                sample["modifiers"] += [modifier(name, "normfactor") for name in factors]
            return samples

        parameters: list[dict[str, Any]] = [
            *({"name": name, "bounds": [[0.0, 100.0]]} for name in shapes),
            *(
                {"name": name, "bounds": [[0.0, 100.0]], "fixed": position == 0}
                for position, name in enumerate(sizes.values())
            ),
        ]
        return self._workspace(counts, bins, background, parameters)

    def _workspace(
        self,
        counts: np.ndarray,
        bins: np.ndarray,
        background: Callable[[int], list[dict[str, Any]]],
        parameters: list[dict[str, Any]],
    ) -> dict[str, Any]:
        channels, observations = [], []
        for row, name in self.channels.items():
            signals = _samples(self.signals, row, bins)
            for sample in signals:
                sample["modifiers"].append(modifier(POI, "normfactor"))
            channels.append({"name": name, "samples": signals + background(row)})
            observations.append({"name": name, "data": counts[row, bins].tolist()})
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


def _samples(templates: Mapping[str, Template], row: int, bins: np.ndarray) -> list[dict[str, Any]]:
    return [
        template.sample(name, row, bins)
        for name, template in templates.items()
        if template.curves[row].any()
    ]
