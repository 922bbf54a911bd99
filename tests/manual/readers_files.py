"""Stand-ins for the files that the manual's examples take the reader to have."""

import gzip
import json
import shutil

import pyhf

from tests.manual.pages import ROOT

#: From the name in an example to the real event file behind it.
REAL = {
    "nano_dy.root": "nanoaod/nano_dy.root",
    "nano_dimuon.root": "nanoaod/nano_dimuon.root",
    "pfnano.root": "nanoaod/pfnano.root",
    "ggH/a.root": "nanoaod/pfnano.root",
    "data/a.root": "nanoaod/nano_dimuon.root",
    "cepc_mumuH_bb.root": "delphes/cepc_mumuH_bb.root",
    "cepc_ZZ_mumuqq.root": "delphes/cepc_ZZ_mumuqq.root",
}
LHE_EVENT = """<event>
4 1 1 240 0.0078 0.1
11 -1 0 0 0 0 0 0 120 120 0 0 9
-11 -1 0 0 0 0 0 0 -120 120 0 0 9
4 1 1 2 501 0 120 0 0 120 0 0 9
-4 1 1 2 0 501 -120 0 0 120 0 0 9
</event>
"""
LHE = f"""<LesHouchesEvents version="1.0">
<init>
11 -11 120 120 0 0 0 0 3 1
1 0.1 1 1
</init>
{LHE_EVENT * 5}</LesHouchesEvents>
"""


def needs_real_files(code):
    return any(name.removesuffix("a.root") in code for name in [*REAL, "dy.json"])


def add_real_files(folder, data):
    for name, source in REAL.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(data / source, folder / name)


def add_made_up_files(folder):
    model = pyhf.simplemodels.uncorrelated_background([12, 11], [50, 52], [3, 7])
    documents = {
        "dy.json": {"dy": ["nano_dy.root"]},
        "golden_2018.json": {"315267": [[1, 1000]]},
        "workspace.json": pyhf.Workspace.build(model, [64, 61]),
        "muon_Z.json.gz": _constant(
            "NUM_MediumID_DEN_TrackerMuons", 0.99, abseta="real", pt="real", scale_factors="string"
        ),
        "jet_jerc.json.gz": _constant("Total", 0.03, JetEta="real", JetPt="real"),
    }
    texts = {name: json.dumps(document) for name, document in documents.items()}
    for name, text in (texts | {"cc.lhe.gz": LHE}).items():
        content = text.encode()
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    shutil.copytree(ROOT / "examples", folder / "examples")


def _constant(name, value, **inputs):
    correction = {
        "name": name,
        "version": 1,
        "inputs": [{"name": key, "type": kind} for key, kind in inputs.items()],
        "output": {"name": "factor", "type": "real"},
        "data": value,
    }
    return {"schema_version": 2, "corrections": [correction]}
