"""The analysis of examples/ttbar in coffea, awkward, hist and cabinetry, with its default settings.

The tuned selection first drops the events that no shift could bring in, and works on a few packed
fields in Cartesian coordinates. The usual one cuts coffea's own objects, as its tutorials do.
"""

import tempfile
from pathlib import Path

import awkward as ak
import hist
import numpy as np
from coffea import processor

from bench.peers.coffea_runner import under_runner

REGIONS = {"one_b_tag": 1, "two_b_tags": 2}
#: The collection, and the size for each of its objects.
SHIFTS = {
    "jet_scale_barrel": ("Jet", lambda jets: 0.02 * (abs(jets.eta) < 1.3)),
    "jet_scale_endcap": ("Jet", lambda jets: 0.04 * (abs(jets.eta) >= 1.3)),
    "b_jet_scale": ("Jet", lambda jets: 0.01 * (jets.hadronFlavour == 5)),
    "muon_scale": ("Muon", lambda muons: 0.002),
    "electron_scale": ("Electron", lambda electrons: 0.005),
}
#: The size, and the tagged jets that it is for.
TAG_RATES = {
    "b_tag_soft": (0.02, lambda jets: (jets.hadronFlavour == 5) & (jets.pt < 100)),
    "b_tag_hard": (0.04, lambda jets: (jets.hadronFlavour == 5) & (jets.pt >= 100)),
    "c_tag": (0.1, lambda jets: jets.hadronFlavour == 4),
    "light_tag": (0.2, lambda jets: jets.hadronFlavour == 0),
}
SIDES = {"up": 1, "down": -1}
VARIATIONS = [*SHIFTS, *TAG_RATES, "lepton_efficiency"]


def _light(objects, passing, *more):
    """A few fields, so that masks and combinations carry no others."""
    fields = {name: objects[name][passing] for name in ("pt", "eta", "phi", *more)}
    return ak.to_packed(ak.zip(fields))


def candidates(events):
    muons, electrons, jets = events.Muon, events.Electron, events.Jet
    is_muon = (muons.pt > 29) & (abs(muons.eta) < 2.1) & muons.mediumId
    is_electron = (electrons.pt > 29) & (abs(electrons.eta) < 2.1) & (electrons.cutBased >= 4)
    is_jet = (jets.pt > 28) & (abs(jets.eta) < 2.4)
    objects = {
        "Muon": _light(muons, is_muon & (muons.pfRelIso04_all < 0.15)),
        "Electron": _light(electrons, is_electron),
        "Jet": _light(jets, is_jet, "mass", "btagDeepFlavB", "hadronFlavour"),
    }
    kept = (ak.num(objects["Muon"]) + ak.num(objects["Electron"]) > 0) & (
        (ak.num(objects["Jet"]) >= 4) & ak.any(objects["Jet"].btagDeepFlavB > 0.2783, axis=1)
    )
    weights = events.genWeight[kept].to_numpy().astype(float)
    return {name: ak.to_packed(each[kept]) for name, each in objects.items()}, weights


def select(objects, weights):
    """The masses, the numbers of tags, the tagged jets and the weights of the selected events."""
    muons, electrons = (objects[name][objects[name].pt > 30] for name in ("Muon", "Electron"))
    kept = ak.num(muons) + ak.num(electrons) == 1
    lepton = ak.flatten(ak.concatenate([muons[kept], electrons[kept]], axis=1))
    jets, weights = objects["Jet"][kept], weights[kept]
    around = (jets.phi - lepton.phi + np.pi) % (2 * np.pi) - np.pi
    jets = jets[(jets.pt > 30) & ((jets.eta - lepton.eta) ** 2 + around**2 > 0.16)]
    is_tagged = jets.btagDeepFlavB > 0.2783
    kept = (ak.num(jets) >= 4) & ak.any(is_tagged, axis=1)
    jets, is_tagged = ak.to_packed(jets[kept]), is_tagged[kept]

    px, py, pz = jets.pt * np.cos(jets.phi), jets.pt * np.sin(jets.phi), jets.pt * np.sinh(jets.eta)
    momenta = ak.zip({"px": px, "py": py, "pz": pz, "tagged": is_tagged})
    momenta["energy"] = np.sqrt(jets.pt**2 + pz**2 + jets.mass**2)
    a, b, c = ak.unzip(triples := ak.combinations(momenta, 3))
    squared = ((a.px + b.px + c.px) ** 2 + (a.py + b.py + c.py) ** 2) * (
        a.tagged | b.tagged | c.tagged
    )
    best = ak.unzip(ak.flatten(triples[ak.argmax(squared, axis=1, keepdims=True)]))
    energy, *space = (
        sum(jet[name].to_numpy().astype(float) for jet in best)
        for name in ("energy", "px", "py", "pz")
    )
    mass = np.sqrt(np.maximum(energy**2 - sum(each**2 for each in space), 0))
    b_tags = np.minimum(ak.sum(is_tagged, axis=1).to_numpy(), 2)
    return np.asarray(mass), b_tags, jets[is_tagged], weights[kept]


def usual_candidates(events):
    muons, electrons, jets = events.Muon, events.Electron, events.Jet
    objects = {
        "Muon": muons[(abs(muons.eta) < 2.1) & muons.mediumId & (muons.pfRelIso04_all < 0.15)],
        "Electron": electrons[(abs(electrons.eta) < 2.1) & (electrons.cutBased >= 4)],
        "Jet": jets[abs(jets.eta) < 2.4],
    }
    return objects, events.genWeight.to_numpy().astype(float)


