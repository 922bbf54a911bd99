"""What an analysis declares about data quality, triggers, corrections and their variations."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StringConstraints, model_validator

from hcol.settings import OneOrMore, Settings, WithoutNulls

DIRECTIONS = ("up", "down")
#: In the name of a trigger's scale factor, as CMS and most analysts write it.
_OF_A_TRIGGER = re.compile(r"hlt|trig|NUM_(Iso)?(Tk)?Mu[0-9]", re.IGNORECASE)


def _ordered(ends: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = ends
    if low is not None and high is not None and low >= high:
        raise ValueError("a range must go from low to high")
    return ends


#: Becomes part of column, folder and nuisance names.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]
CollectionName = Annotated[
    str,
    StringConstraints(min_length=1),
    AfterValidator(lambda name: {"muon": "Muon", "jet": "Jet"}.get(name, name)),
]
Inputs = Annotated[dict[str, str | int | float], WithoutNulls]
Range = Annotated[tuple[float | None, float | None], AfterValidator(_ordered)]
Where = Annotated[dict[str, Range | StrictBool | float], WithoutNulls]
_WHERE = "Limits it to objects with each variable in a range [low, high), or at a value"


class Lookup(Settings):
    """One correction of a correctionlib file, and where its inputs come from."""

    file: Path = Field(description="A correctionlib file, .json or .json.gz")
    correction: str = Field(description="The name of the correction in that file")
    inputs: Inputs = Field(
        description="For each input of the correction: a constant, a field of the object such as "
        "pt or abs_eta, or a branch of the event"
    )
    clip: Annotated[dict[str, Range], WithoutNulls] = Field(
        default={}, description="Holds inputs in ranges [low, high); null leaves an end open"
    )

    @model_validator(mode="after")
    def _clips_its_inputs(self) -> Self:
        for name in self.clip.keys() - self.inputs.keys() - set(self.inputs.values()):
            raise ValueError(f"clip names {name!r}, which is not among the inputs")
        return self


class FactorVariation(Settings):
    """One more uncertainty of a scale factor."""

    up: Inputs = Field(min_length=1, description="The inputs that differ in the upward variation")
    down: Inputs = Field(min_length=1, description="The same for the downward variation")
    where: Where = Field(default={}, description=f"{_WHERE}; the others keep their nominal factor")


class ScaleFactor(Lookup):
    """A factor on the weight of simulated events. With `up` and `down` it is also a variation."""

    per: CollectionName = Field(
        default="event", description="`event`, or the collection whose selected objects it is for"
    )
    where: Where = Field(default={}, description=_WHERE)
    combine: Literal["product", "leading", "any"] | None = Field(
        default=None,
        description="The product of the objects' factors (the default), that of the leading one, "
        "or that for any of them passing",
    )
    efficiency: Annotated[float, Field(gt=0, le=1)] | Lookup | None = Field(
        default=None, description="For `combine: any`, each object's efficiency in simulation"
    )
    up: Inputs = Field(default={}, description="The inputs that differ in the upward variation")
    down: Inputs = Field(default={}, description="The inputs that differ in the downward variation")
    variations: Annotated[dict[Name, FactorVariation], WithoutNulls] = Field(
        default={}, description="Further uncertainties of the same factor, by name"
    )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.up) != bool(self.down):
            raise ValueError("give both `up` and `down`, or neither")
        if (self.combine == "any") != (self.efficiency is not None):
            raise ValueError("`combine: any` and `efficiency` need each other")
        if self.combine and self.per == "event":
            raise ValueError("`combine` is for objects: name their collection with `per`")
        return self

    def all_variations(self, name: str) -> dict[str, FactorVariation]:
        own = {name: FactorVariation(up=self.up, down=self.down)} if self.up else {}
        return own | self.variations


class WeightVariation(Settings):
    """Factors on the weight: each a number, a branch, or an entry such as `PSWeight[FSR=2]`."""

    nominal: float | str = Field(default=1.0, description="The factor in the nominal weight")
    up: float | str = Field(description="Replaces the nominal factor in the upward variation")
    down: float | str = Field(description="Replaces the nominal factor in the downward variation")
    per: CollectionName = Field(
        default="event", description="`event`, or a collection over whose objects it is multiplied"
    )
    where: Where = Field(default={}, description=_WHERE)


class WeightVector(Settings):
    """A branch of generator weights, which gives several variations."""

    branch: str = Field(description="Such as LHEScaleWeight or LHEPdfWeight")
    kind: Literal["scale", "hessian", "replicas"] = Field(
        description="The two QCD scales, a PDF's symmetric eigenvectors, or a PDF's replicas"
    )
    members: int | None = Field(
        default=None,
        ge=2,
        le=1000,
        description="For a PDF, how many members follow the central one, not counting those of αs",
    )

    @model_validator(mode="after")
    def _counts_a_pdfs_members(self) -> Self:
        if (self.kind == "scale") != (self.members is None):
            raise ValueError("`members` is needed for a PDF, and only there")
        return self

    def names(self, name: str) -> list[str]:
        members = range(1, self.members + 1) if self.members else ("muR", "muF")
        return [f"{name}_{member}" for member in members]


class MomentumCorrection(Settings):
    """A factor on momenta, before any selection and any shift."""

    objects: CollectionName = Field(description="The collection whose momenta are scaled")
    lookup: Lookup = Field(description="The factor of each object")
    where: Where = Field(default={}, description=_WHERE)
    from_raw: bool | None = Field(
        default=None,
        description="Whether `rawFactor` is undone first; needed for objects that have one",
    )
    acts_on: Literal["simulation", "data", "both"] = Field(
        default="simulation", description="The events whose objects it corrects"
    )


class ObjectShift(Settings):
    """Momenta scaled by 1 ± an uncertainty, after which the selection runs again."""

    objects: CollectionName = Field(description="The collection whose momenta are scaled")
    size: float | None = Field(default=None, gt=0, lt=1, description="The relative uncertainty")
    lookup: Lookup | None = Field(
        default=None, description="The relative uncertainty of each object, between -1 and 1"
    )
    where: Where = Field(default={}, description=_WHERE)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.size is None) == (self.lookup is None):
            raise ValueError("give either `size` or `lookup`")
        return self


class CorrectionSettings(Settings):
    """An analysis's luminosity mask, filters, triggers, corrections and systematic variations.

    >>> settings = CorrectionSettings(weight_variations={"luminosity": {"up": 1.02, "down": 0.98}})
    >>> settings.weight_variation_names
    ('luminosity',)
    """

    lumi_mask: Path | None = Field(
        default=None, description="Certified luminosity sections, as JSON"
    )
    event_filters: Annotated[tuple[str, ...], OneOrMore] = Field(
        default=(), description="Branches that must all be set, such as Flag_goodVertices"
    )
    triggers: Annotated[tuple[str, ...], OneOrMore] = Field(
        default=(), description="Branches of which at least one must be set"
    )
    momenta: Annotated[dict[Name, MomentumCorrection], WithoutNulls] = Field(
        default={}, description="Nominal corrections of momenta, by name and in order"
    )
    scale_factors: Annotated[dict[Name, ScaleFactor], WithoutNulls] = Field(
        default={}, description="From correctionlib, by name"
    )
    weight_variations: Annotated[dict[Name, WeightVariation], WithoutNulls] = Field(
        default={}, description="Factors from branches or constants, by name"
    )
    weight_vectors: Annotated[dict[Name, WeightVector], WithoutNulls] = Field(
        default={}, description="Scale and PDF variations, by name"
    )
    shifts: Annotated[dict[Name, ObjectShift], WithoutNulls] = Field(
        default={}, description="Uncertainties of momenta, by name"
    )

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        # Some file systems ignore case, and shifts are stored in folders of their names.
        names = [*self.scale_factors, *self.weight_variations, *self.shifts]
        names += [name for factor in self.scale_factors.values() for name in factor.variations]
        names += [each for name, of in self.weight_vectors.items() for each in of.names(name)]
        for name, count in Counter(map(str.lower, names)).items():
            if count > 1:
                raise ValueError(f"{name!r} names {count} corrections: give each its own name")
        return self

    @model_validator(mode="after")
    def _triggers_count_once(self) -> Self:
        for name, factor in self.scale_factors.items():
            is_trigger = _OF_A_TRIGGER.search(f"{name} {factor.correction}")
            if is_trigger and factor.per != "event" and not factor.combine:
                raise ValueError(
                    f"scale_factors.{name} seems to be a trigger's, and an event is triggered "
                    "once: give it `combine: leading` or `any`, or `product` if every object must "
                    "fire"
                )
        return self

    @property
    def weight_variation_names(self) -> tuple[str, ...]:
        return (
            *(each for name, of in self.scale_factors.items() for each in of.all_variations(name)),
            *self.weight_variations,
            *(each for name, of in self.weight_vectors.items() for each in of.names(name)),
        )

    @property
    def files(self) -> list[Path]:
        """Every file whose contents change the result."""
        return [*filter(None, [self.lumi_mask]), *(lookup.file for lookup in self._lookups())]

    def _lookups(self) -> Iterator[Lookup]:
        for factor in self.scale_factors.values():
            yield from (each for each in (factor, factor.efficiency) if isinstance(each, Lookup))
        yield from (correction.lookup for correction in self.momenta.values())
        yield from (shift.lookup for shift in self.shifts.values() if shift.lookup)
