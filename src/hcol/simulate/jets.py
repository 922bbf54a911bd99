"""Anti-kt jets from fastjet, with their flavour and b tag."""

from typing import NamedTuple

import numpy as np

from hcol.columns.particles.model import Particles
from hcol.columns.particles.smearing import Draw, hash_entries
from hcol.columns.pdg import heaviest_quark
from hcol.columns.records import Records, gather_rows, offsets_after, row_of_each
from hcol.errors import import_extra
from hcol.kernels.hashing import uniform
from hcol.simulate.geometry import Directions, directions, near_pairs
from hcol.simulate.settings import Detector, Jets
from hcol.simulate.truth import Truth

#: A softer b or c hadron does not give a jet its flavour.
_MIN_HADRON_PT = 5.0


class Clustering(NamedTuple):
    """Events × jets, ordered by pT, × the positions of their `members` among the particles."""

    offsets: np.ndarray
    member_offsets: np.ndarray
    members: np.ndarray


def cluster(particles: Particles, inputs: np.ndarray, settings: Jets) -> Clustering:
    """Cluster the particles at the ascending positions `inputs`."""
    fastjet = import_extra("fastjet", "sim")
    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    offsets = offsets_after(particles.offsets, inputs)
    columns = {"px": particles.px, "py": particles.py, "pz": particles.pz, "E": particles.energy}
    momenta = {name: column[inputs].astype(np.float64) for name, column in columns.items()}
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, settings.radius)
    sequence = fastjet.ClusterSequence(Records(offsets, momenta).to_awkward(), definition)
    local = sequence.constituent_index(settings.min_pt).layout

    event = row_of_each(local.offsets.data)
    jet = row_of_each(local.content.offsets.data)
    members = local.content.content.data[: len(jet)] + offsets[event[jet]]
    px, py = (np.bincount(jet, momenta[name][members], len(event)) for name in ("px", "py"))
    order = np.lexsort((-np.hypot(px, py), event))
    member_offsets, ordered = gather_rows(local.content.offsets.data.astype(np.int64), order)
    return Clustering(local.offsets.data.astype(np.int64), member_offsets, inputs[members[ordered]])


def hadron_flavour(jets: Directions, truth: Truth, radius: float) -> np.ndarray:
    """5 for a jet with a b hadron in its cone, else 4 with a c hadron, else 0."""
    quark = heaviest_quark(truth.pdg)
    heavy = np.flatnonzero((quark == 4) | (quark == 5))
    heavy = heavy[np.hypot(truth.px[heavy], truth.py[heavy]) > _MIN_HADRON_PT]
    hadrons = directions(
        offsets_after(truth.offsets, heavy), truth.px[heavy], truth.py[heavy], truth.pz[heavy]
    )
    jet, hadron = near_pairs(jets, hadrons, radius)
    flavour = np.zeros(len(jets.pt), np.int32)
    np.maximum.at(flavour, jet, quark[heavy[hadron]])
    return flavour


def btag_score(
    jets: Directions, flavour: np.ndarray, event_hash: np.ndarray, detector: Detector
) -> np.ndarray:
    """uᵏ for a uniform u, with k such that each flavour passes the threshold as often as set."""
    settings = detector.jets
    efficiency = np.select(
        [flavour == 5, flavour == 4],
        [settings.b_efficiency, settings.c_efficiency],
        settings.light_efficiency,
    )
    draws = uniform(hash_entries(event_hash, jets.offsets), Draw.B_TAG)
    score = draws ** (np.log(settings.btag_threshold) / np.log1p(-efficiency))
    return score * (abs(jets.eta) < detector.tracker.max_eta)
