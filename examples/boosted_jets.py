"""Tag boosted W bosons without shaping the mass of the background. Needs the `sim` extra.

python boosted_jets.py [EVENTS] writes w.root, qcd.root and boosted_jets.png where it is run.
"""

import sys
from pathlib import Path

import awkward as ak
import matplotlib.pyplot as plt
import numpy as np
import torch
import uproot

import hcol
from hcol.simulate.settings import Detector, Generator
from hcol.simulate.shards import simulate_shard

EVENTS = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
COMMON = ("Beams:eCM = 13600", "PhaseSpace:pTHatMin = 450", "PartonLevel:MPI = off")
W_PAIRS = ("WeakDoubleBoson:ffbar2WW = on", "24:onMode = off", "24:onIfAny = 1 2 3 4")


def measured_jets(path, process, seed):
    """The soft-drop mass of each hard jet, and then the tagger's inputs."""
    wide_jets = Detector(jets={"radius": 0.8, "min_pt": 400})
    simulate_shard(
        Generator(pythia=COMMON + process), wide_jets, seed=seed, events=EVENTS, path=path
    )
    events = uproot.open({path: "Events"}).arrays(filter_name=["Jet*", "PFCands*"])
    # In CMS's PFNano, this is constituents(events, "FatJet", weights="puppiWeight").
    parts = ak.flatten(hcol.jets.constituents(events, "Jet"))
    parts = parts[ak.num(parts) > 1]  # τ21 needs two
    groomed, taus = hcol.jets.soft_drop(parts), hcol.jets.n_subjettiness(parts)
    n2 = hcol.jets.energy_correlators(groomed.constituents).n2
    columns = [groomed.mass, taus.tau2 / taus.tau1, n2, groomed.z_g, groomed.r_g, ak.num(parts)]
    jets = torch.tensor(np.stack([column.to_numpy() for column in columns], 1), dtype=torch.float32)
    return jets[(jets[:, 0] > 30) & (jets[:, 0] < 200)]


def trained(inputs, mass, is_w, strength):
    layers = [torch.nn.Linear(inputs.shape[1], 32), torch.nn.Tanh(), torch.nn.Linear(32, 1)]
    model, disco = torch.nn.Sequential(*layers), hcol.DisCoLoss()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(400):
        logit = model(inputs).squeeze(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logit, is_w.float())
        # Only the background's mass must be left as it is.
        loss += strength * min(1, step / 200) * disco(logit[~is_w].sigmoid(), mass[~is_w])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return model


torch.manual_seed(0)
w = measured_jets(Path("w.root"), W_PAIRS, seed=1)
qcd = measured_jets(Path("qcd.root"), ("HardQCD:all = on",), seed=2)
jets, is_w = torch.cat([w, qcd]), torch.arange(len(w) + len(qcd)) < len(w)
mass, inputs = jets[:, 0], (jets[:, 1:] - jets[:, 1:].mean(0)) / jets[:, 1:].std(0)
train = torch.rand(len(jets)) < 0.5
signal, background = ~train & is_w, ~train & ~is_w

style = {"bins": np.arange(30, 201, 10), "density": True, "histtype": "step", "linewidth": 2}
plt.hist(mass[background], label="Before the cut", color="black", **style)
for name, strength in [("plain", 0), ("decorrelated", 3)]:
    score = trained(inputs[train], mass[train], is_w[train], strength)(inputs)[:, 0].detach()
    passed = score > score[background].quantile(0.8)
    plt.hist(mass[background & passed], label=f"After the {name} tagger", **style)
    dependence = hcol.distance_correlation(score[background].sigmoid(), mass[background])
    print(f"{name}: keeps {passed[signal].float().mean():.0%} of W jets, R = {dependence:.2f}")
plt.gca().set(xlabel="Soft-drop mass [GeV]", ylabel="Share of QCD jets / GeV")
plt.legend(title="Each cut keeps a fifth of the QCD jets")
plt.savefig("boosted_jets.png")
