"""What describes an event as a whole. Masses and energies are in GeV.

None changes when an event is turned about the beam, mirrored or charge-conjugated.
"""

import numpy as np

from hcol.kernels import compiled
from hcol_holistic import vectors
from hcol_holistic.durham import MAX_JETS
from hcol_holistic.events import SPECIES, Candidates, Events, ExclusiveJets
from hcol_holistic.selection import Z_MASS
from hcol_holistic.vectors import TINY

Columns = dict[str, np.ndarray]

W_MASS = 80.385
HIGGS_MASS = 125.0
#: The Durham resolution at which `n_jets` is counted.
_Y_CUT = 0.005
#: A displaced track has at least this significance...
_DISPLACED = 3.5
#: ...and passes within so many mm. Those further away come from K0S and Λ, not from b and c.
_MAX_HEAVY_FLAVOUR_MM = 2.0
#: Of four jets, each way to choose one of two pairs.
PAIRS = np.array(
    [[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1], [0, 0, 1, 1]]
)


def event_features(events: Events, collision_energy: float) -> Columns:
    blocks = [_features(block, collision_energy) for block in events.blocks()]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _features(events: Events, collision_energy: float) -> Columns:
    candidates = events.candidates
    columns = (
        _kinematics(events, collision_energy)
        | _content(candidates)
        | _shape(candidates)
        | _hemispheres(candidates)
        | _four_jets(candidates)
    )
    columns = {name: column.astype(np.float32) for name, column in columns.items()}
    n_jets = (_resolutions(candidates)[:-1] > _Y_CUT).sum(axis=0) + (
        np.diff(candidates.offsets) > 0
    )
    return columns | {"n_jets": n_jets.astype(np.int32)}


def _kinematics(events: Events, collision_energy: float) -> Columns:
    candidate = events.candidates.total
    muons = events.sum(events.momenta * events["is_z_muon"])
    missing = vectors.recoil(events.total, collision_energy)
    return {
        "mass": vectors.mass(candidate),
        "energy": candidate[3],
        "pt": vectors.transverse(candidate),
        "abs_cos_theta": abs(vectors.direction(candidate)[2]),
        "dimuon_mass": vectors.mass(muons),
        "recoil_mass": vectors.mass(vectors.recoil(muons, collision_energy)),
        "missing_mass": vectors.mass(missing),
        "missing_energy": missing[3],
        "missing_pt": vectors.transverse(missing),
        "missing_abs_cos_theta": abs(vectors.direction(missing)[2]),
    }


def _content(candidates: Candidates) -> Columns:
    columns = {}
    for name, code in SPECIES.items():
        is_species = candidates["species"] == code
        columns[f"n_{name}s"] = candidates.sum(is_species)
        leading = _largest(candidates.event, len(candidates), is_species * candidates.momenta[3], 1)
        columns[f"log_leading_{name}_energy"] = np.log1p(leading[0])
    charged = candidates.sum((candidates["charge"] != 0) * candidates.momenta[3])
    columns["n_strange_tracks"] = candidates.sum(candidates.vertices.is_strange)
    return columns | {"charged_fraction": charged / (candidates.total[3] + TINY)}


def _resolutions(candidates: Candidates) -> np.ndarray:
    return candidates.clustering.distance / (candidates.sum(candidates.at_rest[3]) ** 2 + TINY)


def _shape(candidates: Candidates) -> Columns:
    log_y = np.log(_resolutions(candidates) + 1e-6)
    columns = {f"log_y{n}{n + 1}": log_y[n - 1] for n in range(2, MAX_JETS + 1)}
    size, axis = vectors.length(candidates.at_rest), vectors.direction(candidates.at_rest)
    tensor = np.stack([candidates.sum(size * component * axis) for component in axis])
    low, middle, _ = np.linalg.eigvalsh((tensor / (candidates.sum(size) + TINY)).T).T
    columns |= {"log_aplanarity": np.log(abs(low) + 1e-4), "planarity": middle - low}
    three = candidates.jets(3)
    return columns | _numbered("of_3_energy", _shares(three).T)


