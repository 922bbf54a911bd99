"""Small events in each layout, for the tests of readers and processors."""

import awkward as ak
import numpy as np

from bench.peers.toy_events import toy_events

MUON = {"pt": 60.0, "eta": 0.0, "phi": 0.0, "charge": -1, "mediumId": True, "pfRelIso04_all": 0.1}
#: A pair of mass 122 GeV.
PAIR = (MUON | {"pt": 63.0, "eta": 0.1}, MUON | {"phi": 3.0, "charge": 1})
ELECTRON = {"pt": 30.0, "eta": 1.0, "cutBased": 2}
JET = {"pt": 40.0, "eta": 1.0, "phi": 1.5, "mass": 5.0, "btagDeepFlavB": 0.1}
_DTYPES = {float: np.float32, int: np.int32, bool: np.bool_}


def nanoaod(*events, **flat):
    """Events from dicts of `Muon`, `Electron` and `Jet` lists; by default, just `PAIR`."""
    fields = {"genWeight": np.ones(len(events), np.float32), "event": np.arange(len(events))}
    for name, model, default in [
        ("Muon", MUON, PAIR),
        ("Electron", ELECTRON, ()),
        ("Jet", JET, ()),
    ]:
        lists = [event.get(name, default) for event in events]
        objects = [model | one for found in lists for one in found]
        columns = {
            key: np.array([one[key] for one in objects], _DTYPES[type(value)])
            for key, value in model.items()
        }
        fields[name] = ak.unflatten(ak.zip(columns), np.array(list(map(len, lists)), int))
    fields = {name: value for name, value in (fields | flat).items() if value is not None}
    return ak.zip(fields, depth_limit=1)


def linked_constituents(events):
    """PFNano's candidates for each jet, in plain awkward."""
    pairs = ak.cartesian([ak.local_index(events.Jet.pt), events.JetPFCands], nested=True)
    indices = pairs["1"].pFCandsIdx[pairs["0"] == pairs["1"].jetIdx]
    flat = ak.flatten(events.PFCands[ak.flatten(indices, axis=2)])
    return ak.unflatten(ak.unflatten(flat, ak.flatten(ak.num(indices, axis=2))), ak.num(indices))


def both_layouts(count):
    """PFNano events, and the same events as Delphes would store them."""
    events = toy_events(count, constituents=4)
    muons, electrons, jets = events.Muon, events.Electron, events.Jet
    # Identifiers fall along the list, and carry a process number in their high bits.
    identifiers = 5000 - ak.local_index(events.PFCands.pt)
    events["PFCands", "id"] = ak.values_astype(identifiers, np.uint32)
    candidates = events.PFCands

    def collection(objects, **fields):
        return ak.zip({name: objects[field] for name, field in fields.items()}, depth_limit=2)

    def particles(objects, **fields):
        stored = collection(objects, Eta="eta", Phi="phi", **fields)
        return ak.with_field(stored, objects.id + np.uint32(0x02000000), "fUniqueID")

    neutral, odd = candidates.charge == 0, candidates.id % 2 == 1
    jets["tag"] = ak.values_astype(jets.btagDeepFlavB > 0.2783, np.uint32) + np.uint32(2)
    jets["links"] = ak.zip({"refs": linked_constituents(events).id}, depth_limit=2)
    good = muons[muons.mediumId & (muons.pfRelIso04_all < 0.25)]
    angles = {"PT": "pt", "Eta": "eta", "Phi": "phi"}
    delphes = {
        "Event": ak.zip({"Weight": events.genWeight[:, None]}),
        "Muon": collection(good, **angles, Charge="charge"),
        "Electron": collection(electrons[electrons.cutBased >= 2], **angles),
        "Jet": collection(jets, **angles, Mass="mass", BTag="tag", Constituents="links"),
        "EFlowTrack": particles(candidates[~neutral], PT="pt", Charge="charge"),
        "EFlowPhoton": particles(candidates[neutral & odd], ET="pt"),
        "EFlowNeutralHadron": particles(candidates[neutral & ~odd], ET="pt"),
    }
    return events, ak.zip(delphes, depth_limit=1)


def coffea_events(path, schema="NanoAODSchema", **options):
    from coffea import nanoevents

    tree = "Delphes" if path.parent.name == "delphes" else "Events"
    factory = nanoevents.NanoEventsFactory.from_root(
        {str(path): tree},
        schemaclass=getattr(nanoevents, schema),
        metadata={"dataset": path.stem, "filename": path.name},
        **options,
    )
    return factory.events()
