"""The holistic study's μμ selection, and its mass histogram, in awkward."""

import awkward as ak
import hist
import numpy as np
from coffea.processor import ProcessorABC

from hcol.columns.pdg import Species
from hcol_holistic.selection import Z_MASS

AXES = ("px", "py", "pz", "energy")


def mass(px, py, pz, energy):
    return np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))


class AwkwardHolistic(ProcessorABC):
    """For `hcol simulate` files under coffea's `BaseSchema`. It looks for no damaged numbers."""

    def process(self, events):
        is_muon = events.Particle_species == Species.MUON
        muons = ak.zip({name: events[f"Particle_{name}"] for name in (*AXES, "charge")})[is_muon]
        first, second = ak.unzip(ak.combinations(muons, 2))
        pairs = ak.zip({name: first[name] + second[name] for name in AXES})
        pairs = pairs[first.charge * second.charge < 0]
        kept = ak.num(pairs) > 0
        pairs = pairs[kept]
        best = ak.firsts(pairs[ak.argmin(abs(mass(*ak.unzip(pairs)) - Z_MASS), 1, keepdims=True)])
        rest = (ak.sum(events[f"Particle_{name}"], axis=1)[kept] - best[name] for name in AXES)
        histogram = hist.Hist.new.Reg(480, 0, 240).Weight()
        histogram.fill(mass(*map(np.asarray, rest)), weight=np.asarray(events.genWeight[kept]))
        return {events.metadata["dataset"]: {"mass": histogram}}
