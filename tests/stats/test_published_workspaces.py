"""Workspaces that experiments published, with the values that pyhf gives for them."""

import json

import numpy as np
import pytest

import hcol
from hcol.stats.limits import upper_limit


@pytest.fixture
def published(data):
    return lambda name: json.loads((data / "workspaces" / f"{name}.json").read_text())


@pytest.mark.parametrize(("name", "mu"), [("agc_ttbar", 0.9698), ("agc_ttbar_ml", 0.9507)])
def test_the_strength_of_top_pairs(published, name, mu):
    assert hcol.fit(published(name)).mu == pytest.approx(mu, abs=1e-4)


def test_cls_of_a_signal_point(published):
    limit = upper_limit(published("sbottom_A_1300_205_60"), confidence=1 - 0.24444)
    assert limit.observed == pytest.approx(1, abs=1e-3)


def test_a_signal_point_without_a_limit(published):
    assert upper_limit(published("sbottom_A_700_680_550")).observed == np.inf
