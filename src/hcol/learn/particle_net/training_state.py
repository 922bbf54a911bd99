"""All that a training needs to go on after a kill, in one safetensors file."""

import copy
import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch

from hcol.errors import InputError
from hcol.files import atomic_path
from hcol.learn.particle_net.network import ParticleNet

FORMAT_VERSION = 1
_KEY = "hcol_training"


@dataclass(frozen=True)
class Epoch:
    """Losses are mean cross entropies. In all three figures the classes weigh the same."""

    training_loss: float
    validation_loss: float
    validation_accuracy: float


class TrainingState:
    def __init__(
        self, network: ParticleNet, optimiser: torch.optim.Optimizer, fingerprint: str
    ) -> None:
        self.network, self.optimiser, self.fingerprint = network, optimiser, fingerprint
        self.best = copy.deepcopy(network).cpu().eval()
        self.history: list[Epoch] = []
        #: The mean training loss of each buffer so far.
        self.losses: list[float] = []
        self.skipped_draws = 0

    @property
    def best_epoch(self) -> int:
        return min(range(len(self.history)), key=lambda n: self.history[n].validation_loss)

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
        if not path.exists():
            return
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        try:
            with safetensors.safe_open(path, "pt") as file:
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
