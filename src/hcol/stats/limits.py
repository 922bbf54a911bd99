"""CLs, and the upper limits on μ that it gives, with the test statistic q̃ and μ ≥ 0."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_ndtr, ndtr, ndtri

from hcol.errors import InputError
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.minimizer import FitError, ImpossibleDataError, minimize
from hcol.stats._histfactory.profiles import FAR, Profile, crossing, settled
from hcol.stats.intervals import check_confidence
from hcol.stats.printing import Noted
from hcol.stats.toys import fit_toys

__all__ = ["CLs", "CLsScan", "Limit", "cls", "cls_scan", "upper_limit"]

BANDS = (-2, -1, 0, 1, 2)
#: With fewer, no toy lies beyond the outer bands.
MIN_TOYS = 100
TOY_GRID_POINTS = 10
#: The most values of μ that are added to those, to reach the limits and to close in on one.
TOY_EXTRA_POINTS = 12
_BEYOND_ALL_TOYS = (
    "no toy has as few events as the data, so their likelihood ratio stands in for CLs, which it "
    "slightly exceeds: use more toys"
)


class _Limit(NamedTuple):
    observed: float
    expected: tuple[float, ...]


class Limit(Noted, _Limit):
    """Upper limits on μ. One is infinite if no signal, however strong, is excluded.

    Attributes:
        observed: The limit from the data.
        expected: The limits without a signal, at -2, -1, 0 (the median), 1 and 2 standard
            deviations.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """


class CLs(Noted, _Limit):
    """CLs of one signal strength. That strength is excluded at 95% if CLs is below 0.05.

    Attributes:
        observed: CLs from the data.
        expected: CLs without a signal, at -2, -1, 0 (the median), 1 and 2 standard deviations.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """


class _CLsScan(NamedTuple):
    mu: np.ndarray
    observed: np.ndarray
    expected: np.ndarray


class CLsScan(Noted, _CLsScan):
    """CLs along μ.

    Attributes:
        mu: The values that were tested.
        observed: CLs from the data, at each.
        expected: Five such rows without a signal, from -2 to 2 standard deviations.
        notes: Each rule that was applied to a bad bin, and whatever else a reader must know.
    """


def cls(workspace: Mapping[str, Any], mu: float = 1.0, *, toys: int = 0, seed: int = 0) -> CLs:
    """CLs = p(μ) / p(0) for one signal strength, observed and expected.

    The test statistic is q̃, and the p-values come from its asymptotic formulas
    (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727) or from toys. That is what
    `pyhf.infer.hypotest` gives by default.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        mu: The signal strength to test. The workspace's bounds do not limit it.
        toys: Zero uses the asymptotic formulas. Those fail for few events: then give at least 100.
            That many toys are drawn without the signal, and as many with it.
        seed: Seeds the toys.

    Returns:
        The observed CLs, and the five expected ones.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    >>> cls(pyhf.Workspace.build(model, [51.0, 48.0]), mu=1.0)
    CLs(observed=0.05252, expected=(0.002606, 0.01382, 0.06446, 0.2353, 0.573))
    """
    found = cls_scan(workspace, [mu], toys=toys, seed=seed)
    return CLs(found.observed.item(), tuple(found.expected[:, 0].tolist())).noting(found.notes)


def cls_scan(
    workspace: Mapping[str, Any], values: ArrayLike, *, toys: int = 0, seed: int = 0
) -> CLsScan:
    """`cls` at several signal strengths, for a plot.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        values: The signal strengths. None of them may be negative.
        toys: As for `cls`.
        seed: Seeds the toys.

    Returns:
        The observed CLs and the five expected ones, at each strength.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    >>> cls_scan(pyhf.Workspace.build(model, [51.0, 48.0]), [0, 1, 2]).observed.round(3).tolist()
    [1.0, 0.053, 0.0]
    """
    _check_toys(toys)
    strengths, notes = check_strengths(values), list[str]()
    observed = _observed(workspace)
    if toys:
        table, is_bounded = _toy_table(observed, strengths, toys, seed)
        bands = np.quantile(table[1:], ndtr(BANDS), axis=0, method="inverted_cdf")
        table = np.minimum(np.vstack([table[0], bands]), 1)
        notes += [_BEYOND_ALL_TOYS] * bool(is_bounded.any())
    else:
        table = settled([observed], lambda: _asymptotic_cls(observed, strengths))
    return CLsScan(np.array(strengths), table[0], table[1:]).noting(_notes(observed) + notes)


def upper_limit(
    workspace: Mapping[str, Any], *, confidence: float = 0.95, toys: int = 0, seed: int = 0
) -> Limit:
    """The μ at which CLs = p(μ) / p(0) falls to 1 - `confidence`, observed and expected.

    The test statistic is q̃, and the p-values come from its asymptotic formulas
    (Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727) or from toys.

    Args:
        workspace: A pyhf workspace, as a dict or a `pyhf.Workspace`.
        confidence: The confidence level, as a fraction from 0.5 to below 1.
        toys: Zero uses the asymptotic formulas. Those fail for few events: then give at least 100.
            That many toys are drawn without signal, and at each of ten or more values of μ.
        seed: Seeds the toys.

    Returns:
        The limits. One that does not exist is infinite, and `notes` says so.

    >>> import pyhf
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0], [50.0], [3.0])
    >>> workspace = pyhf.Workspace.build(model, [62.0, *model.config.auxdata])
    >>> upper_limit(workspace)
    Limit(observed=2.253, expected=(0.7114, 0.9674, 1.37, 1.959, 2.716))
    """
    check_confidence(confidence)
    _check_toys(toys)
    observed, size = _observed(workspace), 1 - confidence
    limit = settled([observed], lambda: _asymptotic_limit(observed, size))
    if toys and np.isfinite([limit.observed, *limit.expected]).any():
        limit = _toy_limit(observed, limit, size, toys, seed)
    notes = [*_notes(observed), *limit.notes]
    bands = [
        f"{band:+d}σ" if band else "the median"
        for band, end in zip(BANDS, limit.expected, strict=True)
        if end == np.inf
    ]
    missing = ["no observed limit"] if limit.observed == np.inf else []
    missing += [f"no expected limit at {', '.join(bands)}"] if bands else []
    if missing:
        notes.append(
            f"there is {' and '.join(missing)}: CLs stays above {size:g} however large μ is, "
            "since the signal is empty or its uncertainties can remove it"
        )
    return limit.noting(notes)


def check_strengths(values: Any) -> list[float]:
    array = np.asarray(values)
    is_list = array.ndim == 1 and array.size > 0 and array.dtype.kind in "iuf"
    strengths = array.astype(np.float64).tolist() if is_list else []
    if not is_list or not all(0 <= mu < np.inf for mu in strengths):
        raise InputError(f"CLs tests a finite signal strength of 0 or more, not {values!r:.100}")
    return strengths


def _check_toys(toys: int) -> None:
    if toys and toys < MIN_TOYS:
        raise InputError(f"expected bands need at least {MIN_TOYS} toys, not {toys}")


def _observed(workspace: Mapping[str, Any]) -> Profile:
    likelihood = Likelihood(workspace)
    # A limit is what it is, whatever range the workspace suggests for fitting μ.
    parameters, poi = likelihood.parameters, likelihood.poi
    farthest = FAR * likelihood.span(parameters.start, likelihood.observed)
    parameters.lower[poi], parameters.upper[poi] = 0.0, farthest
    parameters.start[poi] = min(max(parameters.start[poi], 0.0), farthest)
    try:
        # From no signal upwards: the inits may hold far more than the data allow.
        null = minimize(likelihood, likelihood.observed, {poi: 0.0})
    except ImpossibleDataError:
        return Profile(likelihood, likelihood.observed)
    return Profile(likelihood, likelihood.observed, null.x, held=null)


def _notes(observed: Profile) -> list[str]:
    impossible = "the data are impossible without a signal: the best fit gave the background"
    return observed.notes + [impossible] * (observed.held(0.0) is None)


def _asimov(observed: Profile) -> Profile:
    null = _truth(observed, 0.0)
    return Profile(observed.likelihood, observed.likelihood.expected(null), null)


def _asymptotic_cls(observed: Profile, strengths: list[float]) -> np.ndarray:
    """The observed CLs and the expected ones (rows), at each μ (columns)."""
    asimov, rising = _asimov(observed), sorted(strengths)
    without = settled([asimov], lambda: {mu: asimov.q(mu) for mu in rising})
    seen = {mu: _log_cls(_q_tilde(observed, mu), without[mu]) for mu in rising}
    logs = np.empty((1 + len(BANDS), len(strengths)))
    logs[0] = [seen[mu] for mu in strengths]
    bands = np.array(BANDS, np.float64)[:, None]
    logs[1:] = log_ndtr(bands - np.sqrt([without[mu] for mu in strengths])) - log_ndtr(bands)
    return np.exp(logs)


def _truth(observed: Profile, mu: float) -> np.ndarray:
    """The parameters that describe the data best at this μ."""
    x = (observed.held(mu) or observed.best).x.copy()
    x[observed.likelihood.poi] = mu
    return x


def _asymptotic_limit(observed: Profile, size: float) -> Limit:
    asimov = _asimov(observed)
    # The √q of the Asimov data at which CLs is `size` in each band.
    roots = np.array(BANDS) - ndtri(size * ndtr(BANDS))

    def excess(q: float, q_asimov: float) -> float:
        return np.sqrt(max(-_log_cls(q, q_asimov), 0.0)) - np.sqrt(-np.log(size))

    def reaches(root: float, guess: float) -> float:
        return crossing(lambda q: np.sqrt(q) - root, [asimov], 0.0, guess, np.inf)

    def measure() -> Limit:
        expected, scale = [], asimov.scale()
        for root in roots:
            end = np.inf if scale == np.inf else reaches(root, root * scale)
            expected.append(end)
            scale = end / root
        step = 2 * observed.scale()
        return Limit(crossing(excess, [observed, asimov], observed.mu, step, np.inf), (*expected,))

    return settled([asimov], measure)


def _q_tilde(profile: Profile, mu: float) -> float:
    q = profile.q(mu) if profile.mu < mu else 0.0
    # That fit may have led to a better one, beyond μ.
    return q if profile.mu < mu else 0.0


def _log_cls(q: float, q_asimov: float) -> float:
    if q == np.inf:
        return -np.inf
    if q_asimov <= 0:
        return 0.0
    distance = np.sqrt(q_asimov)
    # Beyond the Asimov value the best μ is held at zero, and q grows linearly.
    root = np.sqrt(q) if q <= q_asimov else (q + q_asimov) / (2 * distance)
    return log_ndtr(-root) - log_ndtr(distance - root)


def _toy_limit(observed: Profile, guess: Limit, size: float, toys: int, seed: int) -> Limit:
    """Each toy without signal gets a limit as the data do; the bands are their quantiles."""
    guesses = np.array([guess.observed, *guess.expected])
    ends = [each for each in guess.expected if each < np.inf] or [guess.observed]
    grid = np.geomspace(0.6 * min(ends), 2 * max(ends), TOY_GRID_POINTS)
    cls, is_bounded = _toy_table(observed, grid, toys, seed)
    for _ in range(TOY_EXTRA_POINTS):
        limits = np.array([_falls_to(size, grid, row) for row in cls])
        found = np.r_[limits[0], np.quantile(limits[1:], ndtr(BANDS), method="inverted_cdf")]
        missing, above = (found == np.inf) & (guesses < np.inf), grid.searchsorted(found[0])
        if missing.any():
            mu = guess.observed if grid[-1] < guess.observed < np.inf else 1.5 * grid[-1]
        elif 0 < above < len(grid) and cls[0, above - 1] > 8 * cls[0, above]:
            # Too steep to interpolate, as when a strong signal is measured well.
            mu = grid[above - 1 : above + 1].mean()
            mu = max(mu, min(observed.mu, 0.1 * mu + 0.9 * grid[above]))
        else:
            notes = [_BEYOND_ALL_TOYS]
            limit = Limit(float(found[0]), tuple(found[1:].tolist()))
            return limit.noting(notes if is_bounded[max(above - 1, 0) : above + 1].any() else [])
        place, (column, bounded) = grid.searchsorted(mu), _toy_table(observed, [mu], toys, seed)
        grid, is_bounded = np.insert(grid, place, mu), np.insert(is_bounded, place, bounded)
        cls = np.insert(cls, [place], column, axis=1)
    raise FitError(f"{toys} toys are too few to find where CLs falls to {size:g}: use more")


def _toy_table(
    observed: Profile, grid: np.ndarray | list[float], toys: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """CLs of the data and then of each toy without signal (rows), at each μ (columns).

    Also says at which μ the data lie beyond all toys, so that their CLs is an upper bound.
    """
    likelihood = observed.likelihood
    null, truths = _truth(observed, 0.0), [_truth(observed, mu) for mu in grid]
    means, null_mean = [likelihood.expected(truth) for truth in truths], likelihood.expected(null)

    def measure(toy: Profile, point: int) -> tuple[float, float]:
        """q̃, and the log of how much likelier the toy is with the signal than without."""
        odds = [likelihood.log_probability(toy.data, each) for each in (means[point], null_mean)]
        return _q_tilde(toy, grid[point]), odds[0] - odds[1]

    points = range(len(grid))
    without = np.array(
        [[measure(toy, k) for k in points] for toy in fit_toys(likelihood, null, toys, seed)]
    )
    cls, is_bounded = np.empty((1 + toys, len(grid))), np.zeros(len(grid), bool)
    for k in points:
        with_signal = [measure(toy, k) for toy in fit_toys(likelihood, truths[k], toys, seed + 1)]
        q, log_odds = measure(observed, k)
        tested = np.r_[q, without[:, k, 0]]
        cls[:, k] = _toy_cls(tested, *np.concatenate([without[:, k], with_signal]).T)
        if np.isnan(cls[0, k]):
            cls[0, k], is_bounded[k] = np.exp(np.clip(log_odds, -27, 0)), True
    return cls, is_bounded


def _toy_cls(tested: np.ndarray, q: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """CLs at each `tested` value of q̃, from equally many toys of both hypotheses.

    The lowest band needs a p-value near 0.001, where hardly a toy with signal lies. So every toy
    counts for both hypotheses, by the probability that each of them drew it.
    """
    order = np.argsort(-q)
    shares = np.cumsum(expit([log_odds[order], -log_odds[order]]), axis=1)
    # Equal counts must tie in spite of rounding.
    beyond = np.searchsorted(-q[order], 1e-6 - tested)
    with_signal, without = shares[:, beyond - 1] / shares[:, -1:]
    return np.where(beyond > 0, np.maximum(with_signal / without, 1e-12), np.nan)


def _falls_to(size: float, grid: np.ndarray, cls: np.ndarray) -> float:
    """The first crossing, interpolated in ln CLs from CLs = 1 at μ = 0."""
    grid, logs = np.r_[0.0, grid], np.log(np.r_[1.0, cls] / size)
    point = int(np.argmax(logs <= 0))
    around = [point, point - 1]
    return float(np.interp(0, logs[around], grid[around])) if point else np.inf
