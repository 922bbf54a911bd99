"""One channel's part of a skim."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow.parquet as pq

from hcol.engine.fingerprints import fingerprint
from hcol.engine.skims.reading import open_skim
from hcol.errors import InputError
from hcol.learn.cloud_streams import is_test_event
from hcol.study.skimming import SKIM_FOLDER
from hcol_holistic.training_settings import MODES, Training


@dataclass(frozen=True)
class Skimmed:
    channel: str
    #: Where the samples were generated and skimmed.
    folder: Path
    #: The settings of each sample, and its parts.
    samples: Mapping[str, Any]
    parts: Mapping[str, list[str]]

    @classmethod
    def open(cls, folder: Path, samples: Mapping[str, Any], channel: str) -> Self:
        own = {name: sample for name, sample in samples.items() if sample.channel == channel}
        fileset = open_skim(folder / SKIM_FOLDER).fileset()
        return cls(channel, folder, own, {name: fileset.get(name, []) for name in own})

    @cached_property
    def digest(self) -> str:
        """Of the events themselves, so that a change to another channel repeats no work here."""
        return fingerprint([(name, [*map(Path, parts)]) for name, parts in self.parts.items()])

    @property
    def processes(self) -> list[str]:
        """The Higgs decays, then the backgrounds."""
        present = dict.fromkeys(sample.process for sample in self.samples.values())
        return [
            *(mode for mode in MODES if mode in present),
            *(p for p in present if p not in MODES),
        ]

    def parts_of(self, process: str) -> list[str]:
        names = (name for name, sample in self.samples.items() if sample.process == process)
        return [part for name in names for part in self.parts[name]]

    def training_events(self, training: Training) -> dict[str, int]:
        """Of each process that has events both to train and to validate on."""
        held_out = training.test_fraction + training.validation_fraction
        untrained = training.model_copy(update={"test_fraction": held_out})
        available = {}
        for process in self.processes:
            train = validate = 0
            for part in self.parts_of(process):
                hashes = pq.ParquetFile(part).read(["event_hash"])[0].to_numpy()
                unseen = int(is_test_event(hashes, untrained).sum())
                train += len(hashes) - unseen
                validate += unseen - int(is_test_event(hashes, training).sum())
            if train and validate:
                available[process] = train
        if len(available) < 2 or available.keys().isdisjoint(MODES):
            raise InputError(
                f"too few {self.channel} events were selected to train on (processes that have "
                f"enough: {', '.join(available) or 'none'}): give the samples more events"
            )
        return available
