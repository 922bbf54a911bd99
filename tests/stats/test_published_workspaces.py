"""Workspaces that experiments published, with the values that pyhf gives for them."""

import json
import tarfile

import numpy as np
import pyhf
import pytest

import hcol
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.profiles import Profile
from hcol.stats.limits import cls, upper_limit
from hcol.stats.patches import Patch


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


@pytest.mark.parametrize(
    ("name", "value"), [("sbottom_A_1300_205_60", 0.24444), ("sbottom_B_1400_550_60", 0.97447)]
)
def test_cls_at_the_nominal_strength(published, name, value):
    assert cls(published(name)).observed == pytest.approx(value, abs=1e-5)


def test_cls_where_pyhf_needs_a_better_start(published):
    space = pyhf.Workspace(published("pyhf_xmlimport_input2"))
    model, start = space.model(), [-1.0, 1.0, 1.0]
    theirs = pyhf.infer.hypotest(1.0, space.data(model), model, init_pars=start)
    assert cls(space).observed == pytest.approx(theirs, abs=1e-5)


def test_patches_without_a_signal_and_with_two_minima(data):
    with tarfile.open(data / "workspaces/sbottom_patches.tar.gz") as archive:
        b, empty, c, patch = (
            json.load(archive.extractfile(f"Region{name}.json"))
            for name in (
                *("B/BkgOnly", "B/patch.sbottom_1500_1495_60"),
                *("C/BkgOnly", "C/patch.sbottom_1000_730_600"),
            )
        )
    assert "no sample has a modifier" in hcol.fit_patches(b, {"empty": empty})["empty"].error
    limit = hcol.fit_patches(c, {"a": patch})["a"].limit.observed
    assert limit == pytest.approx(22.99, abs=0.01)

    # From its inits, pyhf stops at -2 ln L = 108.401 for this μ, and so gets a CLs of 0.046.
    space = pyhf.Workspace(Patch(patch, {}).apply(c))
    model, likelihood = space.model(), Likelihood(space)
    x = Profile(likelihood, likelihood.observed).held(limit).x
    x = [x[likelihood.parameters.names.index(name)] for name in model.config.par_names]
    assert -2 * model.logpdf(x, space.data(model))[0] == pytest.approx(108.273, abs=2e-3)
