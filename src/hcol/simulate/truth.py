"""Generated events, before the detector, in one form for every source."""

from abc import ABC, abstractmethod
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


class Source(ABC):
    """A stream of generated events."""

    @abstractmethod
    def take(self, events: int) -> Truth | None:
        """The next events, at most so many; None once a file has ended."""

    @abstractmethod
    def cross_section(self) -> tuple[float, float] | None:
        """The cross section and its error in pb, as known so far; None if it cannot be known."""
