"""Generated events, before the detector, in one form for every source."""

from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    """Event `i` has `weight[i]` and the entries `offsets[i]:offsets[i + 1]` of the other columns.

    Entries that are not `final` have decayed; the hadrons among them give jets their flavour.
    """

    offsets: np.ndarray
    weight: np.ndarray
    pdg: np.ndarray
    final: np.ndarray
    px: np.ndarray
    py: np.ndarray
    pz: np.ndarray
    energy: np.ndarray
    #: Where each was born, in mm from the collision.
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
