import numpy as np
import pyhf
import pytest

from hcol.stats._histfactory import rates
from hcol.stats._histfactory.likelihood import Likelihood
from tests.stats.random_workspaces import random_workspace, unequal_channels

SPACES = [*map(random_workspace, range(12)), *map(unequal_channels, range(3))]


@pytest.mark.parametrize("seed", range(len(SPACES)))
def test_is_pyhfs_likelihood_with_the_bins_profiled(seed):
    space, rng = pyhf.Workspace(SPACES[seed]), np.random.default_rng(seed)
    model, ours = space.model(), Likelihood(space)
    order = [ours.parameters.names.index(name) for name in model.config.par_names]
    assert sorted(order) == list(range(len(ours.parameters.names)))

    def theirs(x):
        return -model.logpdf(x[order], space.data(model))[0]

    points = []
    for _ in range(3):
        points.append(ours.evaluate(somewhere(ours, rng), ours.observed))
    offsets = [theirs(point.x) - point.value for point in points]
    assert offsets == pytest.approx([offsets[0]] * 3, abs=1e-7)

    x, gradient = points[0].x, np.zeros(len(order))
    assert ours.expected(x).counts == pytest.approx(model.expected_actualdata(x[order]))
    # The slope by a profiled factor is zero.
    gradient[ours.floating] = points[0].gradient
    free = ~ours.parameters.fixed
    slopes = [(theirs(x + step) - theirs(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))[free]]
    assert gradient[free] == pytest.approx(slopes, rel=1e-4, abs=1e-4)


def somewhere(likelihood, rng):
    x, at = likelihood.parameters.start.copy(), likelihood.floating
    x[at] += rng.uniform(-1, 1, len(at)) * (2 - 1.8 * x[at])
    return x


@pytest.mark.parametrize("seed", range(len(SPACES)))
def test_the_hessian_is_the_slope_of_the_gradient(seed):
    likelihood = Likelihood(SPACES[seed])
    data = likelihood.observed
    point = likelihood.evaluate(somewhere(likelihood, np.random.default_rng(seed)), data)
    rows = [
        likelihood.evaluate(point.x + step, data).gradient
        - likelihood.evaluate(point.x - step, data).gradient
        for step in 1e-6 * np.eye(len(point.x))[likelihood.floating]
    ]
    assert likelihood.hessian(point, data) == pytest.approx(np.array(rows) / 2e-6, 1e-4, 1e-4)

    asimov = likelihood.expected(likelihood.parameters.start)
    point = likelihood.evaluate(likelihood.parameters.start, asimov)
    if not seed % 4:
        assert point.curvature == pytest.approx(likelihood.hessian(point, asimov), 1e-6, 1e-6)


@pytest.mark.parametrize("seed", [1, 2, 3, 5, -1])
def test_the_least_rise_is_the_tangent_in_the_rates(seed):
    likelihood = Likelihood(SPACES[seed])
    data = likelihood.observed
    point = likelihood.evaluate(somewhere(likelihood, np.random.default_rng(0)), data)
    before = likelihood.expected(point.x).counts
    for index, rises in zip(
        likelihood.interpolating, likelihood.least_rise(point, data).T, strict=True
    ):
        for value, rise in zip(rates.SWEEP, rises, strict=True):
            x = point.x.copy()
            x[index] = value
            after, constraint = likelihood.expected(x).counts, (value**2 - point.x[index] ** 2) / 2
            if after.min() > 0:
                tangent = (1 - data.counts / before) @ (after - before)
                assert rise == pytest.approx(tangent + constraint, abs=1e-7)


@pytest.mark.parametrize("seed", range(len(SPACES)))
def test_parameters_have_pyhfs_defaults(seed):
    config, ours = pyhf.Workspace(SPACES[seed]).model().config, Likelihood(SPACES[seed]).parameters
    order = [ours.names.index(name) for name in config.par_names]
    assert ours.start[order].tolist() == config.suggested_init()
    assert ours.fixed[order].tolist() == config.suggested_fixed()
    assert np.c_[ours.lower, ours.upper][order] == pytest.approx(
        np.array(config.suggested_bounds())
    )
