"""How a ParticleNet is trained. Light to import, since study files are checked against it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hcol.kernels.device import Precision
from hcol.settings import Settings

__all__ = ["CloudTraining"]


class CloudTraining(Settings):
    """How `hcol.train_particle_net` splits the events, and trains on them.

    >>> CloudTraining(epochs=3).network
    'lite'
    """

    network: Literal["lite", "full"] = Field(
        default="lite", description="ParticleNet-Lite, or the full one"
    )
    epochs: int = Field(
        default=10, ge=1, description="Each draws as many events as there are to train on"
    )
    batch_size: int = Field(default=128, ge=2, description="Events per step")
    learning_rate: float = Field(
        default=0.005, gt=0, description="The peak of a one-cycle schedule"
    )
    weight_decay: float = Field(default=0.01, ge=0, description="AdamW's decoupled decay")
    dropout: float = Field(default=0.1, ge=0, lt=1, description="Dropout in the head")
    seed: int = Field(
        default=0, ge=0, lt=2**63, description="Of the first weights, the order and dropout"
    )
    validation_fraction: float = Field(
        default=0.1, gt=0, lt=1, description="The share of events that choose the best epoch"
    )
    test_fraction: float = Field(
        default=0.4, ge=0, lt=1, description="The share of events that training never sees"
    )
    events_per_class: int | None = Field(
        default=None, ge=1, description="The most training events of one class; null for all"
    )
    validation_events_per_class: int = Field(
        default=20_000, ge=1, description="The most validation events of one class"
    )
    buffer_events: int = Field(
        default=16_384,
        ge=2,
        description="Events shuffled together between checkpoints; sets the memory",
    )
    precision: Precision = Field(
        default="float32", description="Of a GPU's products; `tf32` and `bf16` are faster"
    )

    @model_validator(mode="after")
    def _leave_events_to_train_on(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction must add up to less than 1")
        return self
