"""What a study declares about data quality, triggers, scale factors and systematic variations."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from hcol.settings import OneOrMore, Settings

#: Becomes part of column, folder and nuisance names.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]
Inputs = dict[str, str | int | float]
DIRECTIONS = ("up", "down")


class Lookup(Settings):
    """One correction of a correctionlib file, and where its inputs come from."""

    file: Path = Field(description="A correctionlib file, .json or .json.gz")
    correction: str = Field(description="The name of the correction in that file")
    inputs: Inputs = Field(
        description="For each input of the correction: a constant, a branch, or the object's "
        "pt, eta, abs_eta or phi"
    )


class ScaleFactor(Lookup):
    """A factor on the weight of simulated events. With `up` and `down` it is also a variation."""

    per: Literal["event", "muon", "jet"] = Field(
        default="event",
        description="Looked up once per event, or multiplied over the selected objects",
    )
    up: Inputs = Field(default={}, description="The inputs that differ in the upward variation")
    down: Inputs = Field(default={}, description="The inputs that differ in the downward variation")

    @model_validator(mode="after")
    def _varies_both_ways(self) -> Self:
        if bool(self.up) != bool(self.down):
            raise ValueError("give both `up` and `down`, or neither")
        return self


class WeightVariation(Settings):
    """Factors on the weight: each a number, a branch, or an entry such as `PSWeight[FSR=2]`."""

    nominal: float | str = Field(default=1.0, description="The factor in the nominal weight")
    up: float | str = Field(description="Replaces the nominal factor in the upward variation")
    down: float | str = Field(description="Replaces the nominal factor in the downward variation")


class ObjectShift(Settings):
    """Momenta scaled by 1 ± an uncertainty, after which the selection runs again."""

    objects: Literal["muon", "jet"] = Field(description="Whose momenta are scaled")
    size: float | None = Field(default=None, gt=0, lt=1, description="The relative uncertainty")
    lookup: Lookup | None = Field(
        default=None, description="The relative uncertainty of each object, between -1 and 1"
    )

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.size is None) == (self.lookup is None):
            raise ValueError("give either `size` or `lookup`")
        return self


class CorrectionSettings(Settings):
    """A study's luminosity mask, triggers, scale factors and systematic variations.

    The mask acts on data, triggers on every event, and all the rest on simulation.

    >>> settings = CorrectionSettings(weight_variations={"luminosity": {"up": 1.02, "down": 0.98}})
    >>> settings.weight_variation_names
    ('luminosity',)
    """

    lumi_mask: Path | None = Field(
        default=None, description="Certified luminosity sections, as JSON"
    )
    triggers: Annotated[tuple[str, ...], OneOrMore] = Field(
        default=(), description="Branches of which at least one must be set"
    )
    scale_factors: dict[Name, ScaleFactor] = Field(
        default={}, description="From correctionlib, by name"
    )
    weight_variations: dict[Name, WeightVariation] = Field(
        default={}, description="Factors from branches or constants, by name"
    )
    shifts: dict[Name, ObjectShift] = Field(default={}, description="Jet and muon scales, by name")

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        # Some file systems ignore case, and shifts are stored in folders of their names.
        names = [*self.scale_factors, *self.weight_variations, *self.shifts]
        for name, count in Counter(map(str.lower, names)).items():
            if count > 1:
                raise ValueError(f"{name!r} names {count} corrections: give each its own name")
        return self

    @property
    def weight_variation_names(self) -> tuple[str, ...]:
        varied = [name for name, factor in self.scale_factors.items() if factor.up]
        return (*varied, *self.weight_variations)

    @property
    def files(self) -> list[Path]:
        """Every file whose contents change the result."""
        lookups = [*self.scale_factors.values(), *(shift.lookup for shift in self.shifts.values())]
        paths = [self.lumi_mask, *(lookup.file for lookup in lookups if lookup)]
        return [path for path in paths if path]
