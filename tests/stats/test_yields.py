"""Yields, goodness of fit and Asimov data, against pyhf's own likelihood and cabinetry."""

import copy

import numpy as np
import pyhf
import pytest
from scipy.stats import chi2

import hcol
from bench.peers.pyhf_fits import modifier, sample, workspace
from hcol.errors import InputError
from hcol.stats.asimov import asimov
from hcol.stats.goodness import goodness_of_fit
from hcol.stats.yields import yields
from tests.stats.random_workspaces import counting, random_workspace


def in_pyhf(spec):
    space = pyhf.Workspace(spec)
    return (model := space.model()), np.array(space.data(model))


def slopes(function, x, free, step=1e-4):
    steps = step * np.eye(len(x))[free]
    return np.array([(function(x + each) - function(x - each)) / (2 * step) for each in steps])


@pytest.mark.parametrize(("seed", "mu"), [(2, None), (9, None), (2, 0.0)])
def test_the_band_is_the_covariance_of_all_of_pyhfs_parameters(seed, mu):
    spec = random_workspace(seed, bins=2)
    spec["measurements"][0]["config"]["parameters"] += [
        {"name": name, "bounds": [[-50, 50]]} for name in ("mu", "k")
    ]
    (model, data), found = in_pyhf(spec), yields(spec, mu=mu)
    free, options = ~np.array(model.config.suggested_fixed()), {"tolerance": 1e-12}
    free[model.config.poi_index] = mu is None
    if mu is None:
        x = pyhf.infer.mle.fit(data, model, **options)
    else:
        x = pyhf.infer.mle.fixed_poi_fit(mu, data, model, **options)
    hessian = slopes(lambda y: slopes(lambda z: -model.logpdf(z, data)[0], y, free), x, free)

    def errors(function):
        jacobian = slopes(function, x, free)
        return np.sqrt(np.einsum("i...,ij,j...", jacobian, np.linalg.inv(hessian), jacobian))

    def cells(y):
        return model.main_model.expected_data(y, return_by_sample=True)

    for name, region in found.items():
        bins = model.config.channel_slices[name]
        assert region.total == pytest.approx(cells(x).sum(axis=0)[bins], rel=1e-4)
        assert region.error == pytest.approx(errors(lambda y: cells(y).sum(axis=0))[bins], rel=2e-3)
        of_samples = errors(lambda y, bins=bins: cells(y)[:, bins].sum(axis=1))
        expected = dict(zip(model.config.samples, of_samples, strict=True))
        assert region.sample_errors == pytest.approx(expected, rel=3e-3, abs=1e-9)
        total = errors(lambda y, bins=bins: cells(y)[:, bins].sum())
        assert region.total_error == pytest.approx(total, rel=2e-3)
    assert (list(found), found.signal) == (["signal region", "control"], ["signal"])


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_yields_before_the_fit_are_cabinetrys(seed):
    cabinetry, spec = pytest.importorskip("cabinetry"), random_workspace(seed)
    model, found = in_pyhf(spec)[0], yields(spec, fitted=False)
    theirs = cabinetry.model_utils.prediction(model)
    for index, name in enumerate(model.config.channels):
        assert found[name].total == pytest.approx(np.sum(theirs.model_yields[index], axis=0))
        assert found[name].error == pytest.approx(theirs.total_stdev_model_bins[index][-1])
        errors = [found[name].sample_errors[each] for each in model.config.samples]
        expected = theirs.total_stdev_model_channels[index]
        assert [*errors, found[name].total_error] == pytest.approx(expected)


@pytest.mark.parametrize("fitted", [False, True])
def test_bins_that_are_added_up_keep_their_correlations(fitted):
    spec = random_workspace(2, bins=6)
    whole, pairs, one = (yields(spec, fitted=fitted, most_bins=n)["control"] for n in (6, 5, 1))
    assert pairs.edges.tolist() == [0, 2, 4, 6]
    assert pairs.samples["first"] == pytest.approx(whole.samples["first"].reshape(3, 2).sum(axis=1))
    assert [*one.data, *one.error] == pytest.approx([whole.data.sum(), whole.total_error])


