import numpy as np
import pyhf
import pytest

import hcol
from bench.peers.pyhf_fits import modifier, peak_with_staterror, pyhf_fit, sample, workspace
from hcol.errors import InputError
from hcol.stats._histfactory import minimizer
from hcol.stats._histfactory.likelihood import Likelihood
from hcol.stats._histfactory.minimizer import FitError
from tests.stats.random_workspaces import counting, random_workspace


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_pyhf(seed):
    space = random_workspace(seed)
    ours, theirs = hcol.fit(space), pyhf_fit(space, tolerance=1e-10)
    assert ours.significance == pytest.approx(theirs.significance, abs=1e-3)
    assert ours.mu == pytest.approx(theirs.mu, abs=2e-3 * ours.mu_error)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_errors_agree_with_minuit(seed):
    spec = random_workspace(seed)
    spec["measurements"][0]["config"]["parameters"].append({"name": "mu", "bounds": [[-50, 50]]})
    space, minuit = pyhf.Workspace(spec), pyhf.optimize.minuit_optimizer(tolerance=1e-3, strategy=2)
    model, ours = space.model(), hcol.fit(space)
    config = model.config
    theirs = minuit.minimize(
        lambda x, data, pdf: pyhf.infer.mle.twice_nll(x, data, pdf),
        space.data(model),
        model,
        config.suggested_init(),
        config.suggested_bounds(),
        [(k, config.suggested_init()[k]) for k in np.flatnonzero(config.suggested_fixed())],
        return_uncertainties=True,
    )
    for name, error in ours.errors.items():
        assert error == pytest.approx(theirs[config.par_names.index(name), 1], rel=0.03)


def test_fine_bins_leave_the_optimiser_three_parameters():
    space = peak_with_staterror(24_000)
    assert len(Likelihood(space).floating) == 3
    result = hcol.fit(space)
    assert len(result.values) == 24_003
    assert abs(result.mu - 1) < 3 * result.mu_error
    assert result.significance == pytest.approx(result.mu / result.mu_error, rel=0.03)


@pytest.mark.parametrize(("events", "percent"), [(83_000, 0.35), (4_200, 1.54)])
def test_statistical_limit_of_a_signal_without_background(events, percent):
    result = hcol.fit(counting([events], [0]))
    assert 100 * result.mu_error == pytest.approx(percent, abs=0.005)
    assert result.significance == np.inf


@pytest.mark.parametrize("background", [1e-3, 1, 1e4, 1e12])
def test_counting_formula_at_any_size(background):
    signal = 3 * np.sqrt(background)
    total = signal + background
    expected = np.sqrt(2 * (total * np.log1p(signal / background) - signal))
    result = hcol.fit(counting([signal], [background]))
    assert result.significance == pytest.approx(expected, rel=1e-4)
    assert result.mu_error == pytest.approx(np.sqrt(total) / signal, rel=1e-3)


