"""Every reconstructed particle of an event, from Delphes, EDM4hep or `hcol simulate` files.

`formats` gives the particles as each format stores them, and here they are made alike.
"""

import os
from collections.abc import Collection
from typing import Any

import awkward as ak
import numpy as np

from hcol.columns.branches import Branches, Origin
from hcol.columns.io.sources import FileBranches, open_source
from hcol.columns.particles.formats import (
    DelphesParticles,
    Edm4hepParticles,
    HcolParticles,
    ParticleFormat,
)
from hcol.columns.particles.model import FIELDS, Particles
from hcol.columns.particles.settings import ParticleReading
from hcol.columns.particles.smearing import hash_entries, impact_noise
from hcol.columns.records import offsets_after, row_of_each
from hcol.errors import InputError
from hcol.kernels.hashing import mix

_FORMATS = (HcolParticles, DelphesParticles, Edm4hepParticles)
_AS_STORED = ParticleReading()
#: An impact parameter below a nanometre reads as 0. No detector resolves it, but a simulation
#: that does not smear shows the 5e-11 mm that a Higgs boson flies, and with it the event's label.
_UNRESOLVED_MM = 1e-6
#: Tracks whose d0 is within about this of the beam are the likeliest to come from the collision.
_PROMPT_MM = 0.01


def read_particles(path: str | os.PathLike[str], **reading: Any) -> ak.Array:
    """Read every reconstructed particle of a file.

    Args:
        path: The path or URL of a Delphes, EDM4hep or `hcol simulate` file.
        **reading: The fields of `ParticleReading`, which make files from different simulations
            alike: `ideal_identity`, `impact` and `from_primary_vertex`.

    Returns:
        Events × particles with `px py pz energy` (GeV), `charge`, `d0 dz` (mm) and `species`.
        `species` is 0 to 6 for μ, e, γ, π, K, p and neutral hadrons, and d0 = (x p_y - y p_x) / pT.
        Impact parameters are 0 for neutral particles, and below a nanometre.

    >>> import hcol, tempfile, pathlib
    >>> from hcol.simulate.settings import Generator, HiggsFactoryDetector
    >>> from hcol.simulate.shards import simulate_shard
    >>> beams = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 240")
    >>> generator = Generator(pythia=(*beams, "HiggsSM:ffbar2HZ = on"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "zh.root")
    ...     _ = simulate_shard(generator, HiggsFactoryDetector(), seed=1, events=3, path=path)
    ...     particles = hcol.read_particles(path)
    >>> len(particles), particles.fields
    (3, ['px', 'py', 'pz', 'energy', 'charge', 'd0', 'dz', 'species'])
    """
    settings = ParticleReading.checked(reading, "read_particles")
    with open_source(os.fspath(path)) as source:
        origin = Origin("events", source.path, source.file_id)
        branches = FileBranches(source, origin, 0, source.num_entries)
        return particles_of(branches, settings).records().to_awkward()


def particle_format(
    available: Collection[str], reading: ParticleReading = _AS_STORED, path: str = "the file"
) -> ParticleFormat:
    """The reader for a file with these branches."""
    for kind in _FORMATS:
        if kind.signature in available:
            return kind(available, reading)
    raise InputError(
        f"{path} has none of the branches {', '.join(kind.signature for kind in _FORMATS)}: whole "
        "events need Delphes, EDM4hep, or `hcol simulate` with the detector's layout `particles`"
    )


def particle_columns(
    available: Collection[str], reading: ParticleReading = _AS_STORED, path: str = "the file"
) -> list[str]:
    """Name the branches that `particles_of`, `weights_of` and `identity_of` read.

    Args:
        available: The names of the file's branches, which tell its format.
        reading: The steps that `particles_of` will be asked to take.
        path: What an error calls the file.

    Returns:
        The names, for a `ColumnProcessor` to give as its `columns`.

    >>> particle_columns(["Event.Weight"])[:3]
    ['EFlowTrack.PT', 'EFlowTrack.Eta', 'EFlowTrack.Phi']
    """
    return particle_format(available, reading, path).columns()


