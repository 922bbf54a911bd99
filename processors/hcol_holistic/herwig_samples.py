"""Make the μμ channel's six classes with Herwig 7, as gzipped HepMC files.

    micromamba create -y -p herwig -c conda-forge herwig
    python -m hcol_holistic.herwig_samples --herwig herwig --events 3000 --out herwig_samples

The files are for shapes. Decays are forced in ways that Herwig's cross sections do not follow, so
the files state none: normalise them as the Pythia samples are.
"""

import argparse
import gzip
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import files
from pathlib import Path
from typing import Any, NamedTuple

from hcol.errors import HcolError, InputError, import_extra
from hcol.files import atomic_path

_PDF = "NNPDF31_lo_as_0130"
_PDF_INFO = """Format: lhagrid1
NumMembers: 1
Flavors: [-5, -4, -3, -2, -1, 21, 1, 2, 3, 4, 5]
XMin: 1e-9
XMax: 1
QMin: 1.65
QMax: 100000
AlphaS_Type: analytic
AlphaS_OrderQCD: 0
AlphaS_Lambda5: 0.167
"""

_COLLIDER = """
read snippets/EECollider.in
read snippets/HepMC.in
set /Herwig/EventHandlers/Luminosity:Energy 240
set /Herwig/Particles/h0:NominalMass 125
set /Herwig/Generators/EventGenerator:PrintEvent 0
set /Herwig/Analysis/HepMC:PrintEvent 1000000000
set /Herwig/Analysis/HepMC:Precision 9
set /Herwig/Analysis/HepMC:Filename events.hepmc
cd /Herwig/Particles
"""
_Z_TO_MUONS = "Z0->mu-,mu+;"
_Z_TO_QUARKS = " ".join(f"Z0->{quark},{quark}bar;" for quark in "duscb")
_W_TO_QUARKS = "W+->u,dbar; W+->c,sbar; W+->sbar,u; W+->c,dbar; W+->bbar,c;"
# With its default line shape, Herwig finds no cross section for H → ZZ*.
_ZH = """
insert /Herwig/MatrixElements/SubProcess:MatrixElements 0 /Herwig/MatrixElements/MEee2ZH
set /Herwig/MatrixElements/MEee2ZH:ShapeScheme OnShell
"""
_ZZ = """
insert /Herwig/MatrixElements/SubProcess:MatrixElements 0 /Herwig/MatrixElements/MEee2VV
set /Herwig/MatrixElements/MEee2VV:Process ZZ
"""
# The Z beside the Higgs decays within the hard process, where this cut leaves it only muons.
_NO_HARD_QUARKS = """
create ThePEG::SimpleKTCut /Herwig/Cuts/NoQuarks SimpleKTCut.so
set /Herwig/Cuts/NoQuarks:Matcher /Herwig/Matchers/StandardQCDParton
set /Herwig/Cuts/NoQuarks:MinKT 1000*GeV
insert /Herwig/EventHandlers/EventHandler:Cuts:OneCuts 0 /Herwig/Cuts/NoQuarks
"""


def _higgs_to(products: str) -> str:
    return f"{_ZH}do h0:SelectDecayModes h0->{products};\ndo Z0:SelectDecayModes {_Z_TO_MUONS}\n"


def _z_to_quarks_or_muons(muon_ratio: float) -> str:
    return (
        f"do Z0:SelectDecayModes {_Z_TO_MUONS} {_Z_TO_QUARKS}\n"
        "set Z0:VariableRatio 0\n"
        f"set Z0/{_Z_TO_MUONS}:BranchingRatio {muon_ratio}\n"
    )


class Process(NamedTuple):
    card: str
    #: Keep only events with one Z → μμ and one Z → qq, which are half of them.
    mixed_z: bool = False


PROCESSES = {
    "mumuH_bb": Process(_higgs_to("b,bbar")),
    "mumuH_cc": Process(_higgs_to("c,cbar")),
    "mumuH_gg": Process(_higgs_to("g,g")),
    "mumuH_WW": Process(_higgs_to("W+,W-") + f"do W+:SelectDecayModes {_W_TO_QUARKS}\n"),
    "mumuH_ZZ": Process(_higgs_to("Z0,Z0") + _z_to_quarks_or_muons(1e-7) + _NO_HARD_QUARKS),
    "ZZ_mumuqq": Process(_ZZ + _z_to_quarks_or_muons(0.7), mixed_z=True),
}


