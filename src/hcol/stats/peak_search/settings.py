"""Settings of a search for a peak on a falling background."""

from pydantic import Field, field_validator

from hcol.settings import Settings


class PeakSettings(Settings):
    """How free the background of a peak search is, and which data are blinded.

    >>> PeakSettings(blind_window=(120, 130)).blinded
    True
    """

    background_terms: int = Field(
        default=3,
        ge=1,
        le=6,
        description="Parameters of the falling function that smooths a background",
    )
    basis_shapes: int = Field(
        default=4, ge=1, le=8, description="Free shapes that make up the floating background"
    )
    blinded: bool = Field(
        default=True, description="Keep real data near the peak out of every result"
    )
    blind_window: tuple[float, float] | None = Field(
        default=None,
        description="The masses to blind; null takes three widths on each side of the peak",
    )

    @field_validator("blind_window")
    @classmethod
    def _rises(cls, window: tuple[float, float] | None) -> tuple[float, float] | None:
        if window and window[0] >= window[1]:
            raise ValueError("give the lower edge first, then a higher one")
        return window
