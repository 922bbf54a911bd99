"""From a skim's rows to what the network takes: the paper's inputs, or the extended ones."""

import numpy as np
import pyarrow as pa

from hcol.learn.inputs import Clouds
from hcol_holistic import vectors
from hcol_holistic.event_features import HIGGS_MASS, PAIRS, W_MASS, pair_masses
from hcol_holistic.events import PARTICLE_PREFIX, SPECIES, Candidates, Events, ExclusiveJets
from hcol_holistic.selection import Z_MASS

#: Every other column of a skim that is not a list describes the event to the network.
_BOOKKEEPING = ("run", "luminosityBlock", "event", "event_hash", "weight")
#: Each is given a second time as arsinh((x - centre) / width), which magnifies its peak.
_PEAKS = {
    "mass": (HIGGS_MASS, 3.0),
    "dimuon_mass": (Z_MASS, 2.0),
    "recoil_mass": (HIGGS_MASS, 0.5),
    "missing_mass": (Z_MASS, 5.0),
    "w_mass": (W_MASS, 2.0),
    "z_mass": (Z_MASS, 2.0),
}
#: Impact parameters are squashed by an arsinh, which is linear below this many mm.
_IMPACT_SCALE = 0.01
#: In GeV, or radians. It keeps logarithms finite.
_FLOOR = 1e-3


def paper_inputs(rows: pa.RecordBatch) -> Clouds:
    """Particles at (Δη, Δφ) from the momentum of all of them but the Z's muons."""
    events = Events.of_skim(rows)
    particles, axis = (
        _collider_coordinates(events.momenta),
        _collider_coordinates(events.candidates.total),
    )
    log_pt, log_energy, _, _ = particles
    pt_share, energy_share, eta, phi = particles - axis[:, events.event]
    phi = (phi + np.pi) % (2 * np.pi) - np.pi
    features = [
        *(eta, phi, log_pt, log_energy, pt_share, energy_share, np.hypot(eta, phi)),
        *(np.arcsinh(events[name] / _IMPACT_SCALE) for name in ("d0", "dz")),
        *_identity(events),
    ]
    no_event_features = np.empty((len(events), 0), np.float32)
    return Clouds(_matrix([eta, phi]), _matrix(features), events.offsets, no_event_features)


def extended_inputs(rows: pa.RecordBatch) -> Clouds:
    """Particles relative to their jets in the Higgs candidate's rest frame, and event features."""
    events = Events.of_skim(rows)
    candidates, is_z_muon = events.candidates, events["is_z_muon"]
    two, four = candidates.jets(2), candidates.jets(4)
    direction = _in_jet_axes(candidates, four)
    relative = [
        *direction,
        *_in_jet(candidates, two),
        *_in_jet(candidates, four),
        *_in_boson(candidates, four),
        *_displacement(candidates, four),
    ]
    absolute = [
        np.log(events["energy"] + _FLOOR),
        abs(vectors.direction(events.momenta)[2]),
        is_z_muon,
        *_identity(events),
    ]
    # The Z's muons are in no jet. Their zeros put them at the centre of the others' unit sphere.
    features = np.zeros((len(is_z_muon), len(relative) + len(absolute)), np.float32)
    features[~is_z_muon, : len(relative)] = _matrix(relative)
    features[:, len(relative) :] = _matrix(absolute)
    points = np.ascontiguousarray(features[:, : len(direction)])
    return Clouds(points, features, events.offsets, _event_inputs(rows))


INPUTS = {"paper": paper_inputs, "extended": extended_inputs}


def _collider_coordinates(momenta: np.ndarray) -> np.ndarray:
    """ln pT, ln E, η and φ."""
    pt = vectors.transverse(momenta) + _FLOOR
    eta, phi = np.arcsinh(momenta[2] / pt), np.arctan2(momenta[1], momenta[0])
    return np.stack([np.log(pt), np.log(momenta[3] + _FLOOR), eta, phi])


def _identity(events: Events) -> list[np.ndarray]:
    return [events["charge"], *(events["species"] == code for code in SPECIES.values())]


def _in_jet_axes(candidates: Candidates, jets: ExclusiveJets) -> list[np.ndarray]:
    """Directions, with jet 1 along z, jet 2 at positive x and jet 3 at positive y."""
    first, second, third, _ = np.moveaxis(jets.by_event(jets.momenta), -1, 0)
    z = vectors.direction(first)
    x = vectors.direction(second[:3] - vectors.dot(second, z) * z)
    y = np.cross(z, x, axis=0)
    y *= np.sign(vectors.dot(third, y))
    direction = vectors.direction(candidates.at_rest)
    return [vectors.dot(direction, axis[:, candidates.event]) for axis in (x, y, z)]


def _in_jet(candidates: Candidates, jets: ExclusiveJets) -> list[np.ndarray]:
    """The logarithms of each particle's angle to its jet and of its share of the jet's energy."""
    axis = vectors.direction(jets.momenta)[:, jets.group]
    angle = vectors.length(vectors.direction(candidates.at_rest) - axis)
    share = (candidates.at_rest[3] + _FLOOR) / (jets.momenta[3][jets.group] + _FLOOR)
    return [np.log(angle + 10 * _FLOOR), np.log(share)]


def _in_boson(candidates: Candidates, jets: ExclusiveJets) -> list[np.ndarray]:
    """Whether each particle is in the pair of jets most like a W, and that most like a Z."""
    masses = pair_masses(jets)
    chosen = (PAIRS[abs(masses - nominal).argmin(axis=1)] for nominal in (W_MASS, Z_MASS))
    return [members.ravel()[jets.group] for members in chosen]


def _displacement(candidates: Candidates, jets: ExclusiveJets) -> list[np.ndarray]:
    """A track born L along its jet's axis misses the collision by L sin θ, towards the jet."""
    track, impact, error = (
        vectors.direction(candidates.momenta),
        candidates.impact,
        candidates["impact_error"],
    )
    axis = vectors.direction(jets.sum(candidates.momenta))[:, jets.group]
    sideways = axis - vectors.dot(axis, track) * track
    sine = vectors.length(sideways) + _FLOOR
    towards, distance = vectors.dot(impact, sideways) / sine, vectors.length(impact)
    across = np.sqrt(np.maximum(distance**2 - towards**2, 0))
    measured = np.tanh(candidates.significance / 4) ** 2
    return [
        np.arcsinh(candidates.significance / 2),
        np.arcsinh(towards / error / 2),
        np.arcsinh(across / error / 2),
        measured,
        measured * np.arcsinh(distance / _IMPACT_SCALE),
        measured * np.arcsinh(towards / sine / (10 * _IMPACT_SCALE)),
        candidates.vertices.is_strange,
        np.log1p(candidates.vertices.partners),
        np.log1p(candidates.vertices.flight / (10 * _IMPACT_SCALE)),
    ]


def _event_inputs(rows: pa.RecordBatch) -> np.ndarray:
    columns = {
        name: rows[name].to_numpy()
        for name in rows.schema.names
        if name not in _BOOKKEEPING and not name.startswith(PARTICLE_PREFIX)
    }
    peaks = [
        np.arcsinh((columns[name] - centre) / width) for name, (centre, width) in _PEAKS.items()
    ]
    return _matrix([*columns.values(), *peaks])


def _matrix(columns: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(np.array(columns, np.float32).T)
