"""The lowest of many local fits of pyhf's own likelihood, to hold hcol's answers against."""

import numpy as np
import pyhf
from scipy.optimize import minimize
from scipy.stats import norm

BATCH = 256


class BruteForce:
    """Evaluates pyhf's model at a cloud of random points, and polishes the best in each orthant."""

    def __init__(self, spec):
        space = pyhf.Workspace(spec)
        self.model, self.cloud = space.model(), space.model(batch_size=BATCH)
        config = self.model.config
        self.poi, self.observed = config.poi_index, np.array(space.data(self.model), float)
        self.inits, self.bounds = np.array(config.suggested_init()), config.suggested_bounds()
        self.stencil = space.model(batch_size=2 * len(self.inits) + 1)
        #: Set once a fit ends at a negative expectation, for which pyhf's likelihood has no floor.
        self.went_negative = False

    def lowest(self, data, low, high):
        """-2 ln L and each fit that reaches it, with μ between `low` and `high`."""
        rng, size = np.random.default_rng(0), len(self.inits)
        bounds = np.array(self.bounds, float)
        bounds[self.poi] = low, high
        is_pull = self.inits == 0
        spreads = np.where(is_pull, rng.choice([0.5, 1.5, 3], (BATCH, 1)), 0.15)
        points = self.inits + spreads * rng.normal(size=(BATCH, size))
        points[:, self.poi] = low + (high - low) * rng.random(BATCH) ** 4
        points = np.clip(points, *bounds.T)
        costs = self._costs(self.cloud, points, data)
        orthants = {tuple(points[k, is_pull] > 0): k for k in np.argsort(-costs)}
        steps = 1e-6 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

        def cost_and_slope(x):
            around = np.clip(x + steps, *bounds.T)
            costs = self._costs(self.stencil, around, data)
            widths = np.diag(around[1 : size + 1] - around[size + 1 :])
            return costs[0], (costs[1 : size + 1] - costs[size + 1 :]) / np.maximum(widths, 1e-9)

        options = {"method": "SLSQP", "jac": True, "bounds": bounds, "tol": 1e-10}
        fits = [
            minimize(cost_and_slope, points[k], **options)
            for k in {*orthants.values(), *np.argsort(costs)[:4]}
        ]
        best = min(fits, key=lambda fit: fit.fun)
        self.went_negative |= self.model.expected_actualdata(best.x).min() < 0
        return best.fun, [fit.x for fit in fits if fit.fun < best.fun + 1e-5]

    def held(self, data, mu):
        return self.lowest(data, mu, mu)[0]

    def asimovs(self):
        """The data expected without signal, and their lowest -2 ln L. Two fits may tie."""
        nulls = {tuple(x.round(2)): x for x in self.lowest(self.observed, 0, 0)[1]}
        for null in nulls.values():
            data = self.model.expected_data(null)
            yield data, -2 * self.model.logpdf(null, data)[0]

    @staticmethod
    def _costs(model, points, data):
        with np.errstate(all="ignore"):
            costs = -2 * model.logpdf(points, np.tile(data, (len(points), 1)))
        return np.where(np.isfinite(costs), costs, 1e9)


def cls(q, q_asimov):
    """The asymptotic CLs of q̃, from Cowan, Cranmer, Gross and Vitells."""
    q, distance = max(q, 0), np.sqrt(max(q_asimov, 1e-12))
    root = np.sqrt(q) if q <= q_asimov else (q + q_asimov) / (2 * distance)
    return np.exp(norm.logsf(root) - norm.logsf(root - distance))
