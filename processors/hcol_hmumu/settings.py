"""Everything that the H → μμ study file can set. study.yaml holds the defaults."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, NonNegativeFloat, model_validator

from hcol.columns.corrections import CorrectionSettings
from hcol.columns.layouts import BranchSettings
from hcol.learn.discriminators import NetworkSettings, TreeSettings
from hcol.stats.peak_search import PeakSettings
from hcol.study import OneOrMore, Sample, Samples, SampleSettings, Settings, StageContext
from hcol_hmumu.features import FeatureSet
from hcol_hmumu.selection_settings import ProcessorSettings, SelectionSettings

Role = Literal["signal", "background", "data"]
DiscriminatorName = Literal["bdt", "dnn", "disco_dnn", "disco_bdt"]


class HmumuSample(Sample):
    role: Role = Field(description="What the sample is in the training and the fit")
    rate_uncertainty: float = Field(
        default=0, ge=0, lt=1, description="Relative, on the cross section"
    )
    selection: SelectionSettings | None = Field(
        default=None, description="What differs from the study's block, such as a year's b_tag"
    )
    branches: BranchSettings | None = Field(
        default=None, description="What differs from the study's block"
    )
    corrections: CorrectionSettings | None = Field(
        default=None, description="What differs from the study's block; null removes an entry"
    )


class PlainTrees(TreeSettings):
    strength: float = Field(default=0, ge=0, le=0, description="Plain trees are not decorrelated")


class PlainNetwork(NetworkSettings):
    strength: float = Field(
        default=0, ge=0, le=0, description="The plain network is not decorrelated"
    )


class Training(Settings):
    discriminators: Annotated[tuple[DiscriminatorName, ...], OneOrMore] = Field(
        default=get_args(DiscriminatorName),
        min_length=1,
        description="Which to train; disco_ ones are decorrelated",
    )
    folds: int = Field(
        default=3, ge=2, le=20, description="Each is scored by models trained on the others"
    )
    max_events: int = Field(
        default=2_000_000,
        ge=100,
        description="Of each class in one training, which bounds its memory",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="Of the folds, the weights and the batches"
    )
    max_dcor: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="If set, each disco_ model takes the least λ that gives this R",
    )
    strength_scan: tuple[NonNegativeFloat, ...] = Field(
        default=(0, 0.25, 1, 4), description="Multiples of λ at which AUC and R are compared"
    )
    bdt: PlainTrees = PlainTrees()
    dnn: PlainNetwork = PlainNetwork()
    disco_dnn: NetworkSettings = NetworkSettings()
    disco_bdt: TreeSettings = TreeSettings()


class Categories(Settings):
    min_gain: float = Field(
        default=0.01, gt=0, description="Least relative gain in S/√B from a boundary"
    )
    min_effective_events: float = Field(
        default=100, ge=1, description="Least (Σw)²/Σw² of the background in a category"
    )


class Independence(Settings):
    max_events: int = Field(
        default=2_000_000,
        ge=100,
        description="Of each class on which AUC and R are measured, which bounds the memory",
    )
    permutations: int = Field(default=99, ge=1, le=10**5, description="For the p-value of R")
    sample_size: int = Field(
        default=10_000, ge=10, description="Events in each sample of the √V test"
    )
    samples: int = Field(default=100, ge=2, le=10**5, description="How many such samples are drawn")


class Inference(Settings):
    injected: tuple[NonNegativeFloat, ...] = Field(
        default=(0, 1, 3), description="The μ put into toys"
    )
    toys: int = Field(default=100, ge=2, le=10**6, description="For each injected μ")


class HmumuSettings(SampleSettings, ProcessorSettings):
    samples: Samples[HmumuSample]  # type: ignore[assignment]
    luminosity_fb: float = Field(default=137, gt=0, description="Integrated luminosity, in fb⁻¹")
    luminosity_uncertainty: float = Field(default=0.016, ge=0, lt=1, description="Relative")
    features: Annotated[tuple[FeatureSet, ...], OneOrMore] = Field(
        default=(),
        description="S, J or both; if empty, S, and J too if every sample has constituents",
    )
    training: Training = Training()
    categories: Categories = Categories()
    independence: Independence = Independence()
    fit: PeakSettings = PeakSettings()
    jackknife_blocks: int = Field(
        default=10, ge=2, le=100, description="For the errors on R, significances and gains"
    )
    inference: Inference = Inference()

    @property
    def blinded(self) -> bool:
        """`hcol skim` then prints no count of data."""
        return self.fit.blinded

    @model_validator(mode="after")
    def _has_both_classes(self) -> Self:
        for role in ("signal", "background"):
            if not any(sample.role == role for sample in self.samples.values()):
                raise ValueError(f"samples: none has the role {role}")
        return self

    @model_validator(mode="after")
    def _sums_the_weight_that_is_read(self) -> Self:
        for name, sample in self.samples.items():
            weight = (sample.branches or self.branches).weight
            if sample.sum_weights == "runs" and weight != "genWeight":
                raise ValueError(
                    f"samples.{name}.sum_weights is 'runs', which sums genWeight, but "
                    f"branches.weight is {weight}: change one of them"
                )
        return self

    @model_validator(mode="after")
    def _samples_share_their_bins(self) -> Self:
        for name, sample in self.samples.items():
            for key in ("mass_window", "mass_bin_width"):
                if getattr(sample.selection or self.selection, key) != getattr(self.selection, key):
                    raise ValueError(f"samples.{name}.selection.{key} must be the study's")
        return self


Context = StageContext[HmumuSettings]
