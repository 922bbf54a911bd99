"""Workspaces that mix every kind of pyhf modifier."""

import numpy as np

from bench.peers.pyhf_fits import modifier, sample, workspace


def counting(signal, background, observed=None, *modifiers, parameters=()):
    """One channel, with Asimov data unless told otherwise; the modifiers act on the background."""
    samples = [
        sample("signal", signal, modifier("mu", "normfactor")),
        sample("background", background, *modifiers),
    ]
    observed = np.add(signal, background) if observed is None else observed
    return workspace({"all": (samples, observed)}, parameters)


def random_workspace(seed, bins=3):
    rng = np.random.default_rng(seed)
    size = 10 ** rng.uniform(0.3, 3)

    def normsys(name):
        return modifier(name, "normsys", {"lo": rng.uniform(0.7, 1), "hi": rng.uniform(1, 1.3)})

    def histosys(name, nominal):
        shift = rng.normal(0, 0.06, bins)
        sides = nominal * (1 - shift * rng.uniform(0.5, 1.5)), nominal * (1 + shift)
        return modifier(name, "histosys", {"lo_data": [*sides[0]], "hi_data": [*sides[1]]})

    def errors(name, kind, nominal):
        relative = rng.uniform(0.02, 0.3, bins) * (rng.random(bins) > 0.15)
        return modifier(name, kind, (nominal * relative).tolist())

    channels, shared = {}, rng.random() < 0.3
    for name, purity in [("signal region", 1.0), ("control", 0.02)]:
        signal = purity * np.sqrt(size) * rng.uniform(0, 4, bins)
        first, second = size * rng.uniform(0.3, 1, (2, bins))
        stat = "stat" if shared else f"stat {name}"
        offers = [
            [modifier("lumi", "lumi"), normsys("scale"), histosys("shape", signal)],
            [normsys("scale"), histosys("scale", first), errors(stat, "staterror", first)],
            [
                modifier("lumi", "lumi"),
                histosys("shape", second),
                errors(f"sys {name}", "shapesys", second),
                modifier("free", "shapefactor") if seed % 5 == 0 else modifier("k", "normfactor"),
            ],
        ]
        kept = [[each for each in offer if rng.random() < 0.75] for offer in offers]
        if shared:
            kept[1] = offers[1]
        elif offers[1][2] in kept[1]:
            kept[2].append(errors(stat, "staterror", second))
        samples = [
            sample("signal", signal, modifier("mu", "normfactor"), *kept[0]),
            sample("first", first, *kept[1]),
            sample("second", second, *kept[2]),
        ]
        channels[name] = samples, rng.poisson(rng.uniform(0, 2) * signal + first + second)
    lumi = {"auxdata": [1.0], "sigmas": [0.03], "inits": [1.0], "bounds": [[0.5, 1.5]]}
    shape = {"inits": [0.4], "fixed": seed % 4 == 0}
    return workspace(channels, [{"name": "lumi", **lumi}, {"name": "shape", **shape}])


def awkward_workspace(seed):
    """One to three bins with few events or none, and up to three large or one-sided variations."""
    rng = np.random.default_rng(seed)
    bins, size = rng.integers(1, 4), 10 ** rng.uniform(-1.5, 3)
    background = size * rng.uniform(0.2, 1, bins)
    signal = 10 ** rng.uniform(-1, 1) * np.sqrt(size + 1) * rng.uniform(0.1, 1, bins)
    signal[1:] *= rng.random(bins - 1) > 0.3
    if empty := (bins > 1 and rng.random() < 0.15):
        background[-1] = 0

    def variation(name, nominal):
        width = rng.choice([0.05, 0.15, 0.35])
        if rng.random() < 0.4:
            low, high = np.exp(rng.normal(0, width, 2))
            return modifier(name, "normsys", {"lo": low, "hi": high})
        low, high = nominal * np.exp(rng.normal(0, width, (2, bins)))
        low = (low, high, 2 * nominal - high, nominal)[rng.integers(4)]
        return modifier(name, "histosys", {"lo_data": [*low], "hi_data": [*high]})

    on_signal, on_background = [modifier("mu", "normfactor")], []
    for name in "abc"[: rng.integers(4)]:
        where = rng.random()
        on_signal += [variation(name, signal)] * (where < 0.45)
        on_background += [variation(name, background)] * (where > 0.25)
    if not empty and rng.random() < 0.3:
        errors = background * rng.uniform(0.05, 0.4, bins)
        on_background.append(
            modifier("own", rng.choice(["staterror", "shapesys"]).item(), [*errors])
        )
    mean = background * np.exp(rng.normal(0, 0.15, bins)) + rng.choice([0, 0, 1, 5]) * signal
    counts = rng.poisson(mean) * (background > 0) * (rng.random() > 0.15 or size > 10)
    samples = [sample("signal", signal, *on_signal), sample("rest", background, *on_background)]
    return workspace({"all": (samples, counts)})


def unequal_channels(seed):
    """Six channels of one to three bins, with two or three samples each."""
    parts = [random_workspace(15 * seed + bins, bins) for bins in (1, 2, 3)]
    for number, part in enumerate(parts):
        del part["channels"][number % 2]["samples"][0]
        for each in part["channels"] + part["observations"]:
            each["name"] += f" {number}"
        for each in (each for channel in part["channels"] for each in channel["samples"]):
            for own in each["modifiers"]:
                if own["type"] in ("staterror", "shapesys"):
                    own["name"] += f" {number}"
    joined = {
        key: [each for part in parts for each in part[key]] for key in ("channels", "observations")
    }
    return parts[0] | joined
