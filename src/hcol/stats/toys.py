"""Pseudo-experiments drawn from a workspace's own model."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.notes import Noted
from hcol.stats._histfactory.profiles import Profile
from hcol.stats.fitting import mu_error, notes_on

__all__ = ["Injection", "inject"]


class _Injection(NamedTuple):
    injected: float
    mu: np.ndarray
    mu_error: np.ndarray


class Injection(Noted, _Injection):
    """The μ and error fitted to each toy."""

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
    """Fit toys that hold a signal of strength `mu`, with the other parameters at their best fit.

    A sound model returns no bias, and pulls (fitted - injected) / error of mean 0 and width 1.
    """
    if toys < 2 or not np.isfinite(mu):
        raise InputError(f"injection needs a finite mu and at least 2 toys, not {mu} and {toys}")
    likelihood = Likelihood(workspace)
    observed = Profile(likelihood, likelihood.observed)
    truth = observed.best.x.copy()
    truth[likelihood.poi] = mu
    fitted = np.array([(toy.mu, mu_error(toy)) for toy in fit_toys(likelihood, truth, toys, seed)])
    return Injection(mu, fitted[:, 0], fitted[:, 1]).noting(notes_on(observed))


def fit_toys(likelihood: Likelihood, truth: np.ndarray, toys: int, seed: int) -> Iterator[Profile]:
    """Draw and fit toys at the parameters `truth`, auxiliary measurements included."""
    mean, rng = likelihood.expected(truth), np.random.default_rng(seed)
    for _ in range(toys):
        yield Profile(likelihood, likelihood.sample(mean, rng), truth)
