"""What a workspace expects in each bin, before and after the fit, with its uncertainty."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hcol.errors import InputError
from hcol.stats._histfactory import rates
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.minimizer import FitError
from hcol.stats._histfactory.model import BIN, IS_PROFILED, LAYER, SAMPLE
from hcol.stats._histfactory.profiles import Profile, settled
from hcol.stats.fitting import covariance
from hcol.stats.printing import Noted, short_repr
from hcol.stats.regions import Binning

__all__ = ["Prediction", "RegionYields", "yields"]

#: The step of a derivative, in units of the error that a parameter has with all others held.
_STEP = 1e-3


class RegionYields(NamedTuple):
    """The events in one region, which pyhf calls a channel. Each array has one item for each bin.

    Attributes:
        edges: The edges of the bins. They count from 0 unless the binning is known.
        label: The observable's name.
        data: The observed events.
        samples: The expected events of each sample, by its name.
        total: Their sum.
        error: The standard deviation of `total`.
        sample_errors: The standard deviation of each sample's sum over the bins.
        total_error: That of the sum of `total` over the bins.
    """

    edges: np.ndarray
    label: str
    data: np.ndarray
    samples: dict[str, np.ndarray]
    total: np.ndarray
    error: np.ndarray
    sample_errors: dict[str, float]
    total_error: float

    def __repr__(self) -> str:
        total = f"{self.total.sum():.5g} ± {self.total_error:.3g}"
        return f"RegionYields(bins={len(self.data)}, data={self.data.sum():.5g}, total={total})"


class Prediction(Noted, dict[str, RegionYields]):
    """A dict of `RegionYields` by region, in the workspace's order.

    Attributes:
        signal: The names of the samples that μ scales.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """

    def __init__(self, regions: Mapping[str, RegionYields], signal: Sequence[str] = ()) -> None:
        super().__init__(regions)
        self.signal = list(signal)

    def __repr__(self) -> str:
        data, total = np.sum([[each.data.sum(), each.total.sum()] for each in self.values()], 0)
        return short_repr(self, regions=len(self), data=data, total=total)


def yields(
    workspace: Mapping[str, Any],
    *,
    fitted: bool = True,
    mu: float | None = None,
    binning: Mapping[str, tuple[ArrayLike, str]] | None = None,
    most_bins: int | None = None,
    poi: str | None = None,
) -> Prediction:
    """The expected events by region, sample and bin, beside the data.

    After the fit, the errors propagate the covariance of all parameters linearly. That includes
    each bin's `staterror` or `shapesys` factor, and its correlation with the rest. Before the fit,
    half the change from -1σ to +1σ of each constrained parameter is added in quadrature.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        fitted: Whether the parameters are at their best fit, or at their nominal values.
        mu: Holds μ at this value. 0 gives the background alone.
        binning: The edges and the label of each region, by its name. A workspace that comes
            straight from `hcol.build_workspace` knows its own.
        most_bins: In a region with more bins, neighbours are added up after the fit, for a plot.
        poi: The parameter that stands for μ. The default is that of the first measurement.

    Returns:
        The yields of each region. Bad bins are merged, as in the fit.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> workspace = pyhf.Workspace.build(model, [70.0])
    >>> yields(workspace, fitted=False)["singlechannel"]
    RegionYields(bins=1, data=70, total=62 ± 3)
    >>> yields(workspace)["singlechannel"]
    RegionYields(bins=1, data=70, total=70 ± 8.37)
    """
    if mu is not None and not np.isfinite(mu):
        raise InputError(f"mu must be a finite number, not {mu}")
    if most_bins is not None and most_bins < 1:
        raise InputError(f"most_bins must be at least 1, not {most_bins}")
    likelihood = Likelihood(workspace, poi)
    binnings, sums = repaired_binning(workspace, likelihood, binning), _Sums(likelihood, most_bins)
    notes = likelihood.notes
    if fitted:
        profile = Profile(likelihood, likelihood.observed)
        x, shifts = _after_the_fit(profile, mu, sums)
        notes = profile.notes
    else:
        x = likelihood.nominal(mu)
        shifts = _before_the_fit(likelihood, x, sums)
    total, cells, profiled = rates.yields(
        likelihood.model, x.copy(), *likelihood.observed, float(not fitted)
    )
    sizes = [len(sums.groups), len(sums.starts), len(likelihood.channels)]
    variances = sum((shift**2 for shift in shifts), np.zeros(sum(sizes)))
    of_groups, of_samples, of_regions = np.split(variances, np.cumsum(sizes[:2]))

    model, parameters, regions = likelihood.model, likelihood.parameters, {}
    for index, (spec, bins) in enumerate(likelihood.channels):
        channel, names = model.channels[index], [each["name"] for each in spec["samples"]]
        rows, size = slice(channel[SAMPLE], channel[SAMPLE] + len(names)), bins.stop - bins.start
        own = cells[sums.starts[rows.start] :][: len(names) * size].reshape(len(names), size)
        groups = slice(*sums.groups.searchsorted([bins.start, bins.stop]))
        firsts = sums.groups[groups] - bins.start
        joined = partial(np.add.reduceat, indices=firsts, axis=-1)
        if channel[IS_PROFILED]:
            # What is left of each factor's variance is independent of all else.
            at = model.layers[channel[LAYER]] + np.arange(size)
            prior = np.where(parameters.fixed[at], 0.0, likelihood.prior_errors[at])
            errors = np.sqrt(profiled[bins]) if fitted else prior
            parts = own * model.is_scaled[rows, :1] * (errors / np.maximum(x[at], 1e-60))
            of_groups[groups] += joined(parts.sum(axis=0) ** 2)
            of_samples[rows] += (parts**2).sum(axis=1)
            of_regions[index] += (parts.sum(axis=0) ** 2).sum()
        regions[spec["name"]] = RegionYields(
            binnings[spec["name"]].edges[[*firsts, size]],
            binnings[spec["name"]].label,
            joined(likelihood.observed.counts[bins]),
            dict(zip(names, joined(own), strict=True)),
            joined(total[bins]),
            np.sqrt(of_groups[groups]),
            dict(zip(names, np.sqrt(of_samples[rows]).tolist(), strict=True)),
            float(np.sqrt(of_regions[index])),
        )
    strength = {"name": parameters.names[likelihood.poi], "type": "normfactor", "data": None}
    signal = {
        sample["name"]: None
        for channel in likelihood.channels
        for sample in channel.spec["samples"]
        if any(each["data"] is None and each == strength for each in sample["modifiers"])
    }
    ordered = {each["name"]: regions[each["name"]] for each in workspace["channels"]}
    return Prediction(ordered, list(signal)).noting(notes)


def repaired_binning(
    workspace: Mapping[str, Any],
    likelihood: Likelihood,
    given: Mapping[str, tuple[ArrayLike, str]] | None = None,
) -> dict[str, Binning]:
    """Each region's bins, once the bad ones are merged."""
    known = {**getattr(workspace, "binning", {}), **(given or {})}
    sizes = {each["name"]: len(each["samples"][0]["data"]) for each in workspace["channels"]}
    if unknown := [name for name in given or () if name not in sizes]:
        raise InputError(f"binning names {unknown}, but the regions are {list(sizes)}")
    binnings = {}
    for name, size in sizes.items():
        try:
            edges, label = known.get(name) or (np.arange(size + 1), "Bin")
            edges = np.asarray(edges, np.float64)
        except (TypeError, ValueError):
            raise InputError(f"the binning of {name!r} must be a pair: edges and a label") from None
        if edges.shape != (size + 1,) or not (np.diff(edges) > 0).all():
            raise InputError(
                f"region {name!r} has {size} bins, so it needs {size + 1} rising edges"
            )
        starts = likelihood.repairs.starts.get(name, np.arange(size))
        binnings[name] = Binning(edges[np.r_[starts, size]], str(label))
    return binnings


