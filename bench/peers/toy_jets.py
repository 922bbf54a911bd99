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
