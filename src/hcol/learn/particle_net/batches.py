"""The batches that a ParticleNet is trained on, a bounded buffer of events at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import torch

from hcol.errors import InputError
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.cloud_streams import ClassEvents
from hcol.learn.inputs import Clouds

#: Gives the same events, changed at random. It may change its argument in place.
Augment = Callable[[Clouds, np.random.Generator], Clouds]
#: The network's arguments, then the labels.
Batch = list[torch.Tensor]
#: A buffer's batches, and how many of its events were left out as empty or not finite.
Filled = tuple[Iterable[Batch], int]


class Buffers:
    """Shuffled mixtures of equally many events of each class, cut into batches."""

    def __init__(
        self,
        classes: list[ClassEvents],
        settings: CloudTraining,
        augment: Augment | None,
        pin: bool,
    ) -> None:
        self._classes, self._settings, self._augment, self._pin = classes, settings, augment, pin
        events = sum(events.size for events in classes)
        self.per_epoch = math.ceil(events / max(settings.buffer_events, settings.batch_size))
        self._share = math.ceil(events / self.per_epoch / len(classes))
        self.steps = max(self._share * len(classes) // settings.batch_size, 1)
        self.total_steps = self.steps * self.per_epoch * settings.epochs

    def starting_at(self, first: int) -> Iterator[tuple[int, Filled]]:
        streams = [
            events.draws(self._share, (self._settings.seed, label), first)
            for label, events in enumerate(self._classes)
        ]
        numbers = range(first, self.per_epoch * self._settings.epochs)
        if not self._pin:
            yield from ((number, self._fill(streams, number)) for number in numbers)
            return
        # The CPU reads the next buffer while the GPU trains on this one.
        with ThreadPoolExecutor(1) as reader:
            ahead, context = None, copy_context()

            def fill(number: int) -> Filled:
                return context.run(self._fill, streams, number)

            for number in numbers:
                ready = (ahead or reader.submit(fill, number)).result()
                if number + 1 in numbers:
                    ahead = reader.submit(fill, number + 1)
                yield number, ready

    def _fill(self, streams: list[Iterator[Clouds]], number: int) -> Filled:
        rng = seeded(self._settings, "order", number)
        clouds = Clouds.concatenate([next(stream) for stream in streams])
        labels = np.repeat(np.arange(len(streams)), self._share)
        if self._augment:
            clouds = self._augment(clouds, rng)
        if len(clouds) != len(labels):
            raise InputError("augment must give back the same events, in the same order")
        events = rng.permutation(np.flatnonzero(clouds.usable()))
        if len(events) < max(2, len(clouds) // 2):
            raise InputError("most training events are empty or not finite: check their inputs")
        # A batch norm needs two events.
        splits = np.array_split(events, min(self.steps, len(events) // 2))
        # Made as they are used, so that the events are held once, and not beyond the last batch.
        batches: Iterable[Batch] = (
            [torch.from_numpy(array) for array in (*clouds.take(batch).arrays(), labels[batch])]
            for batch in splits
        )
        if self._pin:
            batches = [[tensor.pin_memory() for tensor in batch] for batch in batches]
        return batches, len(clouds) - len(events)


def seeded(settings: CloudTraining, purpose: str, number: int) -> np.random.Generator:
    return np.random.default_rng([settings.seed, number, *purpose.encode()])
