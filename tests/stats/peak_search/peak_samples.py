"""Histograms of a peak on a falling background, with the yields of the dimuon paper's Table 5."""

import hist
import numpy as np

SIGNAL = np.array([212.45, 169.93, 170.17, 212.65, 42.65, 42.41])
BACKGROUND = np.array([545713, 193690, 130068, 96033, 11317, 7254.0])


def empty_histogram(bins=800):
    return (
        hist.Hist.new.StrCat([], name="process", growth=True)
        .StrCat(["nominal"], name="variation", growth=True)
        .IntCat([], name="category", growth=True)
        .Reg(bins, 110, 150, name="mass")
        .Weight()
    )


def falling_masses(rng, events):
    """The tail of a resonance at 91."""
    return 91 + 1 / rng.uniform(1 / 59, 1 / 19, events)


def fill(histogram, process, masses, yields, variation="nominal", factors=1.0):
    """Deal the events out to the categories in turn, weighted to these yields."""
    category = np.arange(len(masses)) % len(yields)
    weight = (yields / np.bincount(category))[category] * factors
    histogram.fill(process, variation, category, masses, weight=weight)


def paper_histogram(events=60_000, bins=800, seed=0):
    rng, histogram = np.random.default_rng(seed), empty_histogram(bins)
    fill(histogram, "peak", rng.normal(125, 1.8, events), SIGNAL)
    fill(histogram, "rest", falling_masses(rng, events), BACKGROUND)
    return histogram
