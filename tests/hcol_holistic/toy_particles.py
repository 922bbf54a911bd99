"""Hand-made events in the layout of `hcol simulate`, and what the processor makes of them."""

import awkward as ak
import numpy as np
import pyarrow as pa

from hcol.columns.nanoevents import branches_of
from hcol.columns.pdg import MASSES, Species
from hcol_holistic import HolisticProcessor


def particle(px, py, pz, species=Species.PION, charge=1, born=(0, 0, 0)):
    x, y, z = born
    pt2 = px**2 + py**2 or np.inf
    return {
        **{"px": float(px), "py": float(py), "pz": float(pz)},
        "energy": float(np.linalg.norm([px, py, pz, MASSES[species]])),
        "charge": charge,
        "d0": float((x * py - y * px) / pt2**0.5),
        "dz": float(z - (x * px + y * py) * pz / pt2),
        "species": species,
    }


def muon(px, py, pz, charge):
    return particle(px, py, pz, Species.MUON, charge)


def random_event(rng, size=30):
    kinds = rng.choice([Species.PION, Species.KAON, Species.PROTON], size).tolist()
    hadrons = [
        particle(*rng.normal(0, 3, 3), kind, int(rng.choice([-1, 1])), rng.normal(0, 0.1, 3))
        for kind in kinds
    ]
    return [muon(40, 5, 20, 1), *hadrons, muon(-42, 9, -8, -1)]


def process(events, **selection):
    """The summary, and the rows of the skim as a record batch."""
    numbers = np.arange(len(events))
    flat = dict.fromkeys(("run", "luminosityBlock", "event"), numbers)
    flat |= {"genWeight": numbers + 1.0, "hcolFormatVersion": np.ones(len(events), int)}
    branches = branches_of(ak.Array({**flat, "Particle": ak.Array(events)}))
    processor = HolisticProcessor({"from_primary_vertex": False, **selection})
    processed = processor.process_branches(branches, keep_rows=True)
    columns = {
        name: ak.to_arrow(ak.to_packed(values), extensionarray=False)
        for name, values in processed.tables["events"].items()
    }
    return processed.summary, pa.record_batch(columns)
