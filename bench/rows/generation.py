"""A whole shard, from start-up to the closed file, beside Pythia alone making the same events."""

import tempfile
from functools import partial
from pathlib import Path

from bench.timing import compare
from hcol.simulate.pythia import PB_PER_MB, start_pythia
from hcol.simulate.settings import Detector, Generator, HiggsFactoryDetector
from hcol.simulate.shards import simulate_shard

HIGGS = (
    "Beams:eCM = 13000",
    "ParticleDecays:limitTau0 = on",
    "HiggsSM:gg2H = on",
    "25:onMode = off",
    "25:onIfMatch = 13 -13",
)
ZH = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 240", "HiggsSM:ffbar2HZ = on")
WORK = {
    "ggH": (HIGGS, Detector(), 400),
    "ggH without multi-parton interactions": ((*HIGGS, "PartonLevel:MPI = off"), Detector(), 3000),
    "e⁺e⁻ → ZH": (ZH, HiggsFactoryDetector(), 5000),
}


def shard(commands: tuple[str, ...], detector: Detector, events: int) -> float | None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shard.root")
        generator = Generator(pythia=commands)
        return simulate_shard(
            generator, detector, seed=1, events=events, path=path
        ).cross_section_pb


def bare_pythia(commands: tuple[str, ...], events: int) -> float:
    pythia = start_pythia(commands, seed=1)
    pythia.init()
    for _ in range(events):
        pythia.next()
    return pythia.infoPython().sigmaGen() * PB_PER_MB


def same_events(ours: float, peers: float) -> None:
    """The estimate of the cross section depends on every hard process that was tried."""
    assert ours == peers, (ours, peers)


def rows():
    for name, (commands, detector, events) in WORK.items():
        yield compare(
            f"Simulate {events:,} events of {name}",
            partial(shard, commands, detector, events),
            "Pythia alone",
            partial(bare_pythia, commands, events),
            agree=same_events,
            rounds=2,
            note="the peer has no read-out, detector, jets or file, so 1× is the limit",
        )
