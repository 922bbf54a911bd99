"""Training a ParticleNet on Parquet skims of any size, and going on after a kill.

`hcol.learn.cloud_streams` reads the events, and `batches` mixes them.
"""

import copy
import hashlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.nn.functional import cross_entropy

from hcol import __version__
from hcol.errors import HcolError, InputError
from hcol.files import at_hand, atomic_path
from hcol.kernels.device import Precision
from hcol.learn.cloud_settings import CloudTraining
from hcol.learn.cloud_streams import ClassEvents, MakeInputs
from hcol.learn.devices import check_precision, computing_in, torch_device
from hcol.learn.inputs import Clouds
from hcol.learn.particle_net.batches import Augment, Batch, Buffers, seeded
from hcol.learn.particle_net.network import ParticleNet
from hcol.learn.schedule import one_cycle
from hcol.learn.scoring.scorer import Scorer

FORMAT_VERSION = 1
_KEY = "hcol_training"
#: Of each class, to notice that a caller's function has changed.
_SAMPLE_EVENTS = 256


@dataclass(frozen=True)
class Epoch:
    """Losses are mean cross entropies. In all three figures the classes weigh the same."""

    training_loss: float
    validation_loss: float
    validation_accuracy: float


class TrainingState:
    """All that a training needs to go on after a kill, kept in one safetensors file."""

    def __init__(self, network: ParticleNet, decay: float, fingerprint: str) -> None:
        self.network, self.fingerprint = network, fingerprint
        self.optimiser = torch.optim.AdamW(network.parameters(), weight_decay=decay, fused=True)
        self.best = copy.deepcopy(network).cpu().eval()
        self.history: list[Epoch] = []
        #: The mean training loss of each buffer so far.
        self.losses: list[float] = []
        self.skipped_draws = 0

    @property
    def best_epoch(self) -> int:
        return min(range(len(self.history)), key=lambda n: self.history[n].validation_loss)

    def step(self, batch: Batch, learning_rate: float, precision: Precision) -> torch.Tensor:
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.zero_grad()
        with computing_in(precision, batch[0].device):
            loss = cross_entropy(self.network(*batch[:-1]), batch[-1])
            # The backward pass takes each operation's type from the forward one.
            with torch.autocast(batch[0].device.type, enabled=False):
                loss.backward()
        self.optimiser.step()
        return loss.detach()

    def end_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        if self.best_epoch == len(self.history) - 1:
            self.best.load_state_dict(self.network.state_dict())

    def save(self, path: Path) -> None:
        groups = {"network": self.network.state_dict(), "best": self.best.state_dict()}
        groups |= self.optimiser.state_dict()["state"]
        tensors = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, members in groups.items()
            for name, tensor in members.items()
        }
        record = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "history": list(map(asdict, self.history)),
            "losses": self.losses,
            "skipped_draws": self.skipped_draws,
        }
        with atomic_path(path) as partial:
            partial.write_bytes(safetensors.torch.save(tensors, {_KEY: json.dumps(record)}))

    def resume(self, path: Path) -> None:
        """Go on from `path`, unless it is absent or is from another training."""
        if not (stored := at_hand(path)).exists():
            return
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        try:
            with safetensors.safe_open(stored, "pt") as file:
                record = json.loads((file.metadata() or {})[_KEY])
                identity = record["format_version"], record["fingerprint"]
                for key in file.offset_keys():
                    group, name = key.split("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(
                f"{path} is not a checkpoint of hcol's training: move it, or name another path"
            ) from error
        if identity != (FORMAT_VERSION, self.fingerprint):
            return
        self.network.load_state_dict(groups.pop("network"))
        self.best.load_state_dict(groups.pop("best"))
        moments = {int(index): state for index, state in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.history = [Epoch(**epoch) for epoch in record["history"]]
        self.losses, self.skipped_draws = record["losses"], record["skipped_draws"]


@dataclass(frozen=True)
class Trained:
    """What `hcol.train_particle_net` gives.

    Attributes:
        network: The network as it was after the best epoch, on the CPU and ready to score.
        history: Each epoch's `training_loss`, `validation_loss` and `validation_accuracy`.
        best_epoch: The index in `history` of the lowest validation loss.
        training_events: The number of distinct training events of each class.
        validation_events: The same for validation.
        skipped_draws: How often an event was drawn that was empty or not finite, and so left out.
    """

    network: ParticleNet = field(repr=False)
    history: list[Epoch]
    best_epoch: int
    training_events: list[int]
    validation_events: list[int]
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
    """Train a ParticleNet on Parquet skims of any size, drawing every class equally often.

    Args:
        labels: The class, 0, 1, ..., of each Parquet file. Each file needs an integer `event_hash`
            column, which splits the events; see `is_test_event`.
        make_inputs: Turns a `pyarrow.RecordBatch` into `Clouds`, or into jagged `(points,
            features)` or `(points, features, event_features)`, with one event for each row.
        settings: The split, the network and the optimiser.
        columns: The columns to read. The default is all.
        augment: `augment(clouds, rng)` gives the same events changed at random, for training only.
        network: A network to start from, which is copied. The default is a new one.
        checkpoint: A file from which the same call resumes, to end with the weights of an
            undisturbed run.
        device: "cpu" or "cuda".
        progress: Called as `progress(steps_done, steps)`.

    Returns:
        The network of the best epoch, with the history of the training.

    >>> import tempfile, pyarrow as pa, pyarrow.parquet as pq
    >>> def make_inputs(rows):
    ...     particles = [np.array(x)[:, None] for x in rows["x"].to_pylist()]
    ...     return particles, particles
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     labels = {f"{folder}/background.parquet": 0, f"{folder}/signal.parquet": 1}
    ...     for path, label in labels.items():
    ...         x = np.random.default_rng(label).normal(label, size=(100, 5)).tolist()
    ...         pq.write_table(pa.table({"x": x, "event_hash": np.arange(100)}), path)
    ...     trained = train_particle_net(labels, make_inputs, CloudTraining(epochs=2))
    >>> len(trained.history)
    2
    """
    settings, place = settings or CloudTraining(), torch_device(device)
    check_precision(settings.precision, device)
    training, validation = _split(labels, make_inputs, columns, settings)
    buffers = Buffers(training, settings, augment, pin=device == "cuda")
    with torch.random.fork_rng(devices=[place] if device == "cuda" else []), torch.enable_grad():
        samples = [_first_events(events) for events in training]
        network = copy.deepcopy(network or new_network(settings, samples[0], len(training)))
        if network.config["n_classes"] != len(training):
            raise InputError(f"the network does not have the {len(training)} classes of the files")
        fingerprint = _fingerprint(network, settings, training + validation, samples, augment)
        state = TrainingState(network.to(place).train(), settings.weight_decay, fingerprint)
        if checkpoint:
            state.resume(Path(checkpoint))
        for number, (batches, skipped) in buffers.starting_at(len(state.losses)):
            # Not torch.manual_seed, which would also seed the devices that are not put back.
            seed = int(seeded(settings, "dropout", number).integers(2**63))
            (torch.cuda if device == "cuda" else torch.default_generator).manual_seed(seed)
            loss, first = torch.zeros((), device=place), number * buffers.steps
            for step, batch in enumerate(batches, start=first):
                rate = settings.learning_rate * one_cycle(step, buffers.total_steps)
                moved = [tensor.to(place, non_blocking=True) for tensor in batch]
                loss += state.step(moved, rate, settings.precision)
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
    """The seeded network that a training starts from, to be changed and passed as its `network`.

    Args:
        settings: They give the kind of network, its dropout and the seed.
        like: Events with as many features as the network is to take. There need be no rows.
        classes: The number of classes.
        **options: Any other arguments of `ParticleNet`.

    Returns:
        An untrained network.

    >>> like = Clouds.of([[[0.0, 0.1]]], [[[1.0, 2.0, 3.0]]])
    >>> new_network(CloudTraining(), like, classes=2, head=(64, 64)).config["n_features"]
    3
    """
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
