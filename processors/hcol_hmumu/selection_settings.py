"""The settings of `HmumuProcessor`."""

from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from hcol.columns.corrections import CorrectionSettings
from hcol.columns.layouts import BranchSettings, WorkingPoints
from hcol.settings import Settings

MAX_MASS_BINS = 1_000_000


class SelectionSettings(WorkingPoints):
    """The cuts. Momenta and masses are in GeV."""

    muon_pt: float = Field(default=20.0, ge=0, description="Muons have pT above this, in GeV")
    muon_eta: float = Field(default=2.4, gt=0, description="Muons have |η| below this")
    electron_pt: float = Field(
        default=20.0, ge=0, description="Vetoing electrons have pT above this"
    )
    electron_eta: float = Field(
        default=2.5, ge=0, description="Vetoing electrons have |η| below this"
    )
    jet_pt: float = Field(default=25.0, ge=0, description="Jets have pT above this, in GeV")
    jet_eta: float = Field(default=4.7, gt=0, description="Jets have |η| below this")
    jet_muon_distance: float = Field(
        default=0.4, ge=0, description="Jets are further in ΔR from each muon"
    )
    b_jet_eta: float = Field(default=2.5, ge=0, description="Vetoing b jets have |η| below this")
    vbf_mass: float = Field(
        default=400.0, ge=0, description="Vetoed leading jets have a larger pair mass"
    )
    vbf_delta_eta: float = Field(
        default=2.5, ge=0, description="Vetoed leading jets have a larger |Δη|"
    )
    mass_window: tuple[NonNegativeFloat, NonNegativeFloat] = Field(
        default=(110.0, 150.0), description="The dimuon masses kept, in GeV"
    )
    mass_bin_width: float = Field(default=0.05, gt=0, description="The width of a mass bin, in GeV")
    c1_beta: float = Field(
        default=0.2, gt=0, le=10, description="The angular exponent of the jets' C1"
    )

    @model_validator(mode="after")
    def _window_can_be_binned(self) -> Self:
        low, high = self.mass_window
        if low >= high:
            raise ValueError(f"mass_window must go from low to high, not from {low:g} to {high:g}")
        if high - low > MAX_MASS_BINS * self.mass_bin_width:
            raise ValueError(
                f"mass_window holds over {MAX_MASS_BINS:,} bins: narrow it or raise mass_bin_width"
            )
        return self

    @property
    def mass_bins(self) -> int:
        """The number of equal bins across the window that comes nearest to the width asked for."""
        low, high = self.mass_window
        return max(1, round((high - low) / self.mass_bin_width))


class ProcessorSettings(Settings):
    selection: SelectionSettings = Field(
        default=SelectionSettings(), description="Cuts and working points"
    )
    branches: BranchSettings = Field(
        default=BranchSettings(), description="Branch names in the input"
    )
    corrections: CorrectionSettings = Field(
        default=CorrectionSettings(),
        description="Luminosity mask, triggers, scale factors and systematics",
    )
