"""The W, Z and Higgs mass peaks, which show the detector's resolution."""

from collections.abc import Collection
from typing import Any

import hist
import numpy as np

from hcol.columns import Branches, Origin, row_of_each
from hcol.columns.particles import particle_columns, particles_of, weights_of
from hcol.columns.pdg import Species
from hcol.engine.processor import ColumnProcessor, Processed
from hcol.study import generate_samples, sample_fileset
from hcol_holistic import vectors
from hcol_holistic.selection import total_momentum
from hcol_holistic.settings import Context
from hcol_holistic.stages.simulate import resized

_FOLDER = "peaks"
PEAKS = f"{_FOLDER}/peaks.json"
#: In GeV.
_AXIS = hist.axis.Regular(1200, 40, 160)
_FAST_MUON = 20.0
#: Of the events, the share that lies within one standard deviation of a Gaussian's centre.
_ONE_SIGMA = 0.6827


class _HadronicMass(ColumnProcessor):
    """Of all particles; in the dataset `W`, of events with one fast muon, less that muon."""

    def columns(self, available: Collection[str], origin: Origin) -> list[str]:
        return particle_columns(available, path=origin.path)

    def process_branches(self, branches: Branches, *, keep_rows: bool = False) -> Processed:
        particles, is_w = particles_of(branches), branches.origin.dataset == "W"
        event, size = row_of_each(particles.offsets), len(branches)
        lepton = is_w & (particles.species == Species.MUON) & (particles.energy > _FAST_MUON)
        mass = vectors.mass(total_momentum(particles, lepton))
        kept = (vectors.sum_by(event, size, lepton) == is_w) & np.isfinite(mass)
        return Processed(
            {"mass": hist.Hist(_AXIS).fill(mass[kept], weight=weights_of(branches)[kept])}
        )


def peaks(context: Context) -> None:
    settings = context.settings
    names = {boson: getattr(settings.peaks, boson) for boson in "WZH"}
    samples = {
        boson: resized(context, settings.samples[name], settings.peaks.events)
        for boson, name in names.items()
        if name in settings.samples
    }
    generate_samples(context, samples, within=_FOLDER)
    described = {}
    if samples:
        fileset = sample_fileset(samples, context.out / _FOLDER)
        output = context.run(_HadronicMass(), fileset, **context.execution.options()).output
        described = {
            boson: {"sample": names[boson], **_describe(output[boson]["mass"].values())}
            for boson in samples
            if boson in output and output[boson]["mass"].sum() > 0
        }
    edges = _AXIS.edges[[0, -1]].tolist()
    context.save(PEAKS, {"range": edges, "peaks": described})


def _describe(values: np.ndarray) -> dict[str, Any]:
    """The centre and half the width of the narrowest range that holds 68% of the events."""
    below = np.maximum.accumulate(np.r_[0, values.cumsum()])
    stops = np.searchsorted(below, below + _ONE_SIGMA * below[-1])
    widths = np.where(stops < len(below), stops - np.arange(len(below)), len(below))
    low, high = _AXIS.edges[[widths.argmin(), stops[widths.argmin()]]].tolist()
    return {
        "centre": (low + high) / 2,
        "half_width": (high - low) / 2,
        "histogram": values.tolist(),
    }
