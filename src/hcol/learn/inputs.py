"""What hcol's networks take: a row of numbers per event, or a cloud of particles per event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hcol.columns.particles.model import require_particle_limit
from hcol.columns.records import gather_rows
from hcol.errors import InputError
from hcol.kernels.offsets import offsets_of
from hcol.learn.nested_lists import NestedLists, lists_holding, same_sizes

__all__ = ["Clouds", "runs_within"]


@dataclass(frozen=True)
class Clouds:
    """Events of particles without padding, as a `ParticleNet` takes them. `Clouds.of` makes them.

    Attributes:
        points: The coordinates in which neighbours are found: float32, particles × coordinates.
        features: The particles' inputs: float32, particles × features.
        offsets: Event i owns the particles `offsets[i]:offsets[i + 1]`. They are int64, from 0.
        event_features: The events' own inputs: float32, events × features. There may be no columns.

    >>> clouds = Clouds.of([[[0.0, 0.1], [0.2, 0.3]], []], [[[1.0], [2.0]], []])
    >>> len(clouds), clouds.offsets.tolist(), clouds.features.shape
    (2, [0, 2, 2], (2, 1))
    """

    points: np.ndarray
    features: np.ndarray
    offsets: np.ndarray
    event_features: np.ndarray

    def __post_init__(self) -> None:
        require_particle_limit(self.offsets)

    @classmethod
    def of(cls, points: Any, features: Any, event_features: Any = None) -> Self:
        """From jagged events x particles x numbers: awkward arrays, or lists of arrays."""
        shape = "events x particles x numbers"
        points = NestedLists.of(points, "points").shaped(1, 3, "points", shape)
        features = NestedLists.of(features, "features").shaped(1, 3, "features", shape)
        if not same_sizes(points.sizes[0], features.sizes[0]):
            raise InputError("points and features must have the same particles in every event")
        (sizes,) = points.sizes
        if event_features is None:
            per_event = np.empty((len(sizes), 0), np.float32)
        else:
            per_event = rows_of(event_features, "event_features")
        if len(per_event) != len(sizes):
            raise InputError(f"event_features has {len(per_event)} rows for {len(sizes)} events")
        return cls(points.floats(), features.floats(), offsets_of(sizes), per_event)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.features for part in parts]),
            offsets_of(np.concatenate([part.sizes for part in parts])),
            np.concatenate([part.event_features for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def usable(self) -> np.ndarray:
        """Which events have particles, and only finite numbers."""
        sizes = self.sizes
        usable = sizes > 0
        for particles in (self.points, self.features):
            if (bad := non_finite_rows(particles)) is not None:
                usable &= ~lists_holding(sizes, bad)
        if (bad := non_finite_rows(self.event_features)) is not None:
            usable &= ~bad
        return usable

    def is_packed(self) -> bool:
        """Whether the offsets cover the arrays exactly, in the form that kernels trust."""
        offsets = self.offsets
        return bool(
            offsets.dtype == np.int64
            and offsets.flags.carray
            and offsets[0] == 0
            and (self.sizes >= 0).all()
            and offsets[-1] == len(self.points) == len(self.features)
            and len(self) == len(self.event_features)
        )

    def take(self, events: np.ndarray) -> Self:
        offsets, particles = gather_rows(self.offsets, events)
        return type(self)(
            self.points.take(particles, axis=0),
            self.features.take(particles, axis=0),
            offsets,
            self.event_features[events],
        )

    def arrays(self) -> list[np.ndarray]:
        return [self.points, self.features, self.offsets, self.event_features]


def runs_within(costs: np.ndarray, budget: float) -> list[slice]:
    """Cut a sequence into runs that each cost at most `budget`, or hold one item.

    Args:
        costs: The cost of each item, as an integer, such as an event's number of particles.
        budget: The most that a run may cost.

    Returns:
        The slice of each run, in order.

    >>> runs_within(np.array([3, 4, 9, 1]), budget=8)
    [slice(0, 2, None), slice(2, 3, None), slice(3, 4, None)]
    """
    spent = offsets_of(costs)
    runs, start = [], 0
    while start < len(costs):
        stop = max(start + 1, int(spent.searchsorted(spent[start] + int(budget), "right")) - 1)
        runs.append(slice(start, stop))
        start = stop
    return runs


def rows_of(features: Any, name: str) -> np.ndarray:
    """`features` as float32, events x features. A row with a missing value becomes NaN."""
    return NestedLists.of(features, name).shaped(0, 2, name, "events x features").floats()


def non_finite_rows(values: np.ndarray) -> np.ndarray | None:
    """Which rows hold a NaN or an infinity, or None if none does."""
    finite = np.isfinite(values)
    # Reducing along short rows is slow, and is seldom needed.
    return (
        None
        if np.count_nonzero(finite) == finite.size
        else ~finite.reshape(len(values), -1).all(axis=1)
    )
