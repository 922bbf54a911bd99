import numpy as np
import pytest

from hcol.kernels.hashing import mix
from hcol.study import Folds, jackknife_error


def test_the_error_of_a_mean_is_the_standard_one():
    values = np.random.default_rng(0).normal(size=10_000)
    kept = Folds(3, 0).jackknife(mix(np.arange(len(values))), 100)
    assert (np.sum(kept, axis=0) == 99).all()
    assert jackknife_error([values[rows].mean() for rows in kept]) == pytest.approx(0.01, rel=0.2)
