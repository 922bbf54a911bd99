"""Workspaces whose data are what their model expects, for work that must stay blind."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.minima import minima
from hcol.stats._histfactory.minimizer import minimize
from hcol.stats._histfactory.model import IS_FITTED
from hcol.stats.building import BuiltWorkspace
from hcol.stats.workspaces import checked_copy, plain
from hcol.stats.yields import repaired_binning

__all__ = ["asimov"]


def asimov(
    workspace: Mapping[str, Any],
    mu: float = 1.0,
    *,
    fit_to: str | Collection[str] = (),
    poi: str | None = None,
) -> BuiltWorkspace:
    """A copy of a workspace, with the events that its model expects in place of the data.

    Fitting these Asimov data (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727) gives the
    expected significance, errors, impacts and limits. The real data have no effect on the result,
    except in the regions `fit_to`.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        mu: The signal strength in the Asimov data.
        fit_to: Regions, such as the control regions, whose real data decide the other parameters,
            in a fit with μ held. Without any, those parameters have their nominal values.
        poi: The parameter that stands for μ. The default is that of the first measurement.

    Returns:
        The workspace, with its first measurement only. After a fit, the auxiliary measurements
        are moved to the fitted values too.

    >>> import hcol, pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> hcol.fit(asimov(pyhf.Workspace.build(model, [0.0]), mu=2))
    FitResult(significance=2.882, mu=2, mu_error=0.7592)
    note: the data are Asimov data, for mu = 2
    """
    blinded, regions = checked_copy(workspace), [fit_to] if isinstance(fit_to, str) else [*fit_to]
    channels = {each["name"]: each for each in blinded["channels"]}
    if unknown := [name for name in regions if name not in channels]:
        raise InputError(f"fit_to names {unknown}, but the regions are {list(channels)}")
    # Which bins are merged depends on where there are events, so even that must not see the data.
    for each in blinded["observations"]:
        if each["name"] in channels and each["name"] not in regions:
            samples = channels[each["name"]]["samples"]
            each["data"] = np.abs([sample["data"] for sample in samples]).sum(axis=0)
    likelihood = Likelihood(blinded, poi)
    parameters, index = likelihood.parameters, likelihood.poi
    name, low, high = parameters.names[index], parameters.lower[index], parameters.upper[index]
    if not low <= mu <= high:
        raise InputError(f"{name} = {mu:g} is outside its bounds, {low:g} to {high:g}: widen them")
    x, note = likelihood.nominal(mu), f"the data are Asimov data, for {name} = {mu:g}"
    if regions:
        is_fitted = [each.spec["name"] in regions for each in likelihood.channels]
        likelihood.model.channels[:-1, IS_FITTED] = is_fitted
        first = minimize(likelihood, likelihood.observed, {index: mu}, x)
        x = minima(likelihood, likelihood.observed, {index: mu}, first)[0].x
        note += f", after a fit to the real data of {regions}"
    expected = likelihood.expected(x)

    measurement = plain(blinded["measurements"][0])
    settings = {each["name"]: each for each in measurement["config"]["parameters"]}
    auxiliary = np.where(parameters.fixed, parameters.auxiliary, expected.auxiliary)
    is_moved = (likelihood.prior_errors > 0) & (auxiliary != parameters.auxiliary)
    for modifier, start in parameters.first.items():
        if is_moved[(own := slice(start, start + parameters.sizes[modifier]))].any():
            settings.setdefault(modifier, {"name": modifier})["auxdata"] = auxiliary[own].tolist()
    measurement["config"] = {"poi": name, "parameters": list(settings.values())}
    repaired = {each.spec["name"]: each for each in likelihood.channels}
    content = {
        "channels": [repaired[each].spec for each in channels],
        "observations": [
            {"name": each, "data": expected.counts[repaired[each].bins]} for each in channels
        ],
        "measurements": [measurement],
        "version": "1.0.0",
    }
    result = BuiltWorkspace(plain(content))
    result.binning = repaired_binning(workspace, likelihood)
    return result.noting([*getattr(workspace, "notes", ()), *likelihood.notes, note])
