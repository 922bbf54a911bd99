import numpy as np
import pytest
from scipy.stats import norm

import hcol
from hcol.stats.intervals import interval, scan
from hcol.stats.limits import upper_limit
from tests.stats.brute_force import BruteForce, cls
from tests.stats.random_workspaces import awkward_workspace


def answers(seed):
    """Each of hcol's answers, beside what brute force on pyhf's likelihood makes of it."""
    spec = awkward_workspace(seed)
    result, ends, limit = hcol.fit(spec), interval(spec), upper_limit(spec)
    brute = BruteForce(spec)
    data = brute.observed
    best = brute.lowest(data, 0, 10)[0]

    def q(mu):
        return brute.held(data, mu) - best

    pairs = {"best": (0, q(result.mu)), "q0": (result.significance**2, q(0))}
    pairs |= {f"end {end}": (1, q(end)) for end in ends[1:] if 0 < end < 10}
    far = min(3 * ends.high, 10)
    pairs["scan"] = scan(spec, [far]).q[0], q(far)

    # A limit that does not exist is tried where the signal would be fifty times the data.
    strong = 50 * (data.sum() + 1) / sum(spec["channels"][0]["samples"][0]["data"])
    band = seed % 5 - 2
    observed, expected = min(limit.observed, strong), min(limit.expected[band + 2], strong)
    q_observed = brute.held(data, observed) - min(best, brute.lowest(data, 0, observed)[0])
    options = []
    for asimov, lowest in brute.asimovs():
        root = np.sqrt(max(brute.held(asimov, expected) - lowest, 0))
        sizes = [
            cls(q_observed, brute.held(asimov, observed) - lowest),
            norm.cdf(band - root) / norm.cdf(band),
        ]
        options.append(np.minimum(sizes, np.where([observed, expected] == strong, 0.05, 1)) / 0.05)
    ratios = min(options, key=lambda each: np.abs(each - 1).max())
    pairs |= {"observed": (1, ratios[0]), "expected": (1, ratios[1])}
    return pairs, brute.went_negative


@pytest.mark.parametrize("seed", [*range(20), 143, 584, 722])
def test_every_answer_holds_on_pyhfs_likelihood(seed):
    pairs, went_negative = answers(seed)
    assert not went_negative
    for name, (ours, theirs) in pairs.items():
        assert ours == pytest.approx(theirs, rel=2e-3, abs=2e-3), name
