"""Fits by pyhf itself, and workspaces to try them on."""

from contextlib import contextmanager
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pyhf
from scipy.optimize import minimize
from scipy.special import kl_div


class PeerFit(NamedTuple):
    significance: float
    mu: float


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(name, data, *modifiers):
    return {"name": name, "data": np.asarray(data, float).tolist(), "modifiers": list(modifiers)}


def workspace(channels, parameters=(), poi="mu"):
    """`channels` maps each name to its samples and its observed counts."""
    return {
        "channels": [{"name": name, "samples": each[0]} for name, each in channels.items()],
        "observations": [
            {"name": name, "data": np.asarray(each[1], float).tolist()}
            for name, each in channels.items()
        ],
        "measurements": [{"name": "m", "config": {"poi": poi, "parameters": list(parameters)}}],
        "version": "1.0.0",
    }


def peak_with_staterror(bins, channels=6, seed=0):
    """A peak on a falling background with a `staterror` in each bin, and Poisson counts."""
    rng, content = np.random.default_rng(seed), {}
    mass = np.linspace(110, 150, bins // channels)
    peak, falling = np.exp(-(((mass - 125) / 1.8) ** 2) / 2), (mass - 91) ** -2
    for k in range(channels):
        signal = 900 * np.sqrt(bins / 240) / channels * peak / peak.sum()
        background = 12_000 * 0.02 ** (k / channels) * falling / falling.mean()
        lumi = modifier("luminosity", "normsys", {"lo": 0.975, "hi": 1.025})
        rate = modifier("rate", "normsys", {"lo": 0.95, "hi": 1.05})
        errors = modifier(f"stat_{k}", "staterror", np.sqrt(background / 2).tolist())
        samples = [
            sample("signal", signal, modifier("mu", "normfactor"), lumi),
            sample("background", background, lumi, rate, errors),
        ]
        content[f"category_{k}"] = samples, rng.poisson(signal + background)
    return workspace(content)


def pyhf_fit(spec, **options):
    """The two fits of a discovery test, on pyhf's current back end and optimiser."""
    space = pyhf.Workspace(spec)
    model = space.model()
    data = space.data(model)
    best, free = pyhf.infer.mle.fit(data, model, return_fitted_val=True, **options)
    _, null = pyhf.infer.mle.fixed_poi_fit(0.0, data, model, return_fitted_val=True, **options)
    mu = float(best[model.config.poi_index])
    return PeerFit(float(np.sqrt(max(float(null) - float(free), 0))) if mu > 0 else 0.0, mu)


@contextmanager
def pyhf_backend(name):
    import_module("torch" if name == "pytorch" else name)
    pyhf.set_backend(name, precision="64b")
    try:
        yield
    finally:
        pyhf.set_backend("numpy")


def pyhf_cls(spec, starts):
    """The observed and the expected CLs at μ = 1. `starts` replaces some inits, by name."""
    space = pyhf.Workspace(spec)
    model = space.model()
    inits = dict(zip(model.config.par_names, model.config.suggested_init(), strict=True)) | starts
    observed, expected = pyhf.infer.hypotest(
        1.0, space.data(model), model, list(inits.values()), return_expected_set=True
    )
    return [float(each) for each in (observed, *expected)]


def profiled_fit(spec):
    """The same two fits of a `peak_with_staterror`, at sizes that pyhf cannot fit.

    Its likelihood is written out here, with each bin's factor at the root of its quadratic.
    """
    columns = [
        (signal["data"], background["data"], background["modifiers"][-1]["data"], seen["data"])
        for channel, seen in zip(spec["channels"], spec["observations"], strict=True)
        for signal, background in [channel["samples"]]
    ]
    signal, background, error, seen = np.concatenate(columns, axis=1)
    factor = pyhf.interpolators.code4([[[[0.975], [1], [1.025]]], [[[0.95], [1], [1.05]]]])

    def twice_nll(pulls, mu):
        lumi, rate = factor(np.reshape(pulls, (2, 1))).ravel()
        s, b, width = mu * lumi * signal, lumi * rate * background, lumi * rate * error
        half = (s + b - width**2) / 2
        total = half + np.sqrt(half**2 + seen * width**2)
        return (
            2 * kl_div(seen, total).sum() + (((total - s - b) / width) ** 2).sum() + pulls @ pulls
        )

    options = {"method": "Nelder-Mead", "options": {"xatol": 1e-3, "fatol": 1e-3}}
    best = minimize(lambda x: twice_nll(x[:2], x[2]), [0.1, 0.1, 1], **options)
    null = minimize(twice_nll, best.x[:2], args=0, **options)
    return PeerFit(float(np.sqrt(null.fun - best.fun)), float(best.x[2]))
