"""What networks take: a row of numbers per event, or a cloud of particles per event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import awkward as ak
import numpy as np

from hcol.columns.particles.model import require_particle_limit
from hcol.columns.records import gather_rows
from hcol.errors import InputError
from hcol.kernels.device import on_gpu
from hcol.kernels.offsets import offsets_of

__all__ = ["Clouds", "runs_within"]


@dataclass(frozen=True)
class Rows:
    """float32 features, events x features."""

    features: np.ndarray

    @classmethod
    def of(cls, features: Any) -> Self:
        return cls(_matrix(features, "features", "events x features"))

    def __len__(self) -> int:
        return len(self.features)

    def usable(self) -> np.ndarray:
        """Which events have only finite numbers."""
        return _finite_rows(self.features)

    def take(self, events: np.ndarray) -> Self:
        return type(self)(self.features.take(events, axis=0))

    def arrays(self) -> list[np.ndarray]:
        return [self.features]

    def blank_event(self) -> Self:
        return type(self)(_zero_row(self.features))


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
        sizes, flat_points = _flatten(points, "points")
        feature_sizes, flat_features = _flatten(features, "features")
        if not np.array_equal(sizes, feature_sizes):
            raise InputError("points and features must have the same particles in every event")
        if event_features is None:
            event_features = np.empty((len(sizes), 0))
        per_event = _matrix(event_features, "event_features", "events x features")
        if len(per_event) != len(sizes):
            raise InputError(f"event_features has {len(per_event)} rows for {len(sizes)} events")
        return cls(flat_points, flat_features, offsets_of(sizes), per_event)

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
        return np.diff(self.offsets)

    def usable(self) -> np.ndarray:
        """Which events have particles, and only finite numbers."""
        usable = (self.sizes > 0) & _finite_rows(self.event_features)
        bad = np.flatnonzero(~(_finite_rows(self.points) & _finite_rows(self.features)))
        usable[np.searchsorted(self.offsets, bad, side="right") - 1] = False
        return usable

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

    def blank_event(self) -> Self:
        points, features, event = map(_zero_row, (self.points, self.features, self.event_features))
        return type(self)(points, features, np.arange(2), event)

    def padded(self, length: int) -> list[np.ndarray]:
        """Points, features and mask as weaver has them, events x channels x `length`."""
        real = np.arange(length) < self.sizes[:, None]
        arrays = []
        for values in (self.points, self.features):
            padded = np.zeros((len(self), values.shape[1], length), np.float32)
            padded.transpose(0, 2, 1)[real] = values
            arrays.append(padded)
        arrays.append(real[:, None].astype(np.float32))
        return [*arrays, self.event_features] if self.event_features.shape[1] else arrays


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


def _zero_row(matrix: np.ndarray) -> np.ndarray:
    return np.zeros((1, matrix.shape[1]), np.float32)


def _finite_rows(matrix: np.ndarray) -> np.ndarray:
    finite = np.isfinite(matrix)
    # Reducing along short rows is slow, and is seldom needed.
    return np.ones(len(matrix), bool) if finite.all() else finite.all(axis=1)


def _matrix(values: Any, name: str, shape: str) -> np.ndarray:
    """`values` as float32 with two axes. A missing value becomes NaN."""
    try:
        if type(values).__module__.startswith("torch"):
            values = values.numpy(force=True)
        elif isinstance(values, ak.Array | ak.contents.Content):
            values = getattr(values, "layout", values).to_backend("cpu").to_backend_array()
        elif on_gpu(values):
            values = values.get()
        with np.errstate(over="ignore"):
            matrix = np.ma.filled(np.ma.asarray(values, dtype=np.float32), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, {shape}, equally many in each row") from error
    if matrix.shape == (0,):
        return matrix.reshape(0, 0)
    if matrix.ndim != 2:
        raise InputError(f"{name} must be {shape}")
    return np.ascontiguousarray(matrix)


def _flatten(jagged: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The number of particles in each event, and the particles x numbers."""
    shape = "events x particles x numbers"
    if isinstance(jagged, list | tuple) and all(hasattr(event, "ndim") for event in jagged):
        # awkward would copy these one number at a time.
        events = [_matrix(event, name, shape) for event in jagged]
        filled = [event for event in events if len(event)]
        if len({event.shape[1] for event in filled}) == 1:
            return np.array([len(event) for event in events]), np.concatenate(filled)
    try:
        layout = ak.Array(jagged).layout.to_backend("cpu")
        if layout.is_list:
            # The general way below takes longer than scoring an event does.
            lists = layout.to_ListOffsetArray64(True)
            sizes, particles = np.diff(lists.offsets.data), lists.content[: lists.offsets[-1]]
        else:
            sizes = ak.to_numpy(ak.fill_none(ak.num(layout, axis=1), 0))
            particles = ak.flatten(layout, axis=1, highlevel=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be {shape}") from error
    if particles.fields:
        raise InputError(f"{name} must be {shape}, not records: stack the fields in their order")
    return sizes, _matrix(particles, name, shape)