def _hemispheres(candidates: Candidates) -> Columns:
    """Of the two exclusive jets, the one with the more significant tracks first."""
    jets, momenta = candidates.jets(2), candidates.at_rest
    groups = jets.momenta.shape[1]
    significance = _heavy_flavour_significance(candidates)
    displaced = significance > _DISPLACED
    paired = candidates.vertices.partners > 0
    vertex = jets.sum(momenta * paired)
    energy = jets.momenta[3] + TINY
    axis = vectors.direction(jets.momenta)[:, jets.group]
    angle = vectors.length(vectors.direction(momenta) - axis)
    columns = {
        "flavour": np.log1p(jets.sum(np.log1p(significance) * displaced)),
        "n_displaced": jets.sum(displaced),
        "n_paired": jets.sum(paired),
        "log_flight": np.log1p(jets.sum(candidates.vertices.flight) / (jets.sum(paired) + TINY)),
        "log_displaced_mass": np.log1p(vectors.mass(jets.sum(momenta * displaced))),
        "log_vertex_mass": np.log1p(vectors.mass(vertex)),
        "vertex_fraction": vertex[3] / energy,
        "n_tracks": jets.sum(candidates["charge"] != 0),
        "mass": vectors.mass(jets.momenta),
        "width": jets.sum(momenta[3] * np.sqrt(angle)) / energy,
        "dispersion": np.sqrt(jets.sum(momenta[3] ** 2)) / energy,
    }
    for rank, values in enumerate(
        _largest(jets.group, groups, significance.astype(float), 5), start=1
    ):
        columns[f"log_significance{rank}"] = np.log1p(values)
    order = np.argsort(-jets.by_event(columns["flavour"]), axis=1, kind="stable")
    ordered: Columns = {}
    for name, values in columns.items():
        ordered |= _numbered(f"of_2_{name}", np.take_along_axis(jets.by_event(values), order, 1).T)
    return ordered


def _four_jets(candidates: Candidates) -> Columns:
    jets = candidates.jets(4)
    significance = _heavy_flavour_significance(candidates)
    flavour = jets.by_event(jets.sum(np.log1p(significance) * (significance > _DISPLACED)))
    tracks = jets.by_event(jets.sum(candidates["charge"] != 0))
    softened = candidates.at_rest[3] ** 0.3
    charge = jets.by_event(jets.sum(candidates["charge"] * softened))
    columns = (
        _numbered("of_4_energy", _shares(jets).T)
        | _numbered("of_4_log_mass", np.log1p(jets.by_event(vectors.mass(jets.momenta))).T)
        | _numbered("of_4_n_tracks", tracks.T)
        | _numbered("of_4_n_paired", jets.by_event(jets.sum(candidates.vertices.partners > 0)).T)
        | _numbered("of_4_flavour", np.log1p(flavour).T)
    )
    masses = pair_masses(jets)
    columns |= {f"pair{index + 1}_mass": values for index, values in enumerate(masses.T)}
    rows = np.arange(len(masses))
    for boson, nominal in (("w", W_MASS), ("z", Z_MASS)):
        best = abs(masses - nominal).argmin(axis=1)
        inside, outside = PAIRS[best], 1 - PAIRS[best]
        columns |= {
            f"{boson}_mass": masses[rows, best],
            f"{boson}_other_mass": masses[rows, len(PAIRS) - 1 - best],
            f"{boson}_charge": abs((charge * (inside - outside)).sum(axis=1)),
            f"{boson}_n_tracks": (tracks * inside).sum(axis=1),
            f"{boson}_least_flavour": np.log1p(np.where(inside, flavour, np.inf).min(axis=1)),
            f"{boson}_other_least_flavour": np.log1p(
                np.where(outside, flavour, np.inf).min(axis=1)
            ),
        }
    return columns


def pair_masses(jets: ExclusiveJets) -> np.ndarray:
    """Events × `PAIRS`, scaled so that the four jets together have the Higgs's mass."""
    momenta = jets.by_event(jets.momenta)
    total = momenta[3].sum(axis=1, keepdims=True)
    return vectors.mass(momenta @ PAIRS.T) * HIGGS_MASS / (total + TINY)


def _heavy_flavour_significance(candidates: Candidates) -> np.ndarray:
    near = vectors.length(candidates.impact) < _MAX_HEAVY_FLAVOUR_MM
    return candidates.significance * (near & ~candidates.vertices.is_strange)


def _shares(jets: ExclusiveJets) -> np.ndarray:
    energies = jets.by_event(jets.momenta[3])
    return energies / (energies.sum(axis=1, keepdims=True) + TINY)


def _numbered(name: str, rows: np.ndarray) -> Columns:
    return {f"jet{number}_{name}": values for number, values in enumerate(rows, start=1)}


@compiled
def _largest(group: np.ndarray, groups: int, values: np.ndarray, count: int) -> np.ndarray:
    """count × groups: each group's largest values in falling order, or 0 where it runs out."""
    largest = np.zeros((count, groups))
    for index, value in enumerate(values):
        for rank in range(count):
            held = largest[rank, group[index]]
            largest[rank, group[index]], value = max(held, value), min(held, value)
    return largest