def test_edges_follow_the_merged_bins():
    spec = counting([1, 2, 3], [5, -1, 4], [5, 1, 7])
    region = yields(spec, binning={"all": ([0, 10, 20, 40], "Mass")})["all"]
    assert (region.edges.tolist(), region.data.tolist()) == ([0, 10, 40], [5, 8])
    with pytest.raises(InputError, match="needs 4 rising edges"):
        yields(spec, binning={"all": ([0, 1], "Mass")})


def test_goodness_of_fit_is_cabinetrys():
    cabinetry, spec = pytest.importorskip("cabinetry"), random_workspace(2)
    model, data = in_pyhf(spec)
    theirs = cabinetry.fit.fit(model, data.tolist(), goodness_of_fit=True).goodness_of_fit
    assert goodness_of_fit(spec).p_value == pytest.approx(theirs, abs=2e-3)


def test_goodness_of_fit_by_hand_and_from_toys():
    spec = counting([100, 0, 0, 0], [100, 200, 300, 0], [210, 220, 280, 0])
    deviance = 2 * sum(n * np.log(n / mean) - n + mean for n, mean in [(220, 200), (280, 300)])
    assert goodness_of_fit(spec) == pytest.approx((chi2.sf(deviance, 2), deviance, 2))
    assert goodness_of_fit(spec, toys=500).p_value == pytest.approx(chi2.sf(deviance, 2), abs=0.05)
    untestable = goodness_of_fit(counting([5], [50], [40]))
    assert np.isnan(untestable.p_value)
    assert "cannot be tested" in untestable.notes[0]


@pytest.mark.parametrize("seed", range(5))
def test_asimov_data_are_pyhfs_and_return_the_signal(seed):
    spec = random_workspace(seed)
    blinded, model = asimov(spec, mu=2), in_pyhf(spec)[0]
    x = dict(zip(model.config.par_names, model.config.suggested_init(), strict=True))
    x |= {"mu": 2} | ({"shape": 0} if seed % 4 and "shape" in x else {})
    expected = model.expected_actualdata(list(x.values()))
    assert in_pyhf(blinded)[1][: len(expected)] == pytest.approx(expected)
    assert hcol.fit(blinded).mu == pytest.approx(2, abs=1e-4)


def search(seen):
    free, rate = modifier("k", "normfactor"), modifier("rate", "normsys", {"lo": 0.8, "hi": 1.2})
    errors = modifier("errors", "shapesys", [10.0])
    signal = sample("signal", [5, 5], modifier("mu", "normfactor"))
    control = [sample("top", [100], free)], [150]
    other = [sample("z", [100], rate, errors)], [130]
    backgrounds = [sample("top", [10, 0], free), sample("z", [4, 0], rate)]
    return workspace({"search": ([signal, *backgrounds], seen), "top": control, "z": other})


@pytest.mark.parametrize("fit_to", [(), ["top", "z"]])
def test_blinded_data_leave_no_trace(fit_to):
    spec = search([20, 0])
    before = copy.deepcopy(spec)
    assert asimov(spec, fit_to=fit_to) == asimov(search([90, 7]), fit_to=fit_to)
    assert spec == before


def test_asimov_data_after_a_fit_to_the_control_regions():
    spec, control = search([20, 0]), search([20, 0])
    del control["channels"][0], control["observations"][0]
    wanted, found = hcol.fit(control, "k").values, asimov(spec, 3, fit_to=["top", "z"])
    assert wanted["rate"] > 0.5
    assert hcol.fit(found).values == pytest.approx(wanted | {"mu": 3}, abs=1e-4)
    model, data = in_pyhf(found)
    theirs = dict(zip(model.config.par_names, pyhf.infer.mle.fit(data, model), strict=True))
    assert theirs == pytest.approx(wanted | {"mu": 3}, abs=5e-3)
    with pytest.raises(InputError, match="fit_to names"):
        asimov(spec, fit_to="Z")
    with pytest.raises(InputError, match="outside its bounds"):
        asimov(spec, 11)
