"""Fits by pyhf itself, and workspaces to try them on."""

from typing import NamedTuple

import numpy as np
import pyhf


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
