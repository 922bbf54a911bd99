"""How reconstructed particles are read, and how well their impact parameters are measured."""

from pydantic import Field

from hcol.settings import Settings


class ImpactResolution(Settings):
    """How well a track's impact parameters are measured.

    σ(d0) = σ(dz) = constant ⊕ scattering / (p sin^1.5 θ), where ⊕ adds in quadrature.

    >>> ImpactResolution(constant=0.005).scattering
    0.08
    """

    constant: float = Field(default=0.02, ge=1e-4, description="At high momentum, in mm")
    scattering: float = Field(default=0.08, ge=0, description="From multiple scattering, in mm GeV")


class ParticleReading(Settings):
    """Steps that make files from different simulations alike. By default none is taken.

    >>> ParticleReading(impact={"constant": 0.005}).from_primary_vertex
    False
    """

    ideal_identity: bool = Field(
        default=False,
        description="Give EDM4hep tracks their true species; the other formats have it",
    )
    impact: ImpactResolution | None = Field(
        default=None,
        description="Smear the d0 and dz of tracks for which the file records no error",
    )
    from_primary_vertex: bool = Field(
        default=False,
        description="Measure dz from the event's own vertex, not the detector's centre",
    )
