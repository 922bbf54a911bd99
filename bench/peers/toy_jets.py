"""Random jets as NumPy buffers, for tests and benchmarks of the substructure."""

import numpy as np

from hcol.kernels.jets.shapes import Constituents, JetAxes
from hcol.kernels.offsets import offsets_of


def toy_jets(sizes, seed=0, spread=0.15):
    """float32 jets with `sizes` constituents each: dicts of the jets' and constituents' columns."""
    rng = np.random.default_rng(seed)
    count = len(sizes)
    jets = {
        "pt": 25 + rng.exponential(40, count),
        "eta": rng.uniform(-4.5, 4.5, count),
        "phi": rng.uniform(-np.pi, np.pi, count),
    }
    return _narrowed(jets), toy_constituents(jets, sizes, rng, spread)


def toy_buffers(sizes, **options):
    """The same, as the arguments of the substructure kernel."""
    jets, parts = toy_jets(sizes, **options)
    charged = parts.pop("charge") != 0
    return JetAxes(**jets), Constituents(offsets_of(sizes), **parts, charged=charged)


def toy_constituents(jets, sizes, rng, spread=0.15):
    total = np.sum(sizes, dtype=int)
    phi = np.repeat(jets["phi"], sizes) + rng.normal(0, spread, total)
    columns = {
        "pt": np.repeat(jets["pt"] / np.maximum(sizes, 1), sizes) * rng.exponential(1, total),
        "eta": np.repeat(jets["eta"], sizes) + rng.normal(0, spread, total),
        "phi": (phi + np.pi) % (2 * np.pi) - np.pi,
    }
    return {**_narrowed(columns), "charge": rng.integers(-1, 2, total, dtype=np.int32)}


def _narrowed(columns):
    return {name: column.astype(np.float32) for name, column in columns.items()}


def boosted_constituents(sizes, seed=0):
    """float32 pt, eta, phi and mass for wide jets of one to three prongs, the hardest first."""
    rng = np.random.default_rng(seed)
    count, total = len(sizes), np.sum(sizes, dtype=int)
    jet = np.repeat(np.arange(count), sizes)
    prong = rng.integers(0, rng.integers(1, 4, count)[jet])
    centres = rng.uniform(-1, 1, (count, 1, 2)) * [2.4, np.pi] + rng.normal(0, 0.15, (count, 3, 2))
    # As in a shower, angles are spread evenly in their logarithm, and wide emissions are soft.
    angle, around = 0.7 * np.exp(rng.uniform(-4.5, 0, total)), rng.uniform(0, 2 * np.pi, total)
    pt = 0.2 + rng.exponential(1, total) ** 2 * 0.3 / (angle + 0.01)
    columns = {
        "pt": pt,
        "eta": centres[jet, prong, 0] + angle * np.cos(around),
        "phi": (centres[jet, prong, 1] + angle * np.sin(around) + np.pi) % (2 * np.pi) - np.pi,
        "mass": rng.choice([0, 0.1396, 0.4937], total, p=[0.35, 0.6, 0.05]),
    }
    order = np.lexsort((-pt, jet))
    return _narrowed({name: column[order] for name, column in columns.items()})
