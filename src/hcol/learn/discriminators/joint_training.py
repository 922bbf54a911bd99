"""Training one network per kind of event, jointly, with the loss on their pooled score."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from hcol.learn.devices import Replayed, computing_in, torch_device
from hcol.learn.discriminators.dense import RoutedNetwork
from hcol.learn.discriminators.interface import Labelled, Routing
from hcol.learn.discriminators.settings import NetworkSettings
from hcol.learn.loss import DisCoLoss
from hcol.learn.schedule import one_cycle

_RELAXATION = 0.01
_RAMP_SHARE = 0.25
#: Standardising makes several copies of what it is given.
_ROWS_AT_ONCE = 16_384


def train_network(
    events: Labelled, routing: Routing, settings: NetworkSettings, seed: int, device: str
) -> RoutedNetwork:
    """Minimise cross entropy + λ (R for signal + R for background), on every whole batch.

    R is the distance correlation of the pooled score with `events.protected`. The kind of event
    may itself depend on that variable, so networks decorrelated one by one would not be enough.
    """
    place = torch_device(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = RoutedNetwork(
            events.features.shape[1], routing.route, routing.inputs, settings.hidden
        )
    network.offsets.copy_(torch.from_numpy(events.log_prior_ratios(routing)))
    kinds = _standardised_kinds(network, events, routing, place)
    network.to(place)

    n_batches = max(1, round(len(events.weights) / settings.batch_size))
    on_gpu, steps = device == "cuda", settings.epochs * n_batches
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=settings.weight_decay, fused=True, capturable=on_gpu
    )
    # A recorded step cannot hand a large batch to the CPU.
    decorrelation = DisCoLoss(method="pairwise" if on_gpu else "auto")

    def step(rate: Any, strength: Any, *rows: torch.Tensor) -> None:
        inputs, targets = (
            [kind[part].index_select(0, chosen) for kind, chosen in zip(kinds, rows, strict=True)]
            for part in range(2)
        )
        labels, weights, protected = torch.cat(targets).unbind(1)
        logits = torch.cat([network.logits(kind, given) for kind, given in enumerate(inputs)])
        loss = binary_cross_entropy_with_logits(logits, labels, weights)
        if settings.strength:
            dependence = decorrelation(torch.sigmoid(logits), protected, weights, labels > 0)
            relaxed = torch.where(dependence < settings.relax_below, _RELAXATION, 1.0)
            loss = loss + strength * relaxed * dependence
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    # R ignores the score's scale, so at full strength it would overrule an untrained network.
    schedule: Any = [
        (
            settings.learning_rate * one_cycle(number, steps),
            settings.strength * min(1, number / (_RAMP_SHARE * steps)),
        )
        for number in range(steps)
    ]
    take_step: Any = Replayed(step) if on_gpu else step
    schedule = torch.tensor(schedule, dtype=torch.float32, device=place) if on_gpu else schedule
    shuffler = torch.Generator(place).manual_seed(seed)
    batches = (
        batch for _ in range(settings.epochs) for batch in _batches(kinds, n_batches, shuffler)
    )
    with computing_in("float32", device):
        for number, rows in enumerate(batches):
            take_step(*schedule[number], *rows)
    optimiser.zero_grad()
    return network.cpu().eval()


def _standardised_kinds(
    network: RoutedNetwork, events: Labelled, routing: Routing, place: torch.device
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Fit the network's scaling; give each kind's inputs, and (label, weight, protected) rows."""
    centred = events.protected - events.protected.mean()
    targets = np.stack([events.is_signal, events.balanced_weights(), centred], 1, dtype=np.float32)
    kinds = []
    for kind, (rows, given) in enumerate(routing.split(events.features)):
        inputs, columns = torch.as_tensor(given, dtype=torch.float32), network.columns_of(kind)
        if len(rows) > 1:
            spread, network.centres[kind, columns] = torch.std_mean(inputs, dim=0)
            network.scales[kind, columns] = torch.where(spread > 0, spread, 1)
        for part in inputs.split(_ROWS_AT_ONCE):
            part.copy_(network.standardise(kind, part))
        kinds.append((inputs.to(place), torch.from_numpy(targets[rows]).to(place)))
    return kinds


def _batches(
    kinds: list[tuple[torch.Tensor, torch.Tensor]], n_batches: int, shuffler: torch.Generator
) -> Iterator[list[torch.Tensor]]:
    """One epoch's rows. A batch has a fixed share of each kind, so a GPU never reports a size."""
    orders = [
        torch.randperm(len(inputs), generator=shuffler, device=inputs.device) for inputs, _ in kinds
    ]
    for first, last in pairwise(range(n_batches + 1)):
        yield [
            rows[len(rows) * first // n_batches : len(rows) * last // n_batches] for rows in orders
        ]
