"""How well a vertex detector measures impact parameters."""

from pydantic import Field

from hcol.settings import Settings


class ImpactResolution(Settings):
    """σ(d0) = σ(dz) = constant ⊕ scattering / (p sin^1.5 θ)."""

    constant: float = Field(0.02, ge=1e-4, description="At high momentum, in mm")
    scattering: float = Field(0.08, ge=0, description="From multiple scattering, in mm GeV")
