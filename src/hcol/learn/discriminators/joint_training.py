"""Training one network per kind of event, jointly, with the loss on their pooled score."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from hcol.learn.devices import torch_device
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
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=settings.weight_decay, fused=True
    )
    steps = settings.epochs * n_batches
    decorrelation = DisCoLoss()
    shuffler = torch.Generator(place).manual_seed(seed)
    batches = (
        batch for _ in range(settings.epochs) for batch in _batches(kinds, n_batches, shuffler)
    )
    for step, (inputs, columns) in enumerate(batches):
        labels, weights, protected = columns.unbind(1)
        logits = torch.cat([network.logits(kind, rows) for kind, rows in enumerate(inputs)])
        loss = binary_cross_entropy_with_logits(logits, labels, weights)
        if settings.strength:
            dependence = decorrelation(torch.sigmoid(logits), protected, weights, labels > 0)
            relaxed = torch.where(dependence < settings.relax_below, _RELAXATION, 1.0)
            # R ignores the score's scale, so it would overrule a network that is still untrained.
            ramp = min(1, step / (_RAMP_SHARE * steps))
            loss = loss + settings.strength * ramp * relaxed * dependence
        optimiser.param_groups[0]["lr"] = settings.learning_rate * one_cycle(step, steps)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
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
) -> Iterator[tuple[list[torch.Tensor], torch.Tensor]]:
    """One epoch. Each batch takes a fixed share of every kind, so a GPU never reports a size."""
    orders = [
        torch.randperm(len(inputs), generator=shuffler, device=inputs.device) for inputs, _ in kinds
    ]
    for first, last in pairwise(range(n_batches + 1)):
        inputs, targets = [], []
        for (all_inputs, all_targets), order in zip(kinds, orders, strict=True):
            rows = order[len(order) * first // n_batches : len(order) * last // n_batches]
            inputs.append(all_inputs.index_select(0, rows))
            targets.append(all_targets.index_select(0, rows))
        yield inputs, torch.cat(targets)
