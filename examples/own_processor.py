"""Substructure and a scorer inside your own coffea processor.

python examples/own_processor.py PFNANO_FILE
"""

import sys

import awkward as ak
import hist
import numpy as np
import torch
from coffea import processor
from coffea.nanoevents import PFNanoAODSchema

import hcol


class JetProcessor(processor.ProcessorABC):
    def __init__(self, scorer):
        self.scorer = scorer

    def process(self, events):
        jets = ak.flatten(events.Jet[events.Jet.pt > 25])
        particles = jets.constituents.pf
        shapes = hcol.jet_substructure(jets, particles)

        points = stack(particles.eta - jets.eta, particles.delta_phi(jets))
        features = stack(np.log(particles.pt / jets.pt), particles.charge)
        score = self.scorer(points, features)[:, 1]

        scored = ~np.isnan(score)  # A jet with no particles has no score.
        histogram = hist.Hist.new.Reg(10, 0, 0.3, name="girth").Reg(10, 0, 1, name="score").Double()
        histogram.fill(girth=shapes.girth[scored], score=score[scored])
        return {"jets": histogram, "not scored": int(np.sum(~scored))}

    def postprocess(self, accumulator):
        return accumulator


def stack(*columns):
    """Jets x particles x columns."""
    return ak.concatenate([column[..., None] for column in columns], axis=-1)


if __name__ == "__main__":
    # An untrained network stands in for yours: a module, or a .safetensors or .onnx file.
    torch.manual_seed(0)
    scorer = hcol.Scorer(hcol.ParticleNet.lite(n_features=2, n_classes=2))
    runner = processor.Runner(processor.IterativeExecutor(), schema=PFNanoAODSchema)
    output = runner({"sample": [sys.argv[1]]}, JetProcessor(scorer), treename="Events")
    print(output["jets"].project("girth"))
    print(f"{output['jets'].sum(flow=True):.0f} jets scored, {output['not scored']} not")
