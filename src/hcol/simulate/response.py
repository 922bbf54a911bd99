"""The detector's response: each final particle becomes a track, a deposit or nothing."""

import numpy as np

from hcol.columns.particles.model import Particles
from hcol.columns.particles.smearing import Draw, hash_entries, impact_noise, normal_pair
from hcol.columns.pdg import Species, charge_of, heaviest_quark, species_of
from hcol.columns.records import offsets_after
from hcol.kernels.hashing import uniform
from hcol.simulate.settings import Calorimeter, Detector, Tracker
from hcol.simulate.truth import Truth

Columns = dict[str, np.ndarray]


def reconstruct(truth: Truth, event_hash: np.ndarray, detector: Detector) -> Particles:
    """The particles that `detector` sees in these events, in the generator's order."""
    final = np.flatnonzero(truth.final)
    offsets = offsets_after(truth.offsets, final)
    pdg = truth.pdg[final]
    px, py, pz = (column[final].astype(np.float32) for column in (truth.px, truth.py, truth.pz))
    pt = np.sqrt(px**2 + py**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        eta = np.arcsinh(pz / pt)
    hashes = hash_entries(event_hash, offsets)
    charge = charge_of(pdg)

    tracker = detector.tracker
    lepton = (abs(pdg) == 11) | (abs(pdg) == 13)
    efficiency = np.where(lepton, tracker.lepton_efficiency, tracker.hadron_efficiency)
    tracked = (
        (charge != 0)
        & (abs(eta) < tracker.max_eta)
        & (pt > tracker.min_pt)
        & (truth.x[final] ** 2 + truth.y[final] ** 2 < tracker.max_radius**2)
        & (uniform(hashes, Draw.TRACKED) < efficiency)
    )
    species = species_of(pdg, tracked)
    showers = (species == Species.PHOTON) | (heaviest_quark(pdg) > 0)
    deposited = ~tracked & showers & (abs(eta) < detector.calorimeter.max_eta)

    seen = {
        name: np.zeros(len(final), np.float32) for name in ("px", "py", "pz", "energy", "d0", "dz")
    }
    at = np.flatnonzero(tracked)
    for name, values in _tracks(truth, final[at], pt[at], eta[at], hashes[at], detector).items():
        seen[name][at] = values
    at = np.flatnonzero(deposited)
    deposits = _deposits(
        truth.energy[final[at]].astype(np.float32),
        eta[at],
        np.arctan2(py[at], px[at]),
        species[at] == Species.PHOTON,
        hashes[at],
        detector.calorimeter,
    )
    for name, values in deposits.items():
        seen[name][at] = values

    seen |= {"charge": charge * tracked, "species": species}
    kept = np.flatnonzero(seen["energy"])
    columns = {name: column[kept] for name, column in seen.items()}
    return Particles(offsets_after(offsets, kept), event_hash, **columns)


def _tracks(
    truth: Truth,
    entries: np.ndarray,
    pt: np.ndarray,
    eta: np.ndarray,
    hashes: np.ndarray,
    detector: Detector,
) -> Columns:
    px, py, pz, x, y, z = (
        column[entries] for column in (truth.px, truth.py, truth.pz, truth.x, truth.y, truth.z)
    )
    p2 = px**2 + py**2 + pz**2
    mass2 = np.maximum(truth.energy[entries] ** 2 - p2, 0)
    scale = _scale_factor(_track_resolution(detector.tracker, pt, eta), hashes)
    d0_noise, dz_noise = impact_noise(detector.impact, pt, pz.astype(np.float32), hashes)
    return {
        "px": scale * px,
        "py": scale * py,
        "pz": scale * pz,
        "energy": np.sqrt(scale**2 * p2 + mass2),
        # The straight line's closest approach to the beam.
        "d0": (x * py - y * px) / pt + d0_noise,
        "dz": z - (x * px + y * py) * pz / pt**2 + dz_noise,
    }


def _track_resolution(tracker: Tracker, pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
    central = np.sqrt(tracker.resolution**2 + (tracker.resolution_per_gev * pt) ** 2)
    return central * (1 + tracker.forward_growth * eta**2)


def _deposits(
    energy: np.ndarray,
    eta: np.ndarray,
    phi: np.ndarray,
    electromagnetic: np.ndarray,
    hashes: np.ndarray,
    calorimeter: Calorimeter,
) -> Columns:
    """Massless, since a calorimeter measures no mass; of zero energy below the threshold."""

    def setting(name: str) -> np.ndarray:
        em, hadron = (
            np.float32(getattr(calorimeter, f"{kind}_{name}")) for kind in ("em", "hadron")
        )
        return np.where(electromagnetic, em, hadron)

    resolution = np.sqrt(setting("stochastic") ** 2 / energy + setting("constant") ** 2)
    energy = energy * _scale_factor(resolution, hashes)
    energy *= energy > setting("min_energy")
    angle = setting("angle")
    eta_noise, phi_noise = normal_pair(hashes, Draw.DIRECTION)
    eta, phi = eta + angle * eta_noise, phi + angle * phi_noise
    pt = energy / np.cosh(eta)
    return {
        "px": pt * np.cos(phi),
        "py": pt * np.sin(phi),
        "pz": pt * np.sinh(eta),
        "energy": energy,
    }


def _scale_factor(resolution: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Log-normal factors of mean 1 and this standard deviation: unbiased, and never negative."""
    variance = np.log1p(resolution**2)
    noise, _ = normal_pair(hashes, Draw.MOMENTUM)
    return np.exp(np.sqrt(variance) * noise - variance / 2)
