"""Training a ParticleNet on Parquet skims of any size."""

import copy
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from hcol import __version__
from hcol.errors import HcolError, InputError
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.cloud_streams import ClassEvents, MakeInputs
from hcol.learn.devices import torch_device
from hcol.learn.inputs import Clouds
from hcol.learn.particle_net.batches import Augment, Batch, Buffers, seeded
from hcol.learn.particle_net.network import ParticleNet
from hcol.learn.particle_net.training_state import Epoch, TrainingState
from hcol.learn.schedule import one_cycle
from hcol.learn.scoring.scorer import Scorer

#: Of each class, to notice that a caller's function has changed.
_SAMPLE_EVENTS = 256


@dataclass(frozen=True)
class Trained:
    #: As it was after the best epoch, on the CPU and ready to score.
    network: ParticleNet
    history: list[Epoch]
    #: The index in `history` of the lowest validation loss.
    best_epoch: int
    #: Distinct events, by class.
    training_events: list[int]
    validation_events: list[int]
    #: Draws of an event that was empty or not finite, and so was left out.
    skipped_draws: int


def train_particle_net(
    labels: Mapping[str | os.PathLike[str], int] | Mapping[Path, int],
    make_inputs: MakeInputs,
    settings: CloudTraining | None = None,
    *,
    columns: Sequence[str] | None = None,
    augment: Augment | None = None,
    network: ParticleNet | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    progress: Callable[[int, int], None] | None = None,
) -> Trained:
    """Train on the Parquet files of `labels`, whose classes are 0, 1, ....

    `make_inputs` turns a `pyarrow.RecordBatch` of `columns` (all, by default) into jagged
    `(points, features)` or `(points, features, event_features)`. The `event_hash` column splits the
    events; see `is_test_event`. Every class is drawn equally often. A given `network` is copied
    and trained in place of a new one. The same call resumes from `checkpoint`, and ends with the
    weights of an undisturbed run.
    """
    settings, place = settings or CloudTraining(), torch_device(device)
    training, validation = _split(labels, make_inputs, columns, settings)
    buffers = Buffers(training, settings, augment, pin=device == "cuda")
    with torch.random.fork_rng(devices=[place] if device == "cuda" else []), torch.enable_grad():
        samples = [_first_events(events) for events in training]
        network = copy.deepcopy(network or new_network(settings, samples[0], len(training)))
        if network.config["n_classes"] != len(training):
            raise InputError(f"the network does not have the {len(training)} classes of the files")
        fingerprint = _fingerprint(network, settings, training + validation, samples, augment)
        optimiser = torch.optim.AdamW(
            network.to(place).train().parameters(), weight_decay=settings.weight_decay, fused=True
        )
        state = TrainingState(network, optimiser, fingerprint)
        if checkpoint:
            state.resume(Path(checkpoint))
        for number, (batches, skipped) in buffers.starting_at(len(state.losses)):
            torch.manual_seed(int(seeded(settings, "dropout", number).integers(2**63)))
            loss, first = torch.zeros((), device=place), number * buffers.steps
            for step, batch in enumerate(batches, start=first):
                rate = settings.learning_rate * one_cycle(step, buffers.total_steps)
                loss += _step(state, [t.to(place, non_blocking=True) for t in batch], rate)
                if progress:
                    progress(step + 1, buffers.total_steps)
            state.losses.append(loss.item() / (step + 1 - first))
            state.skipped_draws += skipped
            if not math.isfinite(state.losses[-1]):
                raise HcolError("the loss is not finite: lower learning_rate, or squash the inputs")
            if (number + 1) % buffers.per_epoch == 0:
                mean_loss = float(np.mean(state.losses[-buffers.per_epoch :]))
                scorer = Scorer(network, device, outputs="logits")
                state.end_epoch(Epoch(mean_loss, *_validate(scorer, validation)))
            if checkpoint:
                state.save(Path(checkpoint))
    return Trained(
        state.best,
        state.history,
        state.best_epoch,
        [events.size for events in training],
        [events.size for events in validation],
        state.skipped_draws,
    )


def _split(
    labels: Mapping, make_inputs: MakeInputs, columns: Sequence[str] | None, settings: CloudTraining
) -> tuple[list[ClassEvents], list[ClassEvents]]:
    classes = sorted(set(labels.values()))
    if len(classes) < 2 or classes != list(range(len(classes))):
        raise InputError(f"labels must be 0, 1, ... with two classes at least, not {classes}")
    by_file = {Path(path).resolve(): label for path, label in labels.items()}
    if len(by_file) < len(labels):
        raise InputError("a file is listed twice, by different paths: list each once")
    edge = settings.test_fraction + settings.validation_fraction

    def part(name: str, interval: tuple[float, float], cap: int | None) -> Iterator[ClassEvents]:
        for label in classes:
            files = sorted(path for path in by_file if by_file[path] == label)
            events = ClassEvents(files, interval, cap, make_inputs, columns)
            if not events.size:
                raise InputError(f"class {label} ({files[0]}) has no {name} event: give it more")
            yield events

    validation = settings.test_fraction, edge
    return (
        list(part("training", (edge, 1.0), settings.events_per_class)),
        list(part("validation", validation, settings.validation_events_per_class)),
    )


def new_network(settings: CloudTraining, like: Clouds, classes: int, **options: Any) -> ParticleNet:
    """The network that `settings` start from, for events such as `like`; `options` change it."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return (ParticleNet.lite if settings.network == "lite" else ParticleNet)(
            like.features.shape[1],
            classes,
            dropout=settings.dropout,
            n_event_features=like.event_features.shape[1],
            **options,
        )


def _first_events(events: ClassEvents) -> Clouds:
    read = next(events.once())
    return read.take(np.arange(min(len(read), _SAMPLE_EVENTS)))


def _fingerprint(
    network: ParticleNet,
    settings: CloudTraining,
    parts: list[ClassEvents],
    samples: list[Clouds],
    augment: Augment | None,
) -> str:
    """The caller's functions enter through what they make of each class's first events."""
    weights = Scorer(network, outputs="logits").fingerprint()
    described = [__version__, weights, settings, *(part.digest for part in parts)]
    digest = hashlib.sha256(repr(described).encode())
    sample = Clouds.concatenate(samples)
    for array in (augment(sample, np.random.default_rng(0)) if augment else sample).arrays():
        digest.update(array.tobytes())
    return digest.hexdigest()


def _step(state: TrainingState, batch: Batch, learning_rate: float) -> torch.Tensor:
    state.optimiser.param_groups[0]["lr"] = learning_rate
    state.optimiser.zero_grad()
    loss = cross_entropy(state.network(*batch[:-1]), batch[-1])
    loss.backward()
    state.optimiser.step()
    return loss.detach()


def _validate(scorer: Scorer, classes: list[ClassEvents]) -> tuple[float, float]:
    """The loss and the accuracy, each a mean over classes."""
    means = []
    for label, events in enumerate(classes):
        scores = np.concatenate([scorer.score(clouds) for clouds in events.once()])
        scores = scores[~np.isnan(scores[:, label])]
        if not len(scores):
            raise InputError(f"every validation event of class {label} is empty or not finite")
        losses = -np.log(scores[:, label].clip(np.finfo(float).tiny))
        means.append([losses.mean(), np.mean(scores.argmax(axis=1) == label)])
    loss, accuracy = np.mean(means, axis=0).tolist()
    return loss, accuracy
