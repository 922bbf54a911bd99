"""A network's scores, weighted to the luminosity."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hcol.engine.normalisation import FB_PER_PB
from hcol.engine.stored_outputs import load_output
from hcol.stats.precision import ScoredEvents
from hcol_holistic.settings import HolisticSettings
from hcol_holistic.stages.skimmed import Skimmed
from hcol_holistic.training_settings import MODES


@dataclass(frozen=True)
class Scored:
    events: ScoredEvents
    #: What the network's file says of its training.
    notes: dict[str, Any]
    #: By class: the network's outputs, then any process that had too few events to train on.
    processes: list[str]
    #: σ L of each process, before any cut.
    produced: dict[str, float]
    test_events: dict[str, int]

    @property
    def signals(self) -> dict[str, int]:
        """The class of each Higgs decay that has a score."""
        return {name: index for index, name in enumerate(self.notes["classes"]) if name in MODES}

    @classmethod
    def load(
        cls,
        path: Path,
        skimmed: Skimmed,
        settings: HolisticSettings,
        *,
        fusion: bool = True,
        at_most: Mapping[str, int] | None = None,
    ) -> Self:
        """With `fusion`, νν signals have their fusion samples or else the assumed gain.

        `at_most` caps the test events of each sample.
        """
        stored, normalised = load_output(path), skimmed.everything.samples
        summaries = skimmed.everything.skim.summary["datasets"]
        samples = {name: s for name, s in skimmed.samples.items() if fusion or not s.fusion}
        processes = list(dict.fromkeys([*stored["notes"]["classes"], *skimmed.processes]))
        simulated = {sample.process for sample in samples.values() if sample.fusion}
        produced, parts, units = dict.fromkeys(processes, 0.0), [], []
        for name, sample in samples.items():
            luminosity, norm = settings.luminosity_fb, normalised[name]
            if fusion and skimmed.channel == "nunu" and sample.process in set(MODES) - simulated:
                luminosity *= 1 + settings.assumptions.fusion_gain
            expected = (norm.cross_section_pb or 0) * FB_PER_PB * luminosity
            produced[sample.process] += expected
            tested = _joined(stored, name, at_most[name] if at_most else None)
            if count := len(tested["weight"]):
                tested["weight"] = tested["weight"] * (
                    norm.scale(luminosity) * summaries[name]["events_selected"] / count
                )
                units.append(abs(tested["weight"]).mean())
            else:
                totals = "events_read", "events_before_cuts", "runs_event_count"
                tried = max(summaries[name].get(key) or 0 for key in totals)
                units.append(expected / max(tried * stored["fraction"], 1))
            parts.append(tested)
        counts = [len(tested["weight"]) for tested in parts]
        events = ScoredEvents(
            np.concatenate([tested["scores"] for tested in parts]),
            np.concatenate([tested["weight"] for tested in parts]),
            np.repeat(np.arange(len(parts)), counts),
            np.concatenate([tested["half"] for tested in parts]),
            np.array([processes.index(sample.process) for sample in samples.values()]),
            np.array(units),
        )
        return cls(
            events, stored["notes"], processes, produced, dict(zip(samples, counts, strict=True))
        )


def _joined(stored: Any, sample: str, at_most: int | None) -> dict[str, np.ndarray]:
    # An empty start sets the types, and stands for a sample that has no part.
    start = {
        "scores": np.empty((0, len(stored["notes"]["classes"])), np.float32),
        "weight": np.empty(0),
        "half": np.empty(0, np.int8),
    }
    parts = [start, *stored["samples"][sample]]
    return {name: np.concatenate([part[name] for part in parts])[:at_most] for name in start}