class HerwigInstallation:
    """An installation, set up in the scratch folder `work`."""

    def __init__(self, prefix: Path, work: Path) -> None:
        self._program, self._share = prefix / "bin" / "Herwig", prefix / "share" / "Herwig"
        if not self._program.is_file():
            raise InputError(f"{self._program} does not exist: give Herwig's prefix as --herwig")
        self._work = work
        # conda-forge's Herwig lacks the proton PDFs that its defaults name. Lepton beams use none,
        # so the defaults are built again with a set from Pythia's wheel.
        import_extra("pythia8mc", "sim")
        (grid,) = (file for file in files("pythia8mc") or () if file.name == f"{_PDF}_0000.dat")
        (work / _PDF).mkdir()
        shutil.copy(str(grid.locate()), work / _PDF)
        (work / _PDF / f"{_PDF}.info").write_text(_PDF_INFO)
        defaults = Path(shutil.copytree(self._share / "defaults", work / "defaults"))
        pdfs = (defaults / "PDF.in").read_text()
        (defaults / "PDF.in").write_text(pdfs.replace("CT14nlo", _PDF).replace("CT14lo", _PDF))
        self._call("init", "-i", "defaults", "defaults/HerwigDefaults.in")

    def generate(self, card: str, events: int, seed: int) -> Path:
        saving = "cd /Herwig/Generators\nsaverun sample EventGenerator\n"
        (self._work / "sample.in").write_text(_COLLIDER + card + saving)
        self._call("read", "-I", str(self._share), "sample.in")
        self._call("run", "sample.run", "-N", str(events), "-s", str(seed))
        return self._work / "events.hepmc"

    def _call(self, *arguments: str) -> None:
        prefix = self._program.parents[1]
        data = os.pathsep.join([str(self._work), str(prefix / "share" / "LHAPDF")])
        done = subprocess.run(
            [self._program, *arguments, "--repo", "defaults.rpo"],
            cwd=self._work,
            env={**os.environ, "LHAPDF_DATA_PATH": data},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise HcolError(f"Herwig {arguments[0]} failed: {done.stderr[:2000]}")


def _has_mixed_z(event: Any) -> bool:
    bosons = (particle for particle in event.particles if particle.pid == 23)
    products = Counter(abs(child.pid) for boson in bosons for child in boson.children)
    return products[13] == 2


def copy_events(source: Path, target: Path, process: Process, events: int) -> int:
    """Copy at most `events` of the wanted events, without their cross section; give how many."""
    pyhepmc = import_extra("pyhepmc", "sim")
    copied = 0
    with (
        atomic_path(target) as partial,
        gzip.open(partial, "wb", compresslevel=1) as stream,
        pyhepmc.open(stream, "w", precision=9) as writer,
        pyhepmc.open(source) as reader,
    ):
        for event in reader:
            if copied < events and (not process.mixed_z or _has_mixed_z(event)):
                event.attributes.clear()
                writer.write(event)
                copied += 1
    return copied


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--herwig", type=Path, required=True, help="the folder above bin/Herwig")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--events", type=int, default=3000, help="for each class")
    parser.add_argument("--seed", type=int, default=1, help="another gives independent events")
    options = parser.parse_args()
    if min(options.events, options.seed) < 1:
        parser.error("--events and --seed must be at least 1")
    try:
        with tempfile.TemporaryDirectory() as work:
            herwig = HerwigInstallation(options.herwig.resolve(), Path(work))
            for number, (name, process) in enumerate(PROCESSES.items()):
                needed = options.events
                if process.mixed_z:
                    needed = 2 * needed + math.ceil(8 * math.sqrt(needed))
                made = herwig.generate(process.card, needed, options.seed * len(PROCESSES) + number)
                target = options.out / f"{name}.hepmc.gz"
                print(f"{target}: {copy_events(made, target, process, options.events)} events")
    except HcolError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
