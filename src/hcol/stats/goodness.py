"""How well a workspace's best fit describes its data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.profiles import Profile
from hcol.stats.printing import Noted
from hcol.stats.toys import fit_toys

__all__ = ["Goodness", "goodness_of_fit"]

#: With fewer events expected in a bin, the χ² distribution is only a rough guide.
_FEW_EVENTS = 5


class _Goodness(NamedTuple):
    p_value: float
    chi2: float
    degrees_of_freedom: int


class Goodness(Noted, _Goodness):
    """The test of a fit against the saturated model.

    Attributes:
        p_value: The chance of a fit this poor or poorer, if the model is right. It is NaN where
            there are no degrees of freedom.
        chi2: -2 ln(L(best) / L(saturated)).
        degrees_of_freedom: The bins that expect or hold events, less the unconstrained parameters.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """


def goodness_of_fit(
    workspace: Mapping[str, Any], *, toys: int = 0, seed: int = 0, poi: str | None = None
) -> Goodness:
    """Compare the best fit with the saturated model, which expects exactly what was observed.

    Twice the logarithm of their likelihood ratio follows a χ² distribution (Baker and Cousins,
    Nucl. Instrum. Meth. 221 (1984) 437). Pulled nuisance parameters add to it.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        toys: Zero uses the χ² distribution. That fails for few events: then give a number of toys,
            which are drawn from the best fit.
        seed: Seeds the toys.
        poi: The parameter that stands for μ. The default is that of the first measurement.

    Returns:
        The p-value, with χ² and its degrees of freedom.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    >>> goodness_of_fit(pyhf.Workspace.build(model, [70.0, 55.0]))
    Goodness(p_value=0.2373, chi2=1.397, degrees_of_freedom=1)
    """
    if toys < 0:
        raise InputError(f"the number of toys cannot be negative, as {toys} is")
    likelihood = Likelihood(workspace, poi)
    profile = Profile(likelihood, likelihood.observed)
    best, notes = profile.best, profile.notes
    expected, chi2 = likelihood.expected(best.x).counts, max(2 * best.merit, 0.0)
    # A bin whose free factor was fitted to zero still counts, as that factor does.
    is_live = (expected > 0) | (likelihood.expected(likelihood.nominal()).counts > 0)
    is_free = likelihood.prior_errors[likelihood.floating] == 0
    probe = likelihood.evaluate(best.x, likelihood.observed._replace(counts=1.0 * is_live), 1.0)
    # Free factors that cannot be told apart, or that scale nothing, take no degree of freedom.
    curvature = probe.curvature[np.ix_(is_free, is_free)]
    units = np.sqrt(curvature.diagonal()) + 1e-40
    free = np.count_nonzero(np.linalg.eigvalsh(curvature / np.outer(units, units)) > 1e-11)
    freedom = int(is_live.sum() - free)
    if freedom <= 0:
        notes.append("there are no more bins than free factors, so the fit cannot be tested")
        return Goodness(np.nan, chi2, 0).noting(notes)
    if toys:
        found = [2 * toy.best.merit for toy in fit_toys(likelihood, best.x, toys, seed)]
        poorer = np.count_nonzero(np.array(found) >= chi2 - 1e-6)
        return Goodness(float((poorer + 1) / (toys + 1)), chi2, freedom).noting(notes)
    if few := np.count_nonzero(expected[is_live] < _FEW_EVENTS):
        notes.append(
            f"fewer than {_FEW_EVENTS} events are expected in {few:,} of {is_live.sum():,} bins, "
            "so the goodness of fit needs toys to be exact"
        )
    return Goodness(float(chdtrc(freedom, chi2)), chi2, freedom).noting(notes)
