import numpy as np
import pyhf
import pytest

from hcol.stats.likelihood import Likelihood
from hcol.stats.minimizer import hessian
from tests.stats.random_workspaces import random_workspace


@pytest.mark.parametrize("seed", range(12))
def test_is_pyhfs_likelihood_with_the_bins_profiled(seed):
    space, rng = pyhf.Workspace(random_workspace(seed)), np.random.default_rng(seed)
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
    assert np.concatenate(ours.expected(x).counts) == pytest.approx(
        model.expected_actualdata(x[order])
    )
    # The slope by a profiled factor is zero.
    gradient[ours.floating] = points[0].gradient
    free = ~ours.parameters.fixed
    slopes = [(theirs(x + step) - theirs(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))[free]]
    assert gradient[free] == pytest.approx(slopes, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_curvature_is_the_hessian_on_asimov_data(seed):
    likelihood = Likelihood(random_workspace(seed))
    data = likelihood.expected(likelihood.parameters.start)
    point = likelihood.evaluate(likelihood.parameters.start, data, curvature=True)
    exact = hessian(likelihood, data, point, np.ones(len(likelihood.floating), bool))
    assert point.curvature == pytest.approx(exact, rel=1e-3, abs=1e-5 * exact.max())
