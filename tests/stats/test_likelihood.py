import numpy as np
import pyhf
import pytest

from hcol.stats import rates
from hcol.stats.likelihood import Likelihood
from hcol.stats.minimizer import hessian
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
        x = ours.parameters.start.copy()
        x[ours.floating] += rng.uniform(-1, 1, len(ours.floating)) * (2 - 1.8 * x[ours.floating])
        points.append(ours.evaluate(x, ours.observed))
    offsets = [theirs(point.x) - point.value for point in points]
    assert offsets == pytest.approx([offsets[0]] * 3, abs=1e-7)

    x, gradient = points[0].x, np.zeros(len(order))
    assert ours.expected(x).counts == pytest.approx(model.expected_actualdata(x[order]))
    # The slope by a profiled factor is zero.
    gradient[ours.floating] = points[0].gradient
    free = ~ours.parameters.fixed
    slopes = [(theirs(x + step) - theirs(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))[free]]
    assert gradient[free] == pytest.approx(slopes, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("seed", [*range(6), -2, -1])
def test_curvature_is_the_hessian_on_asimov_data(seed):
    likelihood = Likelihood(SPACES[seed])
    data = likelihood.expected(likelihood.parameters.start)
    point = likelihood.evaluate(likelihood.parameters.start, data, curvature=True)
    exact = hessian(likelihood, data, point, np.ones(len(likelihood.floating), bool))
    assert point.curvature == pytest.approx(exact, rel=1e-3, abs=1e-5 * exact.max())


@pytest.mark.parametrize("block_size", [1, 200])
def test_it_does_not_matter_which_channels_share_a_block(monkeypatch, block_size):
    def point():
        likelihood = Likelihood(SPACES[-1])
        x = likelihood.parameters.start + 0.3
        return likelihood.evaluate(x, likelihood.observed, curvature=True)

    together = point()
    monkeypatch.setattr(rates, "_BLOCK_SIZE", block_size)
    for apart, expected in zip(point(), together, strict=True):
        assert apart == pytest.approx(expected, rel=1e-10, abs=1e-10)
