"""How discriminators are trained. Light to import, since study files are checked against it."""

from typing import Annotated

from pydantic import Field

from hcol.settings import Settings


class NetworkSettings(Settings):
    """The dense networks of a discriminator, and how they are trained.

    >>> NetworkSettings(strength=0).hidden
    (64, 64)
    """

    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        default=(64, 64), max_length=20, description="Widths of the hidden layers"
    )
    epochs: int = Field(default=20, ge=1, description="Passes over the training events")
    batch_size: int = Field(
        default=4096, ge=16, description="Events per step, all of which enter the loss"
    )
    learning_rate: float = Field(default=0.01, gt=0, description="The peak of a one-cycle schedule")
    weight_decay: float = Field(default=0.1, ge=0, description="AdamW's decoupled decay")
    strength: float = Field(
        default=0.8, ge=0, description="λ, the weight of the distance correlations"
    )
    relax_below: float = Field(
        default=0, ge=0, description="While their sum is below this, λ is 1/100"
    )


class TreeSettings(Settings):
    """The boosted trees of a discriminator, and how they are grown.

    >>> TreeSettings(strength=0).trees
    150
    """

    trees: int = Field(default=150, ge=1, le=100_000, description="Boosting rounds")
    leaves: int = Field(default=16, ge=2, le=4096, description="At most, in each tree")
    min_leaf_fraction: float = Field(
        default=0.005,
        ge=0,
        lt=0.5,
        description="Least share of a model's training events in a leaf",
    )
    learning_rate: float = Field(default=0.1, gt=0, le=1, description="Shrinks each tree")
    subsample: float = Field(
        default=0.7, gt=0, le=1, description="Share of the events that a tree sees"
    )
    strength: float = Field(
        default=5.0, ge=0, description="λ, the weight of the squared correlations"
    )
