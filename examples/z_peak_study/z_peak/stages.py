from functools import partial
from typing import Any

import awkward as ak
import hist

from hcol.study import StageContext, common_results


def dimuon_mass(events: Any, muon_pt: float) -> hist.Hist:
    muons = events.Muon[events.Muon.pt > muon_pt]
    pairs = muons[ak.num(muons) == 2]
    return hist.Hist.new.Reg(600, 60, 120).Int64().fill((pairs[:, 0] + pairs[:, 1]).mass)


def fill(context: StageContext) -> None:
    processor = partial(dimuon_mass, muon_pt=context.settings.muon_pt)
    context.save("mass.hcol", context.run(processor, context.settings.files).output)


def measure(context: StageContext) -> None:
    mass = context.load("mass.hcol")
    pairs = int(mass.sum())
    mean = mass.values() @ mass.axes[0].centers / max(pairs, 1)
    context.save("results.json", {"pairs": pairs, "mean": mean, **common_results(context)})
