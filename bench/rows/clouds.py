"""Whole events and odd clouds: ParticleNet, `read_particles` and the holistic processor."""

import tempfile
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
from coffea.nanoevents import BaseSchema

import hcol
from bench.peers import particle_net_work as work, weaver_net
from bench.peers.awkward_holistic import AwkwardHolistic
from bench.peers.coffea_runner import under_runner
from bench.rows.generation import ZH
from bench.rows.particle_net import beside_onnxruntime
from bench.timing import alone, compare
from hcol.columns.particles.model import FIELDS, MAX_PARTICLES
from hcol.simulate.settings import Generator, HiggsFactoryDetector
from hcol.simulate.shards import simulate_shard
from hcol_holistic import HolisticProcessor

EVENTS = 10_000
#: Unpadded, weaver's Lite network needs a particle and its seven neighbours.
SIZES = {
    "a single one of 58 particles": [58],
    "8 particles each": [8] * 2000,
    "200 particles each": [200] * 100,
    "2,000 particles each": [2000] * 2,
    "8 to 300 particles": np.random.default_rng(0).geometric(1 / 40, 400).clip(8, 300),
}


def are_probabilities(scores):
    np.testing.assert_allclose(scores.sum(axis=1), 1)


def networks():
    scorer = hcol.Scorer(hcol.ParticleNet.lite(7, 10))
    as_lists = [list(map(ak.to_numpy, own)) for own in work.typical_jets(800)]
    for name, jets in {
        "20,000 jets of one particle": weaver_net.jets([1] * 20_000),
        f"one event of {MAX_PARTICLES:,} particles": weaver_net.jets([MAX_PARTICLES]),
        "800 jets as lists of NumPy arrays": as_lists,
    }.items():
        work_done = f"ParticleNet scoring, Lite, {name}"
        yield alone(work_done, partial(scorer, *jets), check=are_probabilities, rounds=1)
    theirs = weaver_net.weaver_network("Lite", for_inference=True)
    for name, sizes in SIZES.items():
        # The peer is fastest on batches that stay in the cache.
        batch_size = max(1, int(500 / np.mean(sizes)))
        jets = weaver_net.jets(sizes)
        goal = 1 if len(sizes) == 1 else 2
        yield beside_onnxruntime(f"Lite, {name}", theirs, jets, batch_size=batch_size, target=goal)


def same_masses(ours, theirs):
    """The peer sums in float32, which moves a few events into the next bin."""
    ours, theirs = (output["zh"]["mass"].values().cumsum() for output in (ours, theirs))
    assert ours[-1] > EVENTS / 2 and abs(ours - theirs).max() <= 5, abs(ours - theirs).max()


def whole_events(path):
    def with_uproot():
        with uproot.open(path) as file:
            arrays = file["Events"].arrays(filter_name="Particle_*")
        return ak.zip({name: arrays[f"Particle_{name}"] for name in FIELDS})

    def same_particles(ours, theirs):
        assert ak.almost_equal(ours, theirs, atol=1e-6)

    name = f"read_particles, {EVENTS:,} events of e⁺e⁻ → ZH"
    note = "both inflate the same baskets, and that is half of the time"
    ours = partial(hcol.read_particles, path)
    yield compare(name, ours, "uproot", with_uproot, agree=same_particles, target=2, note=note)
    fileset, processor = {"zh": [str(path)]}, HolisticProcessor()
    under_coffea = partial(under_runner, schema=BaseSchema)
    peer = partial(under_coffea, AwkwardHolistic(), fileset)
    for way, ours in {
        "hcol.run": lambda: hcol.run(processor, fileset).output,
        "coffea's Runner": partial(under_coffea, processor, fileset),
    }.items():
        name = f"HolisticProcessor under {way}, {EVENTS:,} events"
        note = "reading takes most of the time, and hcol also reads d0 and dz, to check them"
        peers = "coffea and awkward"
        yield compare(name, ours, peers, peer, agree=same_masses, target=2, note=note)


def rows():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "zh.root")
        generator = Generator(pythia=(*ZH, "23:onMode = off", "23:onIfAny = 13"))
        simulate_shard(generator, HiggsFactoryDetector(), seed=1, events=EVENTS, path=path)
        yield from whole_events(path)
    yield from networks()
