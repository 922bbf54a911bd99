"""Pseudo-experiments drawn from a workspace's own model."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.profiles import Profile
from hcol.stats.fitting import mu_error
from hcol.stats.printing import Noted, short_repr

__all__ = ["Injection", "inject"]


class _Injection(NamedTuple):
    injected: float
    mu: np.ndarray
    mu_error: np.ndarray


class Injection(Noted, _Injection):
    """The fits to toys that hold a known signal.

    Attributes:
        injected: The true μ.
        mu: The μ that was fitted to each toy.
        mu_error: The error on each of those.
        bias: The mean fitted μ, less the true one. `bias_error` is its standard error.
        pulls: (fitted - true) / error for each toy. `pull_mean` and `pull_width` summarise them.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("bias", "bias_error", "pull_width")}
        return short_repr(self, injected=self.injected, toys=len(self.mu), **shown)

    @property
    def bias(self) -> float:
        return float(self.mu.mean() - self.injected)

    @property
    def bias_error(self) -> float:
        return float(self.mu.std(ddof=1) / np.sqrt(len(self.mu)))

    @property
    def pulls(self) -> np.ndarray:
        return (self.mu - self.injected) / self.mu_error

    @property
    def pull_mean(self) -> float:
        return float(self.pulls.mean())

    @property
    def pull_width(self) -> float:
        return float(self.pulls.std(ddof=1))


def inject(workspace: Mapping[str, Any], mu: float, *, toys: int = 200, seed: int = 0) -> Injection:
    """Fit toys that hold a known signal, with the other parameters at their best fit.

    A sound model returns no bias, and pulls (fitted - injected) / error of mean 0 and width 1.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        mu: The signal strength to inject.
        toys: How many pseudo-experiments to draw. Their auxiliary measurements fluctuate too.
        seed: Seeds the toys.

    Returns:
        The μ and the error that were fitted to each toy, with their bias and pulls.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> workspace = pyhf.Workspace.build(model, [62.0, *model.config.auxdata])
    >>> inject(workspace, mu=3, toys=20).mu.shape
    (20,)
    """
    if toys < 2 or not np.isfinite(mu):
        raise InputError(f"injection needs a finite mu and at least 2 toys, not {mu} and {toys}")
    likelihood = Likelihood(workspace)
    observed = Profile(likelihood, likelihood.observed)
    truth = observed.best.x.copy()
    truth[likelihood.poi] = mu
    fitted = np.array([(toy.mu, mu_error(toy)) for toy in fit_toys(likelihood, truth, toys, seed)])
    return Injection(mu, fitted[:, 0], fitted[:, 1]).noting(observed.notes)


def fit_toys(likelihood: Likelihood, truth: np.ndarray, toys: int, seed: int) -> Iterator[Profile]:
    """Draw and fit toys at the parameters `truth`, auxiliary measurements included."""
    mean, rng = likelihood.expected(truth), np.random.default_rng(seed)
    for _ in range(toys):
        yield Profile(likelihood, likelihood.sample(mean, rng), truth)
