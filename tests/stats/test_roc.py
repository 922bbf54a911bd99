import numpy as np
import pytest
from hypothesis import given, strategies as st

from hcol.errors import InputError
from hcol.stats.roc import roc_curve


@given(st.integers(0, 10_000), st.sampled_from([1, 3, 10**9]))
def test_matches_the_sum_over_pairs(seed, distinct):
    rng = np.random.default_rng(seed)
    score, weights = rng.integers(distinct, size=60), rng.uniform(-0.1, 2, 60)
    is_signal = np.arange(60) % 3 == 0
    roc = roc_curve(score, is_signal, weights)

    wins = (1 + np.sign(score[is_signal, None] - score[~is_signal])) / 2
    s, b = (weights[side] / weights[side].sum() for side in (is_signal, ~is_signal))
    auc = s @ wins @ b
    error = np.hypot(np.linalg.norm(s * (wins @ b - auc)), np.linalg.norm(b * (s @ wins - auc)))
    assert (roc.auc, roc.auc_error) == pytest.approx((auc, error))
    cuts = np.r_[np.inf, np.unique(score)[::-1]][:, None]
    assert roc.signal_efficiency == pytest.approx((score[is_signal] >= cuts) @ s)
    assert roc.background_efficiency == pytest.approx((score[~is_signal] >= cuts) @ b)


def test_error_is_the_spread_over_samples():
    rng, is_signal = np.random.default_rng(0), np.arange(400) < 150
    curves = [
        roc_curve(rng.normal(is_signal), is_signal, rng.exponential(size=400)) for _ in range(400)
    ]
    spread = np.std([roc.auc for roc in curves])
    assert np.mean([roc.auc_error for roc in curves]) == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize(
    ("score", "is_signal", "message"),
    [
        ([np.nan, np.nan, 1], [0, 1, 1], "2 events have a NaN"),
        ([0, 1], [1, 1], "positive total weight"),
        ([], [], "positive total weight"),
        ([0, 1], [1], "one length"),
    ],
)
def test_refuses(score, is_signal, message):
    with pytest.raises(InputError, match=message):
        roc_curve(score, is_signal)