def usual_select(objects, weights):
    muons, electrons, jets = (each[each.pt > 30] for each in objects.values())
    kept = ak.num(muons) + ak.num(electrons) == 1
    muons, electrons, jets, weights = muons[kept], electrons[kept], jets[kept], weights[kept]
    apart = (ak.all(jets.metric_table(each) > 0.4, axis=2) for each in (muons, electrons))
    jets = jets[next(apart) & next(apart)]
    b_tags = ak.sum(jets.btagDeepFlavB > 0.2783, axis=1)
    kept = (ak.num(jets) >= 4) & (b_tags > 0)
    jets = jets[kept]
    a, b, c = ak.unzip(ak.combinations(jets, 3))
    best_tag = np.maximum(a.btagDeepFlavB, np.maximum(b.btagDeepFlavB, c.btagDeepFlavB))
    tops = (a + b + c)[best_tag > 0.2783]
    mass = ak.flatten(tops[ak.argmax(tops.pt, axis=1, keepdims=True)].mass)
    tagged = jets[jets.btagDeepFlavB > 0.2783]
    return (
        np.asarray(mass.to_numpy()),
        np.minimum(b_tags[kept].to_numpy(), 2),
        tagged,
        weights[kept],
    )


class TtbarProcessor(processor.ProcessorABC):
    def __init__(self, tuned):
        self.steps = (candidates, select) if tuned else (usual_candidates, usual_select)

    def process(self, events):
        axes = hist.Hist.new.StrCat([], name="variation", growth=True).Reg(11, 110, 550).Weight()
        histograms = {region: axes.copy() for region in REGIONS}

        def fill(variation, mass, b_tags, weights):
            for region, count in REGIONS.items():
                inside = b_tags == count
                histograms[region].fill(variation, mass[inside], weight=weights[inside])

        candidates, select = self.steps
        objects, stored = candidates(events)
        mass, b_tags, tagged, weights = select(objects, stored)
        fill("nominal", mass, b_tags, weights)
        for name, (size, covered) in TAG_RATES.items():
            count = ak.sum(covered(tagged), axis=1).to_numpy()
            for side, sign in SIDES.items():
                fill(f"{name}_{side}", mass, b_tags, weights * (1 + sign * size) ** count)
        for side, sign in SIDES.items():
            fill(f"lepton_efficiency_{side}", mass, b_tags, weights * (1 + sign * 0.02))
        for name, (kind, size) in SHIFTS.items():
            for side, sign in SIDES.items():
                moved, scale = objects[kind], 1 + sign * size(objects[kind])
                scale = scale if np.isscalar(scale) else ak.values_astype(scale, np.float32)
                for field in {"pt", "mass"} & set(moved.fields):
                    moved = ak.with_field(moved, moved[field] * scale, field)
                mass, b_tags, _, weights = select(objects | {kind: moved}, stored)
                fill(f"{name}_{side}", mass, b_tags, weights)
        sum_weights = events.genWeight.to_numpy().sum(dtype=float)
        return {events.metadata["dataset"]: {"masses": histograms, "sum_weights": sum_weights}}

    def postprocess(self, accumulator):
        return accumulator


def workspace(samples, luminosity_fb, chunk_size, tuned=True):
    """`samples` has each one's file and cross section in pb, and the first is the signal."""
    import cabinetry

    fileset = {name: {"files": {str(path): "Events"}} for name, (path, _) in samples.items()}
    output = under_runner(TtbarProcessor(tuned), fileset, chunksize=chunk_size)
    signal, *backgrounds = samples

    def rate(name, size, **more):
        sides = {"Up": {"Normalization": size}, "Down": {"Normalization": -size}}
        return {"Name": name, "Type": "Normalization", **sides, **more}

    shapes = [{"Name": name, "Type": "NormPlusShape"} for name in VARIATIONS]
    rates = [rate(f"{name}_cross_section", 0.2, Samples=name) for name in backgrounds]
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "General": {"HistogramFolder": folder, "Measurement": "ttbar", "POI": "mu"},
            "Regions": [{"Name": name} for name in REGIONS],
            "Samples": [*({"Name": name} for name in samples), {"Name": "data", "Data": True}],
            "NormFactors": [{"Name": "mu", "Samples": signal}],
            "Systematics": [*shapes, rate("luminosity", 0.016), *rates],
        }

        def save(one, region, sample, systematic=None, side=None):
            name = cabinetry.histo.name(region, {"Name": sample}, systematic or {}, template=side)
            arrays = one.axes[0].edges, one.values(), np.sqrt(one.variances())
            cabinetry.histo.Histogram.from_arrays(*arrays).save(Path(folder, f"{name}_modified"))

        for region in config["Regions"]:
            expected = 0
            for name, (_, cross_section) in samples.items():
                scale = 1e3 * cross_section * luminosity_fb / output[name]["sum_weights"]
                scaled = output[name]["masses"][region["Name"]] * scale
                save(scaled["nominal", :], region, name)
                expected += scaled["nominal", :]
                for shape, side in ((shape, side) for shape in shapes for side in ("Up", "Down")):
                    save(scaled[f"{shape['Name']}_{side.lower()}", :], region, name, shape, side)
            save(expected, region, "data")
        return cabinetry.workspace.build(config)
