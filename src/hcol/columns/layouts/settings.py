"""Which branches muons, electrons and jets are read from, and their working points."""

from pydantic import Field

from hcol.settings import Settings


class DelphesBranches(Settings):
    """The collections of a Delphes file."""

    muons: str = Field(
        default="Muon", description="The muon collection, isolated by the detector card"
    )
    electrons: str = Field(default="Electron", description="The electron collection")
    jets: str = Field(default="Jet", description="The jet collection")
    constituents: tuple[str, ...] = Field(
        default=("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron"),
        min_length=1,
        description="The collections that the jets were clustered from",
    )
    b_tag_bit: int = Field(default=0, ge=0, le=31, description="The bit of BTag that marks a b jet")


class BranchSettings(Settings):
    """The branches of a NanoAOD or PFNano file, and under `delphes` those of a Delphes file.

    >>> BranchSettings(jet_pt="Jet_pt_nom").jet_eta
    'Jet_eta'
    """

    weight: str = Field(
        default="genWeight", description="Generator weight; a file without it is data"
    )
    muon_pt: str = Field(default="Muon_pt", description="Muon pT in GeV")
    muon_eta: str = Field(default="Muon_eta", description="Muon pseudorapidity")
    muon_phi: str = Field(default="Muon_phi", description="Muon azimuth")
    muon_charge: str = Field(default="Muon_charge", description="Muon charge")
    muon_id: str | None = Field(
        default="Muon_mediumId", description="Muon identification; null for none"
    )
    muon_isolation: str | None = Field(
        default="Muon_pfRelIso04_all", description="Muon relative isolation; null for none"
    )
    electron_pt: str = Field(default="Electron_pt", description="Electron pT in GeV")
    electron_eta: str = Field(default="Electron_eta", description="Electron pseudorapidity")
    electron_id: str | None = Field(
        default="Electron_cutBased", description="Electron identification; null for none"
    )
    jet_pt: str = Field(default="Jet_pt", description="Jet pT in GeV")
    jet_eta: str = Field(default="Jet_eta", description="Jet pseudorapidity")
    jet_phi: str = Field(default="Jet_phi", description="Jet azimuth")
    jet_mass: str = Field(default="Jet_mass", description="Jet mass in GeV")
    jet_id: str | None = Field(
        default="Jet_jetId",
        description="Jet identification; null for none. The default applies where a file has it",
    )
    jet_pileup_id: str | None = Field(
        default=None, description="Pile-up jet identification, such as Jet_puId; null for none"
    )
    b_tag: str | None = Field(
        default="Jet_btagDeepFlavB", description="b-tagger score; null tags no jet"
    )
    candidates: str = Field(
        default="PFCands", description="The collection that holds jet constituents"
    )
    candidate_weight: str | None = Field(
        default=None,
        description="Scales each candidate's momentum: PFCands_puppiWeight for Run 3's jets",
    )
    link_jet: str = Field(
        default="JetPFCands_jetIdx", description="The jet of each jet-candidate link"
    )
    link_candidate: str = Field(
        default="JetPFCands_pFCandsIdx", description="The candidate of each link"
    )
    delphes: DelphesBranches = Field(
        default=DelphesBranches(), description="Collections in Delphes files"
    )


class WorkingPoints(Settings):
    """Thresholds on NanoAOD's identification branches. A Delphes card has applied its own.

    >>> WorkingPoints(muon_isolation=0.15).muon_id
    1
    """

    muon_id: int = Field(default=1, ge=0, le=127, description="Least value of branches.muon_id")
    muon_isolation: float = Field(
        default=0.25, gt=0, description="branches.muon_isolation is below this"
    )
    electron_id: int = Field(
        default=2, ge=0, le=127, description="Least value of branches.electron_id"
    )
    jet_id: int = Field(
        default=2, ge=0, le=127, description="Least value of branches.jet_id; 2 is tight"
    )
    jet_pileup_id: int = Field(
        default=1, ge=0, le=127, description="Least value of branches.jet_pileup_id; 1 is loose"
    )
    b_tag: float = Field(
        default=0.2783,
        ge=0,
        description="A b jet has branches.b_tag above this (DeepJet medium, 2018)",
    )
