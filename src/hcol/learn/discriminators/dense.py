"""Dense networks over flat features, one for each kind of event."""

from collections.abc import Sequence
from itertools import chain, pairwise

import torch
from torch import nn

#: Standardised inputs beyond this are compressed, so that one wild value cannot decide a score.
_TAIL_SCALE = 2.0


class RoutedNetwork(nn.Module):
    """Sends each event to the network for its kind, and gives one logit per event.

    Column `route` of the input holds the kind, 0, 1, ...; the last network takes all higher
    values too. Network `k` sees the columns `inputs[k]`, and its logit has `offsets[k]` added: the
    log ratio of that kind's shares of signal and of background, which makes the logits comparable.
    """

    centres: torch.Tensor
    scales: torch.Tensor
    offsets: torch.Tensor
    columns: torch.Tensor

    def __init__(
        self, n_columns: int, route: int, inputs: Sequence[Sequence[int]], hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.route = route
        self.inputs = [list(columns) for columns in inputs]
        self.config = {
            "n_columns": n_columns,
            "route": route,
            "inputs": self.inputs,
            "hidden": list(hidden),
        }
        self.networks = nn.ModuleList(_perceptron([len(columns), *hidden]) for columns in inputs)
        self.register_buffer("centres", torch.zeros(len(inputs), n_columns))
        self.register_buffer("scales", torch.ones(len(inputs), n_columns))
        self.register_buffer("offsets", torch.zeros(len(inputs)))
        self.register_buffer("columns", torch.tensor(list(chain(*inputs))), persistent=False)

    def kinds(self, features: torch.Tensor) -> torch.Tensor:
        return features[:, self.route].clamp(0, len(self.inputs) - 1).long()

    def columns_of(self, kind: int) -> torch.Tensor:
        return self.columns.split([len(seen) for seen in self.inputs])[kind]

    def standardise(self, kind: int, inputs: torch.Tensor) -> torch.Tensor:
        """What network `kind` is given, from the columns that it sees."""
        columns = self.columns_of(kind)
        scaled = (inputs - self.centres[kind, columns]) / self.scales[kind, columns]
        return _TAIL_SCALE * torch.asinh(scaled / _TAIL_SCALE)

    def logits(self, kind: int, standardised: torch.Tensor) -> torch.Tensor:
        return self.networks[kind](standardised).squeeze(1) + self.offsets[kind]

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        kinds = self.kinds(features)
        pooled = torch.zeros_like(features[:, 0])
        for kind in range(len(self.inputs)):
            # Picking rows would make the host wait for a GPU, which is quicker to take them all.
            rows = slice(None) if features.is_cuda else torch.nonzero(kinds == kind)[:, 0]
            inputs = features[rows].index_select(1, self.columns_of(kind))
            logits = self.logits(kind, self.standardise(kind, inputs))
            pooled[rows] = torch.where(kinds[rows] == kind, logits, pooled[rows])
        return pooled


def _perceptron(widths: Sequence[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_in, n_out in pairwise(widths):
        layers += [nn.Linear(n_in, n_out), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 1))
