import json

import numpy as np
import pyhf
import pytest
from hypothesis import given, settings, strategies as st

import hcol
from bench.peers.pyhf_fits import pyhf_fit
from hcol.errors import InputError
from hcol.stats.peak_search.search import build_peak_search
from hcol.stats.peak_search.settings import PeakSettings
from tests.stats.peak_search.peak_samples import (
    BACKGROUND,
    SIGNAL,
    empty_histogram,
    falling_masses,
    fill,
    paper_histogram,
)


def build(histogram, **options):
    return build_peak_search(histogram, **{"signal": ["peak"], "background": ["rest"]} | options)


def modifiers(space, sample):
    (found,) = (each for each in space["channels"][0]["samples"] if each["name"] == sample)
    return {(each["name"], each["type"]): each["data"] for each in found["modifiers"]}


def test_significances_of_the_papers_yields():
    search = build(paper_histogram(200_000))
    known, floating = map(hcol.fit, search.expected)
    mass = np.linspace(110.025, 149.975, 800)
    peak, rest = np.exp(-(((mass - 125) / 1.8) ** 2) / 2), (mass - 91) ** -2
    s, b = np.outer(SIGNAL, peak / peak.sum()), np.outer(BACKGROUND, rest / rest.sum())
    assert known.significance == pytest.approx(np.sqrt(np.sum(s * s / b)), rel=0.01)
    assert floating.significance == pytest.approx(2.5, abs=0.05)
    assert (known.mu, floating.mu) == pytest.approx((1, 1), abs=1e-4)
    assert search.curves["rest"].sum(axis=1) == pytest.approx(BACKGROUND)
    assert (search.notes, search.observed, search.data, search.blinded) == ([], None, None, False)


def test_pyhf_reads_both_workspaces_and_agrees():
    search = build(paper_histogram(bins=40), rates={"lumi": {"peak": 0.025, "rest": 0.025}})
    for space in search.expected:
        theirs = pyhf_fit(json.loads(json.dumps(space, allow_nan=False)), tolerance=1e-9)
        assert hcol.fit(space).significance == pytest.approx(theirs.significance, abs=2e-3)


def test_cabinetry_reads_both_workspaces_and_agrees(tmp_path):
    cabinetry = pytest.importorskip("cabinetry")
    for space in build(paper_histogram(bins=20), rates={"lumi": {"peak": 0.025}}).expected:
        (tmp_path / "model.json").write_text(json.dumps(space))
        loaded = cabinetry.workspace.load(tmp_path / "model.json")
        model, data = cabinetry.model_utils.model_and_data(loaded)
        theirs = cabinetry.fit.fit(model, data).uncertainty[model.config.poi_index]
        assert hcol.fit(space).mu_error == pytest.approx(theirs, rel=5e-3)


def test_few_simulated_events_do_not_inflate_the_significance():
    searches = [build(paper_histogram(240, seed=seed)) for seed in range(6)]
    found = [hcol.fit(search.expected.floating).significance for search in searches]
    assert np.mean(found) == pytest.approx(2.5, rel=0.05)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([6, 12, 40]), st.sampled_from([1, 1e-4]))
def test_sparse_samples_with_negative_weights_give_a_fit(seed, events, scale):
    rng, histogram = np.random.default_rng(seed), empty_histogram(200)
    signs = np.where(np.arange(events) == 1, -1, rng.choice([1, 1, 1, 1.5], events))
    fill(histogram, "peak", rng.normal(125, 2, events), scale * SIGNAL, factors=signs)
    fill(histogram, "rest", falling_masses(rng, events), scale * BACKGROUND, factors=signs)
    histogram.fill("rare", "nominal", 0, 130, weight=-0.67 * scale)
    search = build(histogram, background=["rest", "rare", "absent"])
    for result in map(hcol.fit, search.expected):
        assert result.mu == pytest.approx(1, abs=1e-3 * result.mu_error)
        assert 0 < result.significance < np.inf
    assert np.isfinite(search.spurious).all()
    assert "rare: floored 1 negative category yields at zero" in search.notes
    assert "absent: no simulated events, so it is left out" in search.notes


def test_a_category_without_background_is_left_out():
    histogram = paper_histogram(bins=40)
    histogram.fill("peak", "nominal", 6, 125, weight=5)
    search = build(histogram)
    assert len(search.expected.known["channels"]) == 6
    assert search.notes == ["category 6: no positive simulated background, so it is left out"]


