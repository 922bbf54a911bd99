"""Sharing events into chunks that fit in memory and hold little padding, and running them."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from hcol.errors import HcolError, InputError
from hcol.learn.inputs import Clouds, runs_within
from hcol.learn.scoring.outputs import Outputs, scores_of
from hcol.learn.scoring.padding import Feed, JaggedInput, PaddedInputs
from hcol.learn.scoring.padding_trials import padding_for
from hcol.learn.scoring.runners import Runner

# A foreign model is taken to keep this many neighbours, and this many layers alive at once.
_NEIGHBOURS = 16
_LIVE_LAYERS = 3
#: Events whose lengths differ by more than this factor never share a chunk.
_MOST_MIXED = 2**0.5


class ChunkPlan(NamedTuple):
    """The events of each chunk, and how to make the model's arrays for any part of one."""

    chunks: list[np.ndarray]
    feed: Callable[[np.ndarray], Feed]
    #: An event to run where there are no chunks, to learn the number of outputs.
    blank: Callable[[], Feed]


def plan_unpadded(clouds: Clouds, runner: Any, budget: int) -> ChunkPlan:
    """For the runner of hcol's ParticleNet, which takes the particles of many events end to end."""
    (events,) = clouds.usable().nonzero()
    particles = budget / runner.bytes_per_particle

    def feed(events: np.ndarray) -> Feed:
        chunk = clouds if len(events) == len(clouds) else clouds.take(events)
        points, features, offsets, of_events = chunk.arrays()
        return [_floats(points), _floats(features), offsets, _floats(of_events)]

    def blank() -> Feed:
        config = runner.module.config
        widths = (
            clouds.points.shape[1] or 2,
            clouds.features.shape[1] or config["n_features"],
            clouds.event_features.shape[1] or config["n_event_features"],
        )
        points, features, of_event = (np.zeros((1, width), np.float32) for width in widths)
        return [points, features, np.arange(2), of_event]

    if len(clouds.points) <= particles:
        return ChunkPlan([events] if len(events) else [], feed, blank)
    chunks = [events[run] for run in runs_within(clouds.sizes[events], particles)]
    return ChunkPlan(chunks, feed, blank)


def plan_padded(
    inputs: PaddedInputs, runner: Runner, outputs: Outputs, budget: int, ignores_padding: bool
) -> ChunkPlan:
    """Group events by length.

    Each is padded as it would be alone, unless the model `ignores_padding`. A chunk is then padded
    only to its longest event.
    """
    (events,) = inputs.usable.nonzero()
    padding = padding_for(inputs, events, runner, outputs, ignores_padding)
    inputs = padding.applied_to(inputs)
    is_free, collections = padding.is_trimmed, inputs.collections

    def lengths_of(events: np.ndarray) -> list[np.ndarray]:
        return [each.short(events) if is_free else each.alone(events) for each in collections]

    def feed(events: np.ndarray) -> Feed:
        return inputs.arrays(events, [max(own.tolist()) for own in lengths_of(events)])

    def blank() -> Feed:
        event = inputs.made_up_event(None, [1] * len(collections))
        return event.arrays(np.arange(1), event.ample_lengths().tolist())

    if len(events) < 2:
        return ChunkPlan([events] if len(events) else [], feed, blank)
    lengths = lengths_of(events)
    mixes = [is_free and runner.mixes_lengths and each.shortest is not None for each in collections]
    chunks = []
    for group in _groups(lengths, mixes) if lengths else [slice(None)]:
        particles = sum(int(own[group].max()) for own in lengths)
        size = max(budget // _bytes_per_event(inputs, runner, particles), 1)
        chunks += np.array_split(events[group], -(-len(events[group]) // size))
    return ChunkPlan(chunks, feed, blank)


def run_chunks(runner: Runner, plan: ChunkPlan, outputs: Outputs, count: int) -> list[np.ndarray]:
    """The scores of each of `outputs`, with NaN for the events that are in no chunk."""
    if not plan.chunks:
        (blank,) = runner.run([plan.blank()], outputs)
        widths = (each.shape[1] for each in scores_of(list(map(np.zeros_like, blank)), outputs, 1))
        return [np.full((count, width), np.nan) for width in widths]
    scores: list[np.ndarray] = []
    for events, raw in _run_halving(runner, plan, outputs):
        results = scores_of(raw, outputs, len(events))
        if count == 1:
            return results
        scores = scores or [np.full((count, result.shape[1]), np.nan) for result in results]
        for score, result in zip(scores, results, strict=True):
            if result.shape[1] != score.shape[1]:
                raise InputError(
                    f"the model gave {score.shape[1]} outputs for one event and {result.shape[1]} "
                    "for another: outputs for each particle cannot be returned"
                )
            score[events] = result
    return scores


def _run_halving(
    runner: Runner, plan: ChunkPlan, outputs: Outputs
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Each chunk's events and outputs. Out of memory, halve the chunks left and go on."""
    left = deque(plan.chunks)
    while left:
        try:
            for results in runner.run(map(plan.feed, list(left)), outputs):
                yield left.popleft(), results
        except (MemoryError, torch.OutOfMemoryError) as error:
            if all(len(events) == 1 for events in left):
                raise HcolError(f"one event alone does not fit in memory: {error}") from error
            halves = (half for events in left for half in np.array_split(events, 2))
            left = deque(half for half in halves if len(half))


def _floats(array: np.ndarray) -> np.ndarray:
    return (
        array
        if array.dtype == np.float32 and array.flags.carray
        else np.array(array, "f4", order="C")
    )


def _groups(lengths: list[np.ndarray], mixes: list[bool]) -> list[np.ndarray]:
    """The positions of events that may share a chunk, shortest first within each group."""
    keys = [own for own, mixed in zip(lengths, mixes, strict=True) if not mixed]
    mixed = [own for own, mixed in zip(lengths, mixes, strict=True) if mixed]
    if mixed:
        keys.append(np.emath.logn(_MOST_MIXED, np.sum(mixed, axis=0) + 0.5).astype(np.int64))
    order = np.lexsort([*mixed[::-1], *keys])
    changes = np.diff(np.array(keys)[:, order]).any(axis=0)
    return np.split(order, np.flatnonzero(changes) + 1)


def _bytes_per_event(inputs: PaddedInputs, runner: Runner, particles: int) -> int:
    numbers = sum(
        len(given.values) if isinstance(given, JaggedInput) else given[0].size
        for given in inputs.inputs.values()
    )
    row = 4 * (_LIVE_LAYERS * runner.width + numbers)
    return row + particles * (_NEIGHBOURS * row + 4 * _LIVE_LAYERS * particles)
