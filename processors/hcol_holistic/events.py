"""Selected events, seen as the Z's muons and a Higgs candidate made of every other particle."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import awkward as ak
import numpy as np

from hcol.columns import Records, offsets_after, row_of_each
from hcol.columns.particles import FIELDS
from hcol.columns.pdg import Species
from hcol.kernels import offsets_of
from hcol.learn.inputs import runs_within
from hcol_holistic import vectors
from hcol_holistic.durham import DurhamJets, durham
from hcol_holistic.vertices import Vertices, find_vertices

SPECIES = {name.lower(): code for name, code in vars(Species).items() if name.isupper()}
#: Begins the name of each column of a skim that holds a list of particles.
PARTICLE_PREFIX = "particle_"
#: `impact_error` is the resolution of d0 and of dz, in mm.
PARTICLE_FIELDS = (*FIELDS, "impact_error", "is_z_muon")
#: A lighter candidate, as of one photon, has no useful rest frame and stays in the laboratory's.
_LEAST_MASS = 1.0
#: Tracks of a lower significance are not searched for vertices.
_LEAST_SIGNIFICANCE = 2.5
#: The arrays derived from a particle take about 500 bytes.
_BLOCK_PARTICLES = 50_000


class ExclusiveJets(NamedTuple):
    """So many exclusive jets `per_event`. Jet j of event i is group i * per_event + j."""

    per_event: int
    #: Of each of the candidate's particles.
    group: np.ndarray
    #: In the candidate's rest frame, 4 × groups.
    momenta: np.ndarray

    def sum(self, values: np.ndarray) -> np.ndarray:
        return vectors.sum_by(self.group, self.momenta.shape[1], values)

    def by_event(self, values: np.ndarray) -> np.ndarray:
        """From ... × groups to ... × events × jets."""
        return values.reshape(
            *values.shape[:-1], values.shape[-1] // self.per_event, self.per_event
        )


@dataclass(frozen=True)
class ParticleGroups:
    """Each event's particles, with the columns `PARTICLE_FIELDS`."""

    offsets: np.ndarray
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, field: str) -> np.ndarray:
        return self.columns[field]

    @cached_property
    def event(self) -> np.ndarray:
        return row_of_each(self.offsets)

    @cached_property
    def momenta(self) -> np.ndarray:
        return np.array([self[name] for name in ("px", "py", "pz", "energy")], np.float64)

    @cached_property
    def total(self) -> np.ndarray:
        return self.sum(self.momenta)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return vectors.sum_by(self.event, len(self), values)


class Candidates(ParticleGroups):
    """What may be the Higgs's decay products."""

    @cached_property
    def at_rest(self) -> np.ndarray:
        """The momenta in the rest frame of their sum."""
        mass = vectors.mass(self.total)
        light = mass < _LEAST_MASS
        frame = np.where(light, np.array([[0], [0], [0], [1]]), self.total)
        mass = np.where(light, 1, mass)
        return vectors.in_rest_frame(self.momenta, frame[:, self.event], mass[self.event])

    @cached_property
    def clustering(self) -> DurhamJets:
        return durham(self.at_rest, self.offsets)

    def jets(self, count: int) -> ExclusiveJets:
        group = self.event * count + self.clustering.jet[count - 1]
        return ExclusiveJets(count, group, vectors.sum_by(group, len(self) * count, self.at_rest))

    @cached_property
    def impact(self) -> np.ndarray:
        """From the collision to the nearest point of each track, taken as straight, in mm."""
        px, py, _, _ = self.momenta
        scale = self["d0"] / (vectors.transverse(self.momenta) + vectors.TINY)
        point, along = (
            np.stack([scale * py, -scale * px, self["dz"]]),
            vectors.direction(self.momenta),
        )
        return point - vectors.dot(point, along) * along

    @cached_property
    def significance(self) -> np.ndarray:
        """Of the impact parameter: √(d0² + dz²) over their resolution."""
        return np.sqrt(self["d0"] ** 2 + self["dz"] ** 2) / self["impact_error"]

    @cached_property
    def vertices(self) -> Vertices:
        at = np.flatnonzero(self.significance > _LEAST_SIGNIFICANCE)
        tracks = (self.momenta, self.impact, self["impact_error"], self["charge"])
        found = find_vertices(
            offsets_after(self.offsets, at), *(column[..., at] for column in tracks)
        )
        spread = Vertices(*(np.zeros(len(self.event), column.dtype) for column in found))
        for everywhere, column in zip(spread, found, strict=True):
            everywhere[at] = column
        return spread


class Events(ParticleGroups):
    @classmethod
    def of_skim(cls, rows: Any) -> Self:
        """From a pyarrow record batch of a skim's rows."""
        lists = {field: rows[PARTICLE_PREFIX + field] for field in PARTICLE_FIELDS}
        columns = {field: column.flatten().to_numpy(False) for field, column in lists.items()}
        return cls(offsets_of(lists["px"].value_lengths().to_numpy()), columns)

    def blocks(self) -> Iterator[Self]:
        """One run of these events or more, each few enough to work on in little memory."""
        for run in runs_within(np.diff(self.offsets), _BLOCK_PARTICLES) or [slice(0, 0)]:
            offsets = self.offsets[run.start : run.stop + 1]
            columns = {
                name: column[offsets[0] : offsets[-1]] for name, column in self.columns.items()
            }
            yield type(self)(offsets - offsets[0], columns)

    def skim_columns(self) -> dict[str, ak.Array]:
        lists = Records(self.offsets, self.columns).to_awkward()
        return {PARTICLE_PREFIX + field: lists[field] for field in PARTICLE_FIELDS}

    @cached_property
    def candidates(self) -> Candidates:
        kept = np.flatnonzero(~self["is_z_muon"])
        columns = {name: column[kept] for name, column in self.columns.items()}
        return Candidates(offsets_after(self.offsets, kept), columns)
