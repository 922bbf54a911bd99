"""One channel's part of a skim."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from hcol.errors import InputError
from hcol.learn.cloud_streams import is_test_event
from hcol.study import SkimmedSamples
from hcol_holistic.settings import HolisticSample
from hcol_holistic.training_settings import MODES, Training


@dataclass(frozen=True)
class Skimmed:
    channel: str
    #: The settings of the channel's samples.
    samples: Mapping[str, HolisticSample]
    everything: SkimmedSamples

    @classmethod
    def open(cls, folder: Path, samples: Mapping[str, HolisticSample], channel: str) -> Self:
        within = {name: sample for name, sample in samples.items() if sample.channel == channel}
        return cls(channel, within, SkimmedSamples(folder))

    @cached_property
    def digests(self) -> dict[str, str]:
        """Of each sample's events, so that a change to another channel repeats no work here."""
        return {name: self.everything.rows_hash([name]) for name in self.samples}

    @property
    def processes(self) -> list[str]:
        """The Higgs decays, then the backgrounds."""
        present = dict.fromkeys(sample.process for sample in self.samples.values())
        return [
            *(mode for mode in MODES if mode in present),
            *(p for p in present if p not in MODES),
        ]

    def names_of(self, process: str) -> list[str]:
        return [name for name, sample in self.samples.items() if sample.process == process]

    def training_events(self, training: Training) -> dict[str, int]:
        """Of each process that has events both to train and to validate on."""
        held_out = training.test_fraction + training.validation_fraction
        untrained = training.model_copy(update={"test_fraction": held_out})
        available = {}
        for process in self.processes:
            hashes = self.everything.read(self.names_of(process), ["event_hash"])["event_hash"]
            unseen, tested = (int(is_test_event(hashes, s).sum()) for s in (untrained, training))
            if len(hashes) > unseen > tested:
                available[process] = len(hashes) - unseen
        if len(available) < 2 or available.keys().isdisjoint(MODES):
            raise InputError(
                f"too few {self.channel} events were selected to train on (processes that have "
                f"enough: {', '.join(available) or 'none'}): give the samples more events"
            )
        return available
