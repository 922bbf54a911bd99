"""A model's inputs, kept jagged until a chunk of events is padded into its tensors."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from hcol.columns.particles.model import MAX_PARTICLES, require_particle_limit
from hcol.errors import InputError
from hcol.kernels.compiler import compiled
from hcol.kernels.offsets import offsets_of
from hcol.learn.nested_lists import same_sizes

#: An input's size along each axis, with None where any will do. torch modules declare no shapes.
Shape = tuple[int | None, ...] | None
#: A chunk's arrays, by name or by position.
Feed = dict[str, np.ndarray] | list[np.ndarray]
#: Room for a particle's nearest neighbours, for a model whose least length nobody has stated.
LEAST_PARTICLES = 32


class ChannelScaling(NamedTuple):
    """A value beyond ±`limit` is replaced. It is then centred, scaled and held within bounds."""

    limit: float = np.inf
    replacement: float = 0
    centre: float = 0
    scale: float = 1
    lower: float = -np.inf
    upper: float = np.inf
    pad: float = 0


class Lengths(NamedTuple):
    """An event alone is padded to a multiple of `step`, and to `least`. It is cut at `most`."""

    least: int = 0
    most: int | None = None
    step: int = 1


class JaggedInput(NamedTuple):
    """One input of a model that has a list of particles for each event.

    Attributes:
        sizes: The number of particles in each event.
        values: Channels x particles.
        scalings: A `ChannelScaling` for each channel, as float32.
        lengths: How the input is padded.
        axes: The order in which the model takes events, channels and particles, such as "ecp".
            Either of the last two may be left out where it has the size 1.
    """

    sizes: np.ndarray
    values: np.ndarray
    scalings: np.ndarray
    lengths: Lengths
    axes: str


@dataclass
class Collection:
    """The particles, or the vertices, of each event. Inputs that share them are padded alike."""

    name: str
    starts: np.ndarray
    sizes: np.ndarray
    #: How many of each event's particles lay beyond `lengths.most`, or None if none did.
    cut: np.ndarray | None
    lengths: Lengths
    has_mask: bool
    #: The least length if padding does not move the model's outputs, or None if it has to stay.
    shortest: int | None
    #: Whether any event has a particle.
    is_filled: bool

    def alone(self, events: np.ndarray) -> np.ndarray:
        """The length to which each event is padded when it is scored alone."""
        sizes, (least, _, step) = self.sizes[events], self.lengths
        return np.maximum(sizes if step == 1 else -(-sizes // step) * step, least)

    def short(self, events: np.ndarray) -> np.ndarray:
        """The least length for each event, if the model ignores padding."""
        if self.shortest is None:
            return self.alone(events)
        return np.maximum(self.sizes[events], self.shortest)


@dataclass
class PaddedInputs:
    """All the inputs of a model, in its order.

    Attributes:
        inputs: Each input that is jagged, or an array with a row for each event.
        collections: The collections of the jagged inputs.
        members: The position in `collections` of each jagged input's own.
        masks: The name of the mask of each input that has one.
        usable: Which events can be scored.
        by_name: Whether the model takes its inputs by name, or else by position.
    """

    inputs: dict[str, JaggedInput | np.ndarray]
    collections: list[Collection]
    members: dict[str, int]
    masks: Mapping[str, str]
    usable: np.ndarray
    by_name: bool

    @classmethod
    def of(
        cls,
        inputs: dict[str, JaggedInput | np.ndarray],
        masks: Mapping[str, str],
        shapes: Mapping[str, Shape],
        flaws: Iterable[np.ndarray | None],
        by_name: bool,
    ) -> Self:
        """Gather the inputs into collections. `flaws` mark events that cannot be scored."""
        first = next(iter(inputs))
        count = _count(inputs[first])
        places: dict[str, int] = {}
        collections: list[Collection] = []
        members, founders = {}, []
        for name, given in inputs.items():
            if _count(given) != count:
                raise InputError(f"{name} has {_count(given)} events, and {first} has {count}")
            if isinstance(given, np.ndarray):
                continue
            members[name] = place = places.setdefault(masks.get(name, name), len(places))
            if place == len(collections):
                leads = not any(collection.has_mask for collection in collections)
                collections.append(_collection(name, given, masks.get(name), shapes[name], leads))
                founders.append((name, given.sizes))
            elif not same_sizes(given.sizes, founders[place][1]):
                raise InputError(
                    f"{founders[place][0]} and {name} share the mask {masks[name]}, so they must "
                    "have the same particles in every event. Give numbers that belong to the "
                    "whole event as a NumPy array"
                )
        lists = [each.sizes for each in collections if each.lengths.most != 1]
        usable = sum(lists[1:], lists[0]) > 0 if lists else np.ones(count, bool)
        for flawed in flaws:
            if flawed is not None:
                usable &= ~flawed
        return cls(inputs, collections, members, masks, usable, by_name)

    def __len__(self) -> int:
        return len(self.usable)

    def arrays(self, events: np.ndarray, lengths: Sequence[int]) -> Feed:
        """The inputs for these events, with each collection padded to its one of `lengths`."""
        arrays = {}
        for name, given in self.inputs.items():
            if isinstance(given, np.ndarray):
                arrays[name] = given.take(events, axis=0)
                continue
            place = self.members[name]
            collection = self.collections[place]
            out = np.empty((len(events), len(given.values), lengths[place]), given.values.dtype)
            if out.dtype == np.float32:
                _pad(given.values, collection.starts, collection.sizes, events, given.scalings, out)
            else:
                _pad_unscaled(given.values, collection.starts, collection.sizes, events, out)
            arrays[name] = out if given.axes == "ecp" else _arranged(out, given.axes)
        return arrays if self.by_name else list(arrays.values())

    def padded_with(self, value: float) -> Self:
        """The same, with another value in the slots that a mask hides."""
        inputs = dict(self.inputs)
        for name, given in inputs.items():
            if isinstance(given, JaggedInput) and self.masks.get(name, name) != name:
                scalings = given.scalings.copy()
                scalings[:, ChannelScaling._fields.index("pad")] = value
                inputs[name] = given._replace(scalings=scalings)
        return replace(self, inputs=inputs)

    def with_room(self, least: int) -> Self:
        """The same, with the first collection that has a mask padded to `least` or more."""
        collections = list(self.collections)
        place, own = next(each for each in enumerate(collections) if each[1].has_mask)
        collections[place] = replace(own, lengths=own.lengths._replace(least=least))
        return replace(self, collections=collections)

    def ample_lengths(self) -> np.ndarray:
        """For the first event, lengths that suit the model whether it ignores padding or not."""
        first = np.arange(1)
        pairs = [(each.alone(first), each.short(first)) for each in self.collections]
        return np.array([np.max(pair) for pair in pairs], np.int64)

    def unpadded(self, name: str, sizes: np.ndarray) -> np.ndarray:
        """The first `sizes` particles of each event in one input, scaled: particles x channels."""
        given, starts = self.inputs[name], self.collections[self.members[name]].starts
        assert isinstance(given, JaggedInput)
        # Each particle is padded as an event of its own.
        kept = np.repeat(starts - offsets_of(sizes)[:-1], sizes) + np.arange(sizes.sum())
        out = np.empty((len(kept), len(given.values), 1), np.float32)
        _pad(given.values, kept, np.ones_like(kept), np.arange(len(kept)), given.scalings, out)
        return out[:, :, 0]

    def made_up_event(self, events: Sequence[int] | None, counts: Sequence[int]) -> Self:
        """One event with `counts` particles: ones, or those of one of `events` for each kind."""
        inputs: dict[str, JaggedInput | np.ndarray] = {}
        collections = list(self.collections)
        for name, given in self.inputs.items():
            if isinstance(given, np.ndarray):
                blank = np.ones((1, *given.shape[1:]), given.dtype)
                inputs[name] = blank if events is None else given[[events[0]]]
                continue
            place = self.members[name]
            own, count = self.collections[place], counts[place]
            if events is None:
                values = np.ones((len(given.values), count), given.values.dtype)
            else:
                start, size = own.starts[events[place]], own.sizes[events[place]]
                values = given.values.take(
                    start + np.arange(count if size else 0) % max(size, 1), axis=1
                )
            sizes = np.array([values.shape[1]])
            inputs[name] = given._replace(sizes=sizes, values=values)
            collections[place] = replace(own, starts=sizes * 0, sizes=sizes)
        return replace(self, inputs=inputs, collections=collections, usable=np.ones(1, bool))


@lru_cache
def unscaled(channels: int) -> np.ndarray:
    """The scalings that leave values as they are."""
    return np.tile(np.array(ChannelScaling(), np.float32), (channels, 1))


def mask_values(sizes: np.ndarray) -> np.ndarray:
    return np.ones((1, sizes.sum()), np.float32)


@lru_cache(maxsize=1024)
def mask_of(name: str, inputs: tuple[str, ...]) -> str | None:
    """The input that is the mask of `name`: `pf_mask` for `pf_points`, and `mask` for any other."""
    fitting = []
    for mask in inputs:
        # TorchScript models are served with inputs such as `pf_mask__2`.
        before, word, after = re.sub(r"__\d+$", "", mask).lower().partition("mask")
        own = name.lower()
        if word and f"{own}_".startswith(before) and f"_{own}".endswith(after.lstrip("s")):
            fitting.append((len(before + after), mask))
    return max(fitting)[1] if fitting else None


@lru_cache(maxsize=1024)
def axes_of(name: str, shape: Shape, channels: int, particle_axis: int | None) -> str:
    """The `axes` of a jagged input: those that its shape shows, or else `particle_axis`'s."""
    if shape is not None and len(shape) == 2 and channels <= 1:
        return "ep"
    if shape is not None and len(shape) == 3:
        first, last = (size == channels for size in shape[1:])
        if not channels:  # no event has a particle to show how many there are
            first, last = (size is not None for size in shape[1:])
        if first != last:
            return "ecp" if first else "epc"
        if first and channels > 1 and not particle_axis:
            raise InputError(
                f"{name} has the shape {shape}, which does not show where its particles go: "
                "make the Scorer with particle_axis=1 or particle_axis=2"
            )
    return "epc" if particle_axis == 1 else "ecp"


