import numpy as np
import pytest
from hypothesis import given, strategies as st

from hcol.errors import InputError
from hcol.stats.categories import choose_boundaries, counting_significance
from tests.stats.peak_search.peak_samples import BACKGROUND, SIGNAL


def test_the_dimuon_papers_tables():
    # The table's own column of S/√B, rounded to two places, combines to 1.16.
    assert counting_significance(SIGNAL, BACKGROUND) == pytest.approx(1.155, abs=0.001)
    signal = [85.09, 127.42, 297.62, 127.66, 127.53, 42.52, 42.41]
    background = [389125, 216714, 260441, 61487, 40971, 9348, 5933]
    assert counting_significance(signal, background) == pytest.approx(1.26, abs=0.005)


def test_categories_without_background_join_a_neighbour():
    assert counting_significance([0, 5], [0, 25]) == 1
    assert counting_significance([3, 2], [25, 0]) == 1
    assert counting_significance([3, 2], [-0.67, 25.67]) == pytest.approx(1)
    with pytest.raises(InputError, match="positive background"):
        counting_significance([3], [0])


def search_by_trying_everything(yields, min_effective, count):
    def significance(boundaries):
        s, b, variance = np.add.reduceat(yields, [0, *sorted(boundaries)], axis=1)
        return np.sqrt(np.sum(s * s / b)) if all(b * b >= min_effective * variance) else -1

    chosen = []
    while len(chosen) != count:
        trials = [[*chosen, edge] for edge in range(1, yields.shape[1]) if edge not in chosen]
        best = max(trials, key=significance)
        if significance(best) < (1.01 * significance(chosen) if count is None else 0):
            break
        chosen = best
    return sorted(chosen)


@given(st.integers(0, 10_000), st.sampled_from([1, 30, 150]), st.sampled_from([None, 0, 2, 9]))
def test_matches_the_plain_search(seed, min_effective, count):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 25)
    background = rng.gamma(100 * np.exp(-4 * x) + 1)
    yields = np.array([rng.gamma(20 * x + 1), background, background])
    found = choose_boundaries(*yields, min_effective=min_effective, count=count)
    assert found == search_by_trying_everything(yields, min_effective, count)


def test_a_sparse_tail_is_not_a_category():
    background = np.array([500, 400, 3, -0.67, 0])
    assert choose_boundaries([1, 5, 5, 5, 5], background, np.abs(background), count=4) == [1]
    assert choose_boundaries([1], [1], [1]) == choose_boundaries([0, 0], [0, 0], [0, 0]) == []
