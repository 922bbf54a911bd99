"""Everything that the holistic study file can set. study.yaml holds the defaults."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from hcol.simulate.settings import HiggsFactoryDetector
from hcol.study import (
    Sample,
    SampleName,
    Samples,
    SampleSettings,
    Settings,
    StageContext,
    WithoutNulls,
)
from hcol_holistic.selection_settings import Channel, SelectionSettings
from hcol_holistic.training_settings import MODES, Training


class HolisticSample(Sample):
    channel: Channel = Field(description="Whose selection and network it goes through")
    process: SampleName = Field(
        description="Its class: the Higgs's decay (bb, cc, gg, WW or ZZ), or a background's name"
    )
    fusion: bool = Field(default=False, description="Whether the Higgs comes from WW fusion")

    @model_validator(mode="before")
    @classmethod
    def _role_follows_the_process(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        role = "signal" if values.get("process") in MODES else "background"
        if values.get("role", role) != role:
            raise ValueError(f"the role of this `process` is {role}: leave `role` out")
        return values | {"role": role}

    @property
    def metadata(self) -> dict[str, Any]:
        return {"channel": self.channel}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.fusion and (self.channel, self.role) != ("nunu", "signal"):
            raise ValueError("a `fusion` sample is a Higgs decay in the channel nunu")
        return self


class ChannelSettings(Settings):
    events_per_class: int | None = Field(
        default=None, ge=1, description="In place of `training.events_per_class`"
    )


class Measurement(Settings):
    min_effective_events: float = Field(
        default=10, ge=1, description="Least (Σw)²/Σw² behind the S + B of a region or category"
    )
    max_categories: int = Field(
        default=40, ge=1, le=1000, description="Of the fit, in each half of a channel's test events"
    )


class Assumptions(Settings):
    fusion_gain: float = Field(
        default=0.17, ge=0, description="Added to a νν signal that has no `fusion` sample"
    )
    electron_penalty: float = Field(
        default=0.1, ge=0, description="eeH is this much worse than μμH"
    )
    tau_penalty: float = Field(default=0.1, ge=0, description="ττH is this much worse than eeH")


class Peaks(Settings):
    """The samples whose hadronic mass shows the detector's resolution; an absent one is skipped."""

    W: str = Field(default="WW_lnuqq", description="Its events with a fast muon, less that muon")
    Z: str = Field(default="ZZ_nunuqq", description="All its particles")
    H: str = Field(default="nunuH_gg", description="All its particles")
    events: int = Field(
        default=5000, ge=1, le=10**6, description="Of each, generated without a preselection"
    )


class Series(Settings):
    """Networks trained on more and more events."""

    sizes: tuple[PositiveInt, ...] = Field(
        default=(300, 1000, 3000), max_length=100, description="Training events of each class"
    )
    seeds: tuple[Annotated[int, Field(ge=1, le=100)], ...] = Field(
        default=(3,),
        min_length=1,
        description="Trainings at each of the sizes in turn; the last holds for all that are left",
    )
    fit_from: int = Field(default=1, ge=1, description="Smaller sizes stay out of the fitted laws")

    def runs(self) -> list[tuple[int, int]]:
        """Each size, with each of its seeds' offsets from `training.seed`."""
        counts = {
            size: self.seeds[min(i, len(self.seeds) - 1)] for i, size in enumerate(self.sizes)
        }
        return [(size, seed) for size in sorted(counts) for seed in range(counts[size])]


class Scaling(Series):
    channel: Channel = Field(default="mumu", description="Also of the `herwig` and `inputs` stages")


class PreselectionComparison(Series):
    events: int = Field(
        default=10_000, ge=1, le=10**9, description="Of each νν sample, without the preselection"
    )


class Herwig(Settings):
    folder: Path | None = Field(
        default=None, description="Holds NAME.hepmc.gz for each sample of `scaling.channel`"
    )


class HolisticSettings(SampleSettings):
    luminosity_fb: float = Field(default=21_600, gt=0, description="Integrated luminosity, in fb⁻¹")
    channels: Annotated[dict[Channel, ChannelSettings], WithoutNulls]
    samples: Samples[HolisticSample]  # type: ignore[assignment]
    detector: HiggsFactoryDetector = HiggsFactoryDetector()
    selection: SelectionSettings = SelectionSettings()
    training: Training = Training()
    measurement: Measurement = Measurement()
    assumptions: Assumptions = Assumptions()
    peaks: Peaks = Peaks()
    scaling: Scaling = Scaling()
    herwig: Herwig = Herwig()
    inputs_comparison: Series = Series()
    preselection_comparison: PreselectionComparison = PreselectionComparison()

    @model_validator(mode="after")
    def _keep_what_is_used(self) -> Self:
        for name in [
            n for n, sample in self.samples.items() if sample.channel not in self.channels
        ]:
            del self.samples[name]
        if not self.samples:
            raise ValueError("samples: none is in one of the `channels`")
        for channel in list(self.channels):
            processes = {s.process for s in self.samples.values() if s.channel == channel}
            if not processes:
                del self.channels[channel]
            elif len(processes) < 2 or processes.isdisjoint(MODES):
                raise ValueError(
                    f"samples: {channel} needs two processes at least, one of them among "
                    f"{', '.join(MODES)}; it has {', '.join(sorted(processes))}"
                )
        if self.detector.layout != "particles":
            raise ValueError("detector.layout must be `particles`: the network sees whole events")
        return self


Context = StageContext[HolisticSettings]