def _count(given: JaggedInput | np.ndarray) -> int:
    return len(given if isinstance(given, np.ndarray) else given.sizes)


def _collection(
    name: str, given: JaggedInput, mask: str | None, shape: Shape, leads: bool
) -> Collection:
    """The first collection with a mask `leads`: a model looks for neighbours in it."""
    sizes, lengths, cut = given.sizes, given.lengths, None
    starts = sizes.cumsum() - sizes
    longest = sizes.item() if len(sizes) == 1 else int(sizes.max(initial=0))
    if lengths.most is not None and longest > lengths.most:
        sizes, longest = np.minimum(sizes, lengths.most), lengths.most
        cut = given.sizes - sizes
    if longest > MAX_PARTICLES:
        require_particle_limit(offsets_of(sizes), name)
    label = re.sub(r"(?i)_?masks?(__\d+)?", "", mask).strip("_") if mask else ""
    label = label or name
    axis = given.axes.find("p")
    if shape is not None and 0 < axis < len(shape) and (fixed := shape[axis]) is not None:
        if longest > fixed:
            raise InputError(
                f"the model's input {name} takes at most {fixed} particles and an event has "
                f"{longest}: select the particles first"
            )
        lengths = Lengths(fixed, fixed)
        return Collection(label, starts, sizes, cut, lengths, bool(mask), None, longest > 0)
    if not mask:
        return Collection(label, starts, sizes, cut, lengths, False, None, longest > 0)
    shortest = LEAST_PARTICLES if leads else 1
    if lengths.least == lengths.most:
        shortest = min(shortest, lengths.least)
    elif lengths.least:
        shortest = lengths.least
    else:
        lengths = lengths._replace(least=1)
    return Collection(label, starts, sizes, cut, lengths, True, shortest, longest > 0)