def test_five_strengths_with_their_correlations():
    yields = np.random.default_rng(0).uniform(5, 50, (5, 8)) + 300 * np.eye(5, 8)
    names, strengths = [f"mu_{k}" for k in range(5)], np.array([1, 2, 0.5, 1, 0])
    samples = [sample(n, y, modifier(n, "normfactor")) for n, y in zip(names, yields, strict=True)]
    counts = strengths @ yields
    result = hcol.fit(workspace({"all": (samples, counts)}, poi="mu_0"), poi=names)
    covariance = np.linalg.inv(yields / counts @ yields.T)
    errors = np.sqrt(np.diag(covariance))
    assert [result.values[name] for name in names] == pytest.approx(strengths, abs=1e-5)
    assert [result.errors[name] for name in names] == pytest.approx(errors, rel=1e-3)
    expected = (covariance / np.outer(errors, errors))[::-1, ::-1]
    assert result.correlation(names[::-1]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("observed", [0, 40])
def test_a_deficit_has_no_significance(observed):
    result = hcol.fit(counting([5], [50], [observed]))
    assert (result.significance, result.p_value, result.mu) == (0, 0.5, 0)
    assert 1 < result.mu_error < 2
    assert result.notes == ["'mu' ended at its bound, 0"]


def test_a_shape_as_the_only_parameter_and_a_channel_without_any():
    shape = modifier("mu", "histosys", {"lo_data": [90], "hi_data": [110]})
    channels = {"a": ([sample("rest", [100], shape)], [120]), "b": ([sample("rest", [7])], [9])}
    ours = hcol.fit(workspace(channels))
    assert (ours.significance, ours.mu) == pytest.approx(pyhf_fit(workspace(channels)), abs=1e-3)


def test_leaves_the_maximum_of_a_one_sided_variation():
    shape = modifier("shape", "histosys", {"lo_data": [130, 100], "hi_data": [130, 100]})
    result = hcol.fit(counting([0, 20], [100, 100], [160, 120], shape))
    assert abs(result.values["shape"]) > 1


def test_redundant_nuisances_do_not_disturb_mu():
    factors = modifier("a", "normfactor"), modifier("b", "normfactor")
    one, two = (hcol.fit(counting([0, 20], [100, 90], [110, 130], *factors[:k])) for k in (1, 2))
    assert (two.significance, two.mu, two.mu_error) == pytest.approx(
        (one.significance, one.mu, one.mu_error), rel=1e-3
    )


@pytest.mark.parametrize("events", [1e8, 1e10])
@pytest.mark.parametrize("seed", range(10))
def test_huge_counts_with_a_loose_staterror_are_a_least_squares_fit(seed, events):
    rng = np.random.default_rng(seed)
    background, signal = events * rng.uniform(0.1, 1, (2, 12))
    errors = background * rng.uniform(0.05, 0.3, 12)
    counts = (background + signal + errors * rng.normal(size=12)).round()
    space = counting(signal, background, counts, modifier("stat", "staterror", errors.tolist()))
    weights = signal / (errors**2 + counts)
    result = hcol.fit(space)
    assert result.mu == pytest.approx(
        weights @ (counts - background) / (weights @ signal), abs=1e-5
    )
    assert result.mu_error == pytest.approx((weights @ signal) ** -0.5, rel=1e-3)


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr(minimizer, "MAX_ITERATIONS", 2)
    with pytest.raises(FitError, match="did not converge"):
        hcol.fit(counting([5], [50], [95]))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (counting([0], [50]), "no single minimum: 'mu'"),
        (counting([5], [50], None, modifier("k", "normfactor")), "no single minimum: 'mu'"),
        (counting([5, 0], [0, 0], [5, 2]), "'all' observes 2 events in bin 1"),
    ],
)
def test_a_fit_without_an_answer_is_an_error(space, message):
    with pytest.raises(FitError, match=message):
        hcol.fit(space)


def test_too_many_parameters_are_refused():
    with pytest.raises(InputError, match="limit of 5,000"):
        hcol.fit(counting(np.ones(6000), np.ones(6000), None, modifier("free", "shapefactor")))


def test_keeps_and_ignores_the_callers_pyhf_backend():
    space, before = random_workspace(1), pyhf.get_backend()
    expected = hcol.fit(space)
    pyhf.set_backend("numpy", "minuit", precision="32b")
    try:
        assert hcol.fit(space).mu == expected.mu
        assert (pyhf.tensorlib.precision, pyhf.optimizer.name) == ("32b", "minuit")
    finally:
        pyhf.set_backend(*before)


def test_a_fraction_of_an_event_does_not_stall_a_fit_far_from_the_data():
    """Without signal the first bin pulls hard, but the last one must keep a positive rate."""
    bends = [
        modifier("a", "histosys", {"lo_data": [900, 3e-6], "hi_data": [1100, 0]}),
        modifier("b", "histosys", {"lo_data": [990, 4e-6], "hi_data": [1010, 3e-6]}),
    ]
    space = counting([1e5, 0], [1e3, 2e-6], None, *bends)
    result, likelihood = hcol.fit(space), Likelihood(space)
    corner = [{"mu": 0, "a": 5, "b": -4 - 1e-7}[name] for name in likelihood.parameters.names]
    assert result.mu == pytest.approx(1)
    lowest = likelihood.evaluate(np.array(corner), likelihood.observed).value
    assert result.significance == pytest.approx(np.sqrt(2 * lowest), rel=1e-6)


def test_newtons_steps_are_exact_for_more_parameters_than_one_panel_holds(monkeypatch):
    monkeypatch.setattr(minimizer, "MAX_ITERATIONS", 10)
    factors, free = np.random.default_rng(0).uniform(0.5, 2, 150), modifier("f", "shapefactor")
    signal, ones = np.linspace(0, 40, 150), np.ones(150)
    samples = [sample("s", signal, modifier("mu", "normfactor")), sample("b", 100 * ones, free)]
    control = [sample("b", 30 * ones, free)], 30 * factors
    values = hcol.fit(workspace({"a": (samples, 2 * signal + 100 * factors), "c": control})).values
    assert list(values.values()) == pytest.approx([2, *factors], abs=1e-5)
