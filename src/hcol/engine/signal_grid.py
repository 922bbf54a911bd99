"""Fitting many signal patches of one workspace, on a cluster if there is one."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from hcol.engine.tasks import Progress, map_tasks
from hcol.errors import InputError
from hcol.stats.asimov import asimov as asimov_workspace
from hcol.stats.intervals import check_confidence
from hcol.stats.limits import check_strengths
from hcol.stats.patches import PatchFit, fit_patch, read_patches
from hcol.stats.workspaces import checked_copy, plain

if TYPE_CHECKING:
    from distributed import Client


def fit_patches(
    workspace: Mapping[str, Any],
    patches: Any,
    *,
    mu: float = 1.0,
    limit: bool = True,
    confidence: float = 0.95,
    asimov: float | None = None,
    fit_to: str | Collection[str] = (),
    client: "Client | None" = None,
    progress: Progress | None = None,
) -> dict[str, PatchFit]:
    """Find CLs and the upper limits for each signal of a grid.

    A signal that cannot be fitted does not stop the others: its result says why.

    Args:
        workspace: The pyhf workspace of the background alone.
        patches: A pyhf patchset, a dict of JSON Patches by name, or files that hold either a
            patchset or one patch.
        mu: The signal strength at which CLs is found.
        limit: Whether to find the upper limits too, which takes longer than CLs.
        confidence: Their confidence level.
        asimov: To stay blind, each signal is fitted to Asimov data with this strength, usually 0.
        fit_to: The regions whose real data those follow, as in `hcol.stats.asimov.asimov`.
        client: A Dask client. The workspace goes to each worker once. None runs in this process.
        progress: Called with the patches done and the patches in all.

    Returns:
        The result for each patch, by its name and in the order given.

    >>> import hcol, pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> change = {"op": "replace", "path": "/channels/0/samples/0/data", "value": [20.0]}
    >>> fits = hcol.fit_patches(pyhf.Workspace.build(model, [51.0]), {"light": [change]})
    >>> round(fits["light"].cls.observed, 4), round(fits["light"].limit.observed, 2)
    (0.0216, 0.85)
    """
    check_confidence(confidence)
    check_strengths([mu])
    if fit_to and asimov is None:
        raise InputError("fit_to says how Asimov data are made: give their strength, as asimov=0")
    checked_copy(workspace)
    named = read_patches(workspace, patches)
    blind = None if asimov is None else partial(asimov_workspace, mu=asimov, fit_to=fit_to)
    fit = partial(fit_patch, plain(workspace), blind, mu, confidence if limit else None)
    results = map_tasks(fit, named.values(), client=client, progress=progress)
    return dict(zip(named, results, strict=True))