class _Sums:
    """All that gets an error: the total of each group of bins, each sample and each region."""

    def __init__(self, likelihood: Likelihood, most_bins: int | None) -> None:
        self._likelihood, channels = likelihood, likelihood.model.channels
        widths = np.diff(channels[:, BIN]).repeat(np.diff(channels[:, SAMPLE]))
        #: Where each sample's bins start, among those of all samples.
        self.starts = widths.cumsum() - widths
        #: The first bin of each group.
        self.groups = np.concatenate(
            [_groups(each.bins, most_bins) for each in likelihood.channels]
        )

    def change(self, x: np.ndarray, step: np.ndarray, is_profiled: bool) -> np.ndarray:
        """Half of their change from one side of `x` to the other."""
        model, data = self._likelihood.model, self._likelihood.observed
        up, down = (
            rates.yields(model, at, *data, float(not is_profiled)) for at in (x + step, x - step)
        )
        bins, cells = (up[0] - down[0]) / 2, (up[1] - down[1]) / 2
        parts = (bins, self.groups), (cells, self.starts), (bins, model.channels[:-1, BIN])
        return np.concatenate([np.add.reduceat(*each) for each in parts])


def _groups(bins: slice, most: int | None) -> np.ndarray:
    """Groups of one size if possible, since a narrow last one looks like a dip."""
    size = bins.stop - bins.start
    least = -(-size // (most or size))
    width = next((each for each in range(least, 2 * least + 1) if size % each == 0), least)
    return np.arange(bins.start, bins.stop, width)


def _before_the_fit(likelihood: Likelihood, x: np.ndarray, sums: _Sums) -> Iterator[np.ndarray]:
    for index in likelihood.floating[likelihood.prior_errors[likelihood.floating] > 0]:
        step = np.zeros(len(x))
        step[index] = likelihood.prior_errors[index]
        yield sums.change(x, step, is_profiled=False)


def _after_the_fit(
    profile: Profile, mu: float | None, sums: _Sums
) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """The best parameters, and the shift that each independent combination of them gives."""
    point = profile.best if mu is None else settled([profile], lambda: profile.held(mu))
    if point is None:
        raise FitError(f"the data are impossible with μ = {mu:g}: events are seen where none are")
    indices, matrix = covariance(profile, None if mu is None else point)
    errors = np.sqrt(np.diag(matrix))
    values, vectors = np.linalg.eigh(matrix / np.outer(errors, errors))
    stiffness = np.sqrt(point.curvature.diagonal()[profile.likelihood.place[indices]])

    def shifts() -> Iterator[np.ndarray]:
        for direction in (errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))).T:
            share, step = (
                _STEP / max(np.abs(direction * stiffness).max(), 1),
                np.zeros(len(point.x)),
            )
            step[indices] = share * direction
            yield sums.change(point.x, step, is_profiled=True) / share

    return point.x, shifts()
