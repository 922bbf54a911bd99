"""How events are read and selected. Light to import, since study files are checked against it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hcol.columns.particles import ImpactResolution, ParticleReading
from hcol.settings import Settings

Channel = Literal["mumu", "nunu"]


def _ascending(window: tuple[float, float]) -> tuple[float, float]:
    if not window[0] < window[1]:
        raise ValueError("give the lower edge first")
    return window


Window = Annotated[tuple[float, float], AfterValidator(_ascending)]


class Preselection(Settings):
    """The νν channel's cuts on the sum of all visible particles."""

    min_pt: float = Field(default=10, ge=0, description="Least pT of that sum")
    missing_mass: Window = Field(default=(60, 140), description="The mass that recoils against it")
    visible_mass: Window = Field(default=(105, 160), description="Its own mass")


class SelectionSettings(Settings):
    channel: Channel = Field(
        default="mumu", description="Of files that are not one of a study's samples"
    )
    energy: float = Field(default=240, gt=0, description="Of the collision, which is at rest")
    preselection: Preselection | None = Field(
        default=Preselection(), description="Of the νν channel; null for none"
    )
    ideal_identity: bool = Field(default=True, description="Give EDM4hep tracks their true species")
    from_primary_vertex: bool = Field(
        default=True, description="Measure dz from each event's own vertex"
    )
    impact: ImpactResolution = Field(
        default=ImpactResolution(constant=0.005, scattering=0.01),
        description="Smears tracks that a file leaves unsmeared, and gives every significance",
    )

    @property
    def reading(self) -> ParticleReading:
        return ParticleReading(
            ideal_identity=self.ideal_identity,
            impact=self.impact,
            from_primary_vertex=self.from_primary_vertex,
        )
