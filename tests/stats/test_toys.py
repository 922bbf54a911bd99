import numpy as np
import pytest

from bench.peers.pyhf_fits import modifier
from hcol.stats.peak_search.search import build_peak_search
from hcol.stats.toys import inject
from tests.stats.peak_search.peak_samples import paper_histogram
from tests.stats.random_workspaces import counting

TOYS = 150


def assert_unbiased_with_unit_pulls(result):
    assert abs(result.bias) < 3 * result.bias_error
    assert result.pull_mean == pytest.approx(0, abs=3 / np.sqrt(TOYS))
    assert result.pull_width == pytest.approx(1, abs=3 / np.sqrt(2 * TOYS))


@pytest.mark.parametrize("mu", [0, 1, 3])
def test_a_floating_background_returns_the_injected_signal(mu):
    search = build_peak_search(
        paper_histogram(bins=80), signal=["peak"], background=["rest"], rates={"xs": {"peak": 0.05}}
    )
    assert_unbiased_with_unit_pulls(inject(search.expected.floating, mu, toys=TOYS, seed=mu))


@pytest.mark.parametrize("kind", ["staterror", "shapesys"])
def test_auxiliary_measurements_fluctuate_too(kind):
    space = counting([500], [1000], None, modifier("size", kind, [100]))
    result = inject(space, 1, toys=TOYS)
    assert_unbiased_with_unit_pulls(result)
    assert inject(space, 1, toys=2).mu.tolist() == result.mu[:2].tolist()
