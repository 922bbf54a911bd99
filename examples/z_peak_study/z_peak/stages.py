from functools import partial
from typing import Any

import awkward as ak
import hist

import hcol
from hcol.engine.fingerprints import input_fingerprint
from hcol.engine.stored_outputs import load_output, save_output
from hcol.files import write_json
from hcol.study.stages import StageContext


def dimuon_mass(events: Any, muon_pt: float) -> hist.Hist:
    muons = events.Muon[events.Muon.pt > muon_pt]
    pairs = muons[ak.num(muons) == 2]
    return hist.Hist.new.Reg(600, 60, 120).Int64().fill((pairs[:, 0] + pairs[:, 1]).mass)


def inputs(settings: Any) -> str:
    return input_fingerprint(settings.files)


def fill(context: StageContext) -> None:
    processor = partial(dimuon_mass, muon_pt=context.settings.muon_pt)
    result = hcol.run(
        processor, context.settings.files, client=context.client(), progress=context.progress
    )
    save_output(context.output("mass.hcol"), result.output)


def measure(context: StageContext) -> None:
    mass = load_output(context.out / "mass.hcol")
    pairs = int(mass.sum())
    mean = mass.values() @ mass.axes[0].centers / max(pairs, 1)
    write_json(context.output("results.json"), {"pairs": pairs, "mean": mean})