def _arranged(padded: np.ndarray, axes: str) -> np.ndarray:
    if axes == "epc":
        return np.ascontiguousarray(padded.transpose(0, 2, 1))
    return padded.reshape(len(padded), padded.shape[1] * padded.shape[2])


@compiled
def _pad(
    values: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    events: np.ndarray,
    scalings: np.ndarray,
    out: np.ndarray,
) -> None:
    for channel in range(out.shape[1]):
        limit, replacement, centre, scale, lower, upper, pad = scalings[channel]
        for row, event in enumerate(events):
            start, size = starts[event], sizes[event]
            given, padded = values[channel, start : start + size], out[row, channel]
            for particle in range(size):
                value = given[particle]
                value = ((value if abs(value) <= limit else replacement) - centre) * scale
                value = value if value > lower else lower
                padded[particle] = value if value < upper else upper
            padded[size:] = pad


def _pad_unscaled(
    values: np.ndarray, starts: np.ndarray, sizes: np.ndarray, events: np.ndarray, out: np.ndarray
) -> None:
    """For integers, such as the indices of an embedding."""
    rows, particles = np.nonzero(np.arange(out.shape[2]) < sizes[events, None])
    out.fill(0)
    out[rows, :, particles] = values[:, starts[events][rows] + particles].T