def particles_of(branches: Branches, reading: ParticleReading = _AS_STORED) -> Particles:
    """Read a chunk's particles, as `read_particles` defines them.

    Args:
        branches: A chunk of a Delphes, EDM4hep or `hcol simulate` file.
        reading: The steps that make files from different simulations alike.

    Returns:
        The particles in flat NumPy buffers, with a hash for each event.

    >>> from hcol.columns import branches_of
    >>> muon = dict(px=3.0, py=4.0, pz=0.0, energy=5.0, charge=-1, d0=0.0, dz=0.0, species=0)
    >>> event = dict(run=1, luminosityBlock=1, event=7, genWeight=1.0, hcolFormatVersion=1)
    >>> particles_of(branches_of(ak.Array([{**event, "Particle": [muon]}]))).energy
    array([5.], dtype=float32)
    """
    path = branches.origin.path
    reader = particle_format(branches.names, reading, path)
    if missing := [name for name in reader.columns() if name not in branches.names]:
        raise InputError(f"{path} looks like {reader.name}, but lacks {', '.join(missing)}")
    offsets, stored = reader.particles(branches)
    columns: dict[str, np.ndarray] = {
        name: stored[name].astype(
            np.int8 if name in ("charge", "species") else np.float32, copy=False
        )
        for name in FIELDS
    }
    for name in ("d0", "dz"):
        # Adding 0 clears the sign of a zero. `where` would mispredict every other particle.
        columns[name] = columns[name] * (abs(columns[name]) >= _UNRESOLVED_MM) + np.float32(0)
    particles = Particles(offsets, mix(*reader.numbers(branches)), **columns)
    if reading.impact and stored["unsmeared"].any():
        pt = np.hypot(particles.px, particles.py)
        at = np.flatnonzero(stored["unsmeared"] & (pt > 0))
        hashes = hash_entries(particles.event_hash, offsets)[at]
        d0_noise, dz_noise = impact_noise(reading.impact, pt[at], particles.pz[at], hashes)
        particles.d0[at] += d0_noise
        particles.dz[at] += dz_noise
    if reading.from_primary_vertex:
        _centre_on_vertex(particles)
    return particles


def weights_of(branches: Branches) -> np.ndarray:
    """Read the generator's weights.

    Args:
        branches: A chunk of a Delphes, EDM4hep or `hcol simulate` file.

    Returns:
        Each event's signed weight, or 1 where the file records none.

    >>> from hcol.columns import branches_of
    >>> weights_of(branches_of(ak.Array({"Event.Weight": [[0.5], [-0.5]]})))
    array([ 0.5, -0.5])
    """
    weights = particle_format(branches.names, path=branches.origin.path).weights(branches)
    if len(weights) != len(branches) or not np.isfinite(weights).all():
        raise InputError(f"{branches.origin.path} should hold one finite weight for each event")
    return weights


def identity_of(branches: Branches) -> dict[str, np.ndarray]:
    """Read the numbers that identify each event, from which `Particles.event_hash` derives.

    Delphes and EDM4hep number every file's events from 0. So for those formats the first two
    numbers identify the file, and the third is the event's entry in it.

    Args:
        branches: A chunk of a Delphes, EDM4hep or `hcol simulate` file.

    Returns:
        The columns `run`, `luminosityBlock` and `event`.

    >>> from hcol.columns import branches_of
    >>> identity_of(branches_of(ak.Array({"Event.Weight": [[1.0], [1.0]]})))["event"].tolist()
    [0, 1]
    """
    numbers = particle_format(branches.names, path=branches.origin.path).numbers(branches)
    return dict(zip(("run", "luminosityBlock", "event"), numbers, strict=True))


def _centre_on_vertex(particles: Particles) -> None:
    """Subtract each event's median dz, weighted towards the tracks that start on the beam."""
    tracks = np.flatnonzero(particles.charge)
    offsets = offsets_after(particles.offsets, tracks)
    event = row_of_each(offsets)
    # By event and then dz, as one integer: that sorts several times faster than two keys do.
    bits = particles.dz[tracks].view(np.int32)
    tracks = tracks[np.argsort((event << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits))]
    # Whole numbers, so that an event's sums do not depend on the events before it.
    closeness = _PROMPT_MM / (_PROMPT_MM + np.nan_to_num(abs(particles.d0[tracks]), nan=np.inf))
    below = np.concatenate([[0], np.cumsum(1 + (1e6 * closeness**2).astype(np.int64))])
    median = np.searchsorted(2 * below, below[offsets[:-1]] + below[offsets[1:]]) - 1
    particles.dz[tracks] -= particles.dz[tracks[median[event]]]
