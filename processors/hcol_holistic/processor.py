"""The holistic study's selection as a coffea processor."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

import hist
import numpy as np

from hcol.columns import Branches, Origin, Records, offsets_after
from hcol.columns.particles import (
    FIELDS,
    ParticleReading,
    Particles,
    identity_of,
    impact_width,
    particle_columns,
    particles_of,
    require_particle_limit,
    weights_of,
)
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.errors import InputError
from hcol.kernels import cutflow
from hcol_holistic import vectors
from hcol_holistic.event_features import event_features
from hcol_holistic.events import Events
from hcol_holistic.selection import NeutrinoCuts, total_momentum, z_muons
from hcol_holistic.selection_settings import Channel, SelectionSettings

_MASS_BINS = 480


class HolisticProcessor(ColumnProcessor):
    """Selects ZH candidates from Delphes, EDM4hep or `hcol simulate` events, and keeps them whole.

    The μμ channel asks for two muons of opposite charge, and the νν channel for its preselection.
    The output for each dataset holds `sum_weights` before cuts, the `cutflow`, and the histogram of
    `mass`: that of all particles but the Z's muons, in GeV. docs/holistic-method.md lists a skim's
    columns.

    Args:
        selection: The channel, its cuts and how particles are read, as their class or as a dict.
            A dataset's `channel` metadata takes the place of `selection.channel`.

    >>> HolisticProcessor(selection={"channel": "nunu"}).selection.preselection.min_pt
    10.0
    """

    def __init__(self, selection: SelectionSettings | Mapping[str, Any] | None = None) -> None:
        self.selection = SelectionSettings.checked(selection or {}, "selection")

    def fingerprint(self) -> dict[str, Any]:
        """All that decides the result, apart from the code."""
        return {"selection": self.selection.model_dump(mode="json")}

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        self._channel(origin)
        return particle_columns(available, self.selection.reading, origin.path)

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        # Impact parameters enter no cut and no histogram, so only a skim needs them prepared.
        as_stored = ParticleReading(ideal_identity=self.selection.ideal_identity)
        particles = particles_of(branches, self.selection.reading if keep_rows else as_stored)
        weights = weights_of(branches)
        require_particle_limit(particles.offsets, branches.origin.path)
        is_z_muon, cuts = self._cuts(particles, self._channel(branches.origin))
        passed = np.logical_and.accumulate(list(cuts.values()))
        counted = cutflow(list(cuts), passed.sum(axis=0), weights)
        rows = np.flatnonzero(passed[-1])

        axis = hist.axis.Regular(
            _MASS_BINS, 0, self.selection.energy, name="mass", label="Mass [GeV]"
        )
        mass = hist.Hist(axis, storage=hist.storage.Weight())
        mass.fill(vectors.mass(total_momentum(particles, is_z_muon)[:, rows]), weight=weights[rows])
        summary = {"sum_weights": counted["all"]["weight"], "cutflow": counted, "mass": mass}
        if not keep_rows:
            return Processed(summary)
        events = self._events(particles, is_z_muon, rows)
        flat = identity_of(branches) | {"event_hash": particles.event_hash, "weight": weights}
        table = {
            **{name: column[rows] for name, column in flat.items()},
            **event_features(events, self.selection.energy),
            **events.skim_columns(),
        }
        return Processed(summary, {"events": table})

    def _channel(self, origin: Origin) -> str:
        channel = origin.metadata.get("channel", self.selection.channel)
        if channel not in get_args(Channel):
            raise InputError(
                f"dataset {origin.dataset!r} has the channel {channel!r}: use mumu or nunu"
            )
        return channel

    def _cuts(self, particles: Particles, channel: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Which particles are the Z's muons, and which events pass each cut."""
        offsets, sound = particles.offsets, particles.energy >= 0
        for name in FIELDS:
            sound &= np.isfinite(getattr(particles, name))
        cuts = {"has_particles": np.diff(offsets) > 0, "finite": ~_any_in_event(offsets, ~sound)}
        is_z_muon = np.zeros(len(sound), bool)
        if channel == "mumu":
            is_z_muon = z_muons(particles)
            cuts["muon_pair"] = _any_in_event(offsets, is_z_muon)
        elif self.selection.preselection:
            with np.errstate(invalid="ignore"):
                cuts |= NeutrinoCuts(self.selection.preselection, self.selection.energy)(particles)
        return is_z_muon, cuts

    def _events(self, particles: Particles, is_z_muon: np.ndarray, rows: np.ndarray) -> Events:
        everything = particles.records().columns | {"is_z_muon": is_z_muon}
        offsets, columns = Records(particles.offsets, everything).rows(rows)
        pt = np.maximum(np.hypot(columns["px"], columns["py"]), np.float32(1e-3))
        columns["impact_error"] = impact_width(self.selection.impact, pt, columns["pz"])
        return Events(offsets, columns)


def _any_in_event(offsets: np.ndarray, marked: np.ndarray) -> np.ndarray:
    return np.diff(offsets_after(offsets, np.flatnonzero(marked))) > 0