def test_a_category_with_its_own_resolution_keeps_it():
    rng, histogram = np.random.default_rng(0), paper_histogram(bins=200)
    histogram.fill("peak", "nominal", 6, rng.normal(125, 1.2, 3000), weight=0.001)
    histogram.fill("rest", "nominal", 6, falling_masses(rng, 100))
    curves = build(histogram).curves["peak"]
    heights = curves.max(axis=1) / curves.sum(axis=1)
    assert heights[6] / heights[0] == pytest.approx(1.5, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_variations_become_modifiers_without_their_noise(seed):
    rng, histogram = np.random.default_rng(seed), empty_histogram()
    peak, rest = rng.normal(125, 1.8, 6000), falling_masses(rng, 6000)
    for name, masses, yields in [("peak", peak, SIGNAL), ("rest", rest, BACKGROUND)]:
        fill(histogram, name, masses, yields)
        fill(histogram, name, masses, yields, "efficiency_up", 1.04)
        for side, sign in [("up", 1), ("down", -1)]:
            fill(
                histogram,
                name,
                masses,
                yields,
                f"veto_{side}",
                1 + sign * (rng.random(6000) < 0.03),
            )
    for side, sign in [("up", 1), ("down", -1)]:
        fill(histogram, "peak", peak + sign * 0.25, SIGNAL, f"scale_{side}")
        fill(histogram, "rest", rest, BACKGROUND, f"tilt_{side}", 1 + sign * (rest - 120) / 1000)
    search = build(histogram)
    signal, background = (modifiers(search.expected.known, name) for name in ("peak", "rest"))

    assert [name for name, kind in signal if kind == "histosys"] == ["scale"]
    assert [name for name, kind in background if kind == "histosys"] == ["tilt"]
    assert signal["efficiency", "normsys"] == pytest.approx({"lo": 0.96, "hi": 1.04})
    assert background["veto", "normsys"] == pytest.approx({"lo": 0.97, "hi": 1.03}, abs=0.02)
    up, down = (np.array(signal["scale", "histosys"][side]) for side in ("hi_data", "lo_data"))
    assert (up - down) @ search.edges[1:] / up.sum() == pytest.approx(0.5, abs=0.01)
    assert up.sum() == pytest.approx(SIGNAL[0])
    assert modifiers(search.expected.floating, "peak") == signal
    assert "rest: veto changes rates only; its shape is within the noise" in search.notes


def with_data(excess):
    rng, histogram = np.random.default_rng(1), paper_histogram(bins=80)
    fill(histogram, "data", falling_masses(rng, 60_000), BACKGROUND)
    histogram.fill("data", "nominal", 5, np.linspace(120.1, 129.9, excess))
    return histogram


@pytest.mark.parametrize("window", [None, (120.2, 130)])
def test_blinded_data_reach_nothing(window):
    options = {"data": ["data"], "settings": PeakSettings(blind_window=window)}
    quiet, loud = (build(with_data(excess), **options) for excess in (0, 5000))
    np.testing.assert_equal(vars(quiet), vars(loud))
    assert quiet.blinded
    assert np.isnan(quiet.data[:, 20:40]).all()
    for space in quiet.observed:
        assert set(pyhf.Workspace(space).channel_nbins.values()) == {60 if window else 58}
        assert hcol.fit(space).mu_error > 20


def test_data_without_events_and_unnamed_processes_are_noted():
    search = build(with_data(0), data=["absent"])
    assert search.observed is None
    assert search.notes[0].startswith("data: neither signal, background nor data")
    assert search.notes[-1] == "there are no data events to fit"


def test_unblinded_data_are_fitted():
    options = {"data": ["data"], "settings": PeakSettings(blinded=False)}
    quiet, loud = (build(with_data(excess), **options) for excess in (0, 5000))
    assert loud.data.sum() == pytest.approx(quiet.data.sum() + 5000)
    assert hcol.fit(loud.observed.floating).mu > hcol.fit(quiet.observed.floating).mu + 5
    assert loud.expected == quiet.expected


def test_spurious_signal_is_what_the_full_fit_finds():
    rng, histogram = np.random.default_rng(0), paper_histogram(500_000, bins=80)
    histogram.fill("rest", "nominal", 5, rng.normal(125, 2.5, 4000), weight=0.1)
    search = build(histogram)
    space = search.expected.floating
    for observation, counts in zip(
        space["observations"], histogram["rest", 0, :, :].values(), strict=True
    ):
        observation["data"] = counts.tolist()
    result = hcol.fit(space)
    assert search.spurious.mu == pytest.approx(result.mu, rel=0.05)
    assert search.spurious.signal == pytest.approx(result.significance, rel=0.05)
    assert search.spurious.signal > 2 * search.spurious.noise


def test_spurious_noise_is_its_spread_over_samples():
    found = np.array([build(paper_histogram(6000, 20, seed)).spurious for seed in range(30)])
    pulls = found[:, 0] / found[:, 1]
    assert (pulls.mean(), pulls.std()) == pytest.approx((0, 1), abs=0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal": ["absent"]}, "no signal is expected"),
        ({"background": ["absent"]}, "no background is expected"),
        ({"data": ["rest"]}, "none twice"),
        ({"rates": {"lumi": {"pique": 0.1}}}, "'pique' is no signal or background"),
        ({"rates": {"mu": {"peak": 0.1}}}, "'mu' is taken"),
        ({"data": ["data"], "settings": PeakSettings(blind_window=(80, 90))}, "must hold the peak"),
        ({"data": ["data"], "settings": PeakSettings(blind_window=(0, 200))}, "leaves no data"),
    ],
)
def test_refuses(options, message):
    with pytest.raises(InputError, match=message):
        build(paper_histogram(600, bins=20), **options)
