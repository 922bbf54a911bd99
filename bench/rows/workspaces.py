"""Workspaces with many systematics or many channels, and limits, beside pyhf."""

from functools import partial

import numpy as np
import pyhf

import hcol
from bench.peers.pyhf_fits import modifier, pyhf_fit, sample, workspace
from bench.timing import alone, compare
from hcol.stats.limits import upper_limit
from hcol.stats.toys import inject


def analysis(channels, samples, bins, systematics):
    """Each systematic scales half of the samples, and every other one also changes their shape.

    The data are the nominal expectation, so μ is 1.
    """
    rng, content = np.random.default_rng(0), {}

    def variations(nominal):
        for k in np.flatnonzero(rng.random(systematics) < 0.5):
            down, up = rng.uniform(0.002, 0.04) * rng.uniform(0.7, 1.3, 2)
            yield modifier(f"source_{k}", "normsys", {"lo": 1 - down, "hi": 1 + up})
            if k % 2 == 0:
                shift = nominal * rng.normal(0, 0.01, bins)
                sides = {
                    "lo_data": (nominal - shift).tolist(),
                    "hi_data": (nominal + shift).tolist(),
                }
                yield modifier(f"source_{k}", "histosys", sides)

    for name in map(str, range(channels)):
        signal, *backgrounds = yields = rng.uniform(20, 200, (samples, bins))
        signal *= np.linspace(0.01, 0.3, bins)
        parts = [sample("signal", signal, modifier("mu", "normfactor"), *variations(signal))]
        for k, nominal in enumerate(backgrounds):
            errors = modifier(f"stat_{name}", "staterror", (0.05 * nominal).tolist())
            parts.append(sample(f"background_{k}", nominal, errors, *variations(nominal)))
        content[name] = parts, yields.sum(axis=0)
    return workspace(content)


def find_one(*fits):
    np.testing.assert_allclose([fit.mu for fit in fits], 1, atol=1e-3)


def pyhf_limit(spec):
    space = pyhf.Workspace(spec)
    model = space.model()
    return pyhf.infer.intervals.upper_limits.upper_limit(space.data(model), model, rtol=1e-4)


def same_limits(ours, theirs):
    np.testing.assert_allclose([ours.observed, *ours.expected], np.hstack(theirs), rtol=2e-3)


def unbiased(toys):
    assert abs(toys.bias) < 4 * toys.bias_error, toys.bias


def rows():
    small, tiny = analysis(2, 4, 4, 20), analysis(1, 2, 3, 2)
    yield compare(
        "Fit, 20 systematics in 8 bins",
        partial(hcol.fit, small),
        "pyhf on numpy",
        partial(pyhf_fit, small),
        agree=lambda fit, peer: np.testing.assert_allclose([fit.significance, fit.mu], peer, 0.01),
        target=2,
        rounds=1,
    )
    yield compare(
        "CLs limits, 2 systematics in 3 bins",
        partial(upper_limit, tiny),
        "pyhf on numpy",
        partial(pyhf_limit, tiny),
        agree=same_limits,
        target=2,
        rounds=1,
    )
    work = "Fit, 150 systematics on 8 samples in 10 channels of 10 bins"
    yield alone(work, partial(hcol.fit, analysis(10, 8, 10, 150)), check=find_one, rounds=1)
    yield compare(
        "Fit, 20 systematics in 300 channels of 2 bins",
        partial(hcol.fit, analysis(300, 3, 2, 20)),
        "30 channels",
        partial(hcol.fit, analysis(30, 3, 2, 20)),
        agree=find_one,
        at_most=11,
        rounds=1,
    )
    work = "100 toys with their errors, 20 systematics in 8 bins"
    yield alone(work, partial(inject, small, 3, toys=100), check=unbiased, rounds=1)
