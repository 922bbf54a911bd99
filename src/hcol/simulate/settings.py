"""What to generate, and the detector that sees it. Momenta are in GeV and lengths in mm."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hcol.columns.particles.settings import ImpactResolution
from hcol.settings import Settings

__all__ = ["Decay", "Detector", "Generator", "HiggsFactoryDetector", "LeptonFilter"]

MAX_SEED = 900_000_000


class Decay(Settings):
    """A demand on the hard process: so many resonances of one kind decay in a given way.

    Pythia's own switches treat every Z of an event alike, so Z → μμ beside Z → qq needs this.

    >>> Decay(of=23, to=(13,), parent=0).count
    1
    """

    of: int = Field(gt=0, description="PDG code of the resonance, of either charge")
    to: tuple[int, ...] = Field(
        min_length=1, description="Unsigned PDG codes, among which all its products must be"
    )
    parent: int | None = Field(
        default=None,
        ge=0,
        description="Count only those from this resonance's decay; 0: from the collision itself",
    )
    count: int = Field(default=1, ge=0, description="Exactly how many decay so")


class LeptonFilter(Settings):
    """Cuts on the hard process's leptons once they have radiated, to spare hadronising the rest.

    Keep them looser than the analysis's by several resolutions. Momenta and masses are in GeV.

    >>> LeptonFilter(pdg=13, min_pt=15, pair_mass=(100, 160)).count
    2
    """

    pdg: Literal[11, 13] = Field(description="11 for electrons, 13 for muons")
    count: int = Field(default=2, ge=1, description="At least so many pass min_pt and max_eta")
    min_pt: float = Field(default=0, ge=0, description="Least pT")
    max_eta: float = Field(default=100, gt=0, description="Greatest |η|")
    pair_mass: tuple[float, float] | None = Field(
        default=None, description="Some pair of those that pass has a mass in this range"
    )

    @model_validator(mode="after")
    def _range_ascends(self) -> Self:
        if self.pair_mass and self.pair_mass[0] >= self.pair_mass[1]:
            raise ValueError("pair_mass must run from the lower mass to the higher")
        return self


class Generator(Settings):
    """The source of events: Pythia, an LHE file that Pythia showers, or a HepMC file.

    >>> Generator(pythia=("Beams:eCM = 13000", "HiggsSM:gg2H = on")).file is None
    True
    """

    pythia: tuple[str, ...] = Field(
        default=(), description="Pythia 8 commands: beams, process, decays"
    )
    require: tuple[Decay, ...] = Field(
        default=(), description="Decays that the hard process must have; the cross section follows"
    )
    lepton_filter: LeptonFilter | None = Field(
        default=None,
        description="Cuts that events must pass to count as generated; the cross section follows",
    )
    lhe: Path | None = Field(default=None, description="Les Houches events for Pythia to shower")
    hepmc: Path | None = Field(
        default=None, description="Finished HepMC events, in place of Pythia's"
    )

    @property
    def file(self) -> Path | None:
        return self.lhe or self.hepmc

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.hepmc and (self.pythia or self.require or self.lepton_filter or self.lhe):
            raise ValueError("hepmc events are finished: leave out every other key")
        if not (self.pythia or self.file):
            raise ValueError("nothing to generate: give pythia commands, lhe or hepmc")
        return self


class Tracker(Settings):
    """σ(pT)/pT = (resolution ⊕ resolution_per_gev · pT) · (1 + forward_growth · η²)."""

    max_eta: float = Field(default=2.5, gt=0, le=10, description="Acceptance in |η|")
    min_pt: float = Field(default=0.3, gt=0, description="Least pT of a track")
    max_radius: float = Field(
        default=600, gt=0, description="Particles born further out leave no track"
    )
    hadron_efficiency: float = Field(
        default=0.92, ge=0, le=1, description="Of tracking a charged hadron"
    )
    lepton_efficiency: float = Field(
        default=0.99, ge=0, le=1, description="Of tracking an e or a μ"
    )
    resolution: float = Field(default=0.01, ge=0, le=0.2, description="Relative, from scattering")
    resolution_per_gev: float = Field(default=1.2e-4, ge=0, le=0.01, description="From the sagitta")
    forward_growth: float = Field(default=0.25, ge=0, le=2, description="Worsening per unit of η²")


class Calorimeter(Settings):
    """σ(E)/E = stochastic / √E ⊕ constant, for each particle that leaves no track."""

    max_eta: float = Field(default=5.0, gt=0, le=10, description="Acceptance in |η|")
    em_stochastic: float = Field(
        default=0.05, ge=0, description="For photons and electrons, in √GeV"
    )
    em_constant: float = Field(default=0.01, ge=0, description="For photons and electrons")
    em_min_energy: float = Field(default=0.3, gt=0, description="Least measured energy of a photon")
    em_angle: float = Field(default=0.004, ge=0, le=1, description="Resolution in η and in φ")
    hadron_stochastic: float = Field(default=1.1, ge=0, description="For hadrons, in √GeV")
    hadron_constant: float = Field(default=0.08, ge=0, description="For hadrons")
    hadron_min_energy: float = Field(
        default=1.0, gt=0, description="Least measured energy of a hadron"
    )
    hadron_angle: float = Field(default=0.025, ge=0, le=1, description="Resolution in η and in φ")


class Leptons(Settings):
    """The `Muon` and `Electron` collections of the PFNano layout."""

    min_pt: float = Field(default=5, gt=0, description="Least pT stored")
    muon_max_eta: float = Field(default=2.4, gt=0, description="Acceptance of the muon chambers")
    muon_id_efficiency: float = Field(default=0.985, ge=0, le=1, description="Of `mediumId`")
    electron_id_efficiency: float = Field(
        default=0.9, ge=0, le=1, description="Of `cutBased`, if isolated"
    )
    max_isolation: float = Field(
        default=0.25,
        ge=0,
        description="An identified lepton below this is isolated, and joins no jet",
    )


class Jets(Settings):
    """Anti-kt jets of the PFNano layout, and their b tag."""

    radius: float = Field(default=0.4, gt=0, le=1.5, description="The anti-kt radius")
    min_pt: float = Field(default=20, ge=1, description="Least pT stored")
    btag_threshold: float = Field(
        default=0.2783, gt=0, lt=1, description="The `btagDeepFlavB` at which the efficiencies hold"
    )
    b_efficiency: float = Field(default=0.78, gt=0, lt=1, description="Of tagging a b jet")
    c_efficiency: float = Field(default=0.15, gt=0, lt=1, description="Of tagging a c jet")
    light_efficiency: float = Field(
        default=0.01, gt=0, lt=1, description="Of tagging any other jet"
    )


class Detector(Settings):
    """A particle-flow detector. The defaults resemble CMS without pile-up.

    Attributes:
        layout: Whether leptons, jets and constituents are written, or every particle.
        tracker: The acceptance, efficiency and momentum resolution for charged particles.
        impact: The resolution of their impact parameters.
        calorimeter: The acceptance and resolution for particles that leave no track.
        leptons: The muons and electrons of the PFNano layout.
        jets: The jets of the PFNano layout, and their b tag.

    >>> Detector(jets={"radius": 0.8}).tracker.max_eta
    2.5
    """

    layout: Literal["pfnano", "particles"] = Field(
        default="pfnano", description="Write leptons, jets and constituents, or every particle"
    )
    tracker: Tracker = Tracker()
    impact: ImpactResolution = ImpactResolution()
    calorimeter: Calorimeter = Calorimeter()
    leptons: Leptons = Leptons()
    jets: Jets = Jets()


_HIGGS_FACTORY: dict[str, dict[str, float]] = {
    "tracker": {
        "max_eta": 2.65,  # |cos θ| < 0.99
        "min_pt": 0.1,
        "hadron_efficiency": 0.99,
        "lepton_efficiency": 0.998,
        "resolution": 1e-3,
        "resolution_per_gev": 2e-5,
    },
    "impact": {"constant": 0.005, "scattering": 0.01},
    "calorimeter": {
        "max_eta": 2.65,
        "em_stochastic": 0.16,
        "em_min_energy": 0.2,
        "em_angle": 0.002,
        "hadron_stochastic": 0.6,
        "hadron_constant": 0.06,
        "hadron_angle": 0.01,
    },
}


class HiggsFactoryDetector(Detector):
    """A `Detector` whose defaults resemble one for e⁺e⁻ at 240 GeV, and write every particle.

    Attributes:
        layout: "particles", unless another is given.
        tracker: It reaches |cos θ| = 0.99, with a tenth of the usual momentum resolution.
        impact: 5 μm at high momentum.
        calorimeter: It reaches as far as the tracker, with 60% / √E for hadrons.
        leptons: As for `Detector`.
        jets: As for `Detector`.

    >>> HiggsFactoryDetector(tracker={"min_pt": 0.2}).tracker.max_eta
    2.65
    """

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        filled = {"layout": "particles", **values}
        for name, defaults in _HIGGS_FACTORY.items():
            if isinstance(given := values.get(name, {}), dict):
                filled[name] = defaults | given
        return filled
