"""The formulas as plain Python; the kernels' own tests cover them compiled."""

import math

import numpy as np
import pytest

from hcol.kernels import elementary
from hcol.kernels.kinematics import delta_phi


def worst(ours, exact, points, scale=lambda *point: 1):
    return max(abs(np.subtract(ours(*p), exact(*p))).max() / scale(*p) for p in points)


def power(base, exponent):
    with np.errstate(invalid="ignore"):
        return elementary.exp2_single(exponent * elementary.log2_single(base))


def line(low, high):
    return np.linspace(low, high, 401)[:, None]


def test_sin_cos():
    def exact(x):
        return math.sin(x), math.cos(x)

    assert worst(elementary.sin_cos, exact, line(-math.pi, math.pi)) < 1e-9
    assert worst(elementary.sin_cos, exact, line(-0.5, 0.5)) < 1e-15


def test_sinh_cosh():
    def exact(x):
        return math.sinh(x), math.cosh(x)

    for reach in (6, 700):
        assert worst(elementary.sinh_cosh, exact, line(-reach, reach), math.cosh) < 1e-13
    with np.errstate(over="ignore"):
        assert np.isnan(elementary.sinh_cosh(1e10)).all()


def test_log():
    assert worst(elementary.log, math.log, np.exp(line(-60, 60))) < 1e-12
    assert all(math.isnan(elementary.log(x)) for x in (0.0, math.inf, math.nan))


def test_atan2_in_every_octant_and_on_the_axes():
    points = [(3 * math.sin(a), 3 * math.cos(a)) for (a,) in line(-3.14, 3.14)]
    points += [(y, x) for y in (-1.0, 0.0, 1.0) for x in (-1.0, 0.0, 1.0)]
    assert worst(elementary.atan2, math.atan2, points) < 1e-9


@pytest.mark.parametrize(("exponent", "tolerance"), [(0.1, 4e-7), (1, 2e-6), (5, 1e-5)])
def test_power(exponent, tolerance):
    points = [(np.float32(x), np.float32(exponent)) for (x,) in np.exp(line(-14, 6))]
    assert worst(power, math.pow, points, math.pow) < tolerance
    assert power(np.float32(0), np.float32(exponent)) == 0


def test_power_that_underflows_is_zero():
    assert power(np.float32(1e-14), np.float32(5)) == 0


def test_delta_phi_is_wrapped_to_a_half_open_turn():
    assert delta_phi(math.pi, 0) == delta_phi(-math.pi, 0) == -math.pi
    assert delta_phi(-3.1, 3.1) == pytest.approx(0.083185, abs=1e-6)
    assert delta_phi(20 * math.pi + 1, 0) == pytest.approx(1)
