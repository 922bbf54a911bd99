import gzip
from contextlib import ExitStack

import awkward as ak
import numpy as np
import pytest
import uproot

import hcol
from hcol.errors import InputError
from hcol.simulate.event_files import HepMCSource
from hcol.simulate.settings import Generator, HiggsFactoryDetector
from hcol.simulate.shards import simulate_shard
from tests.simulate.processes import total_mass

pyhepmc = pytest.importorskip("pyhepmc", reason="needs the `sim` extra")

WEIGHTS = [3.0, -1.0, 3.0, 3.0] * 3
LHE_EVENT = """<event>
4 1 {weight} 240 0.0078 0.11
11 -1 0 0 0 0 0 0 120 120 0 0 9
-11 -1 0 0 0 0 0 0 -120 120 0 0 9
1 1 1 2 501 0 120 0 0 120 0 0 9
-1 1 1 2 0 501 -120 0 0 120 0 0 9
</event>
"""
LHE = (
    '<LesHouchesEvents version="1.0">\n<init>\n11 -11 120 120 0 0 0 0 -4 1\n2 0.1 3 1\n</init>\n'
    + "".join(LHE_EVENT.format(weight=weight) for weight in WEIGHTS)
    + "</LesHouchesEvents>\n"
)


def hepmc_text(folder, version="hepmc3", mev=False):
    """A collision at z = 5 mm that gives a muon and a K0S, which decays at x = 30 mm."""
    energy, length = (1000, 0.1) if mev else (1, 1)
    units = (pyhepmc.Units.MEV, pyhepmc.Units.CM) if mev else (pyhepmc.Units.GEV, pyhepmc.Units.MM)

    def particle(pdg, status, *momentum):
        four = energy * np.array([*momentum, np.linalg.norm(momentum)])
        return pyhepmc.GenParticle(four.tolist(), pdg, status)

    with pyhepmc.open(folder / "written", "w", format=version) as writer:
        for number, weight in enumerate(WEIGHTS):
            event = pyhepmc.GenEvent(*units)
            collision = pyhepmc.GenVertex((0, 0, 5 * length, 0))
            decay = pyhepmc.GenVertex((30 * length, 0, 5 * length, 0))
            kaon = particle(310, 2, 20, 0, 0)
            collision.add_particle_in(particle(11, 4, 0, 0, 20))
            collision.add_particle_in(particle(-11, 4, 0, 0, -20))
            collision.add_particle_out(particle(13, 1, -20, 0, 0))
            collision.add_particle_out(kaon)
            decay.add_particle_in(kaon)
            decay.add_particle_out(particle(211, 1, 10, 1, 0))
            decay.add_particle_out(particle(-211, 1, 10, -1, 0))
            event.add_vertex(collision)
            event.add_vertex(decay)
            event.weights = [weight]
            event.cross_section = pyhepmc.GenCrossSection()
            event.cross_section.set_cross_section(10.0 + number, 0.5)
            writer.write(event)
    return (folder / "written").read_text()


def save(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def shard(folder, events=100, **source):
    path = folder / "out" / "events.root"
    detector = HiggsFactoryDetector(tracker={"hadron_efficiency": 1, "lepton_efficiency": 1})
    summary = simulate_shard(Generator(**source), detector, seed=1, events=events, path=path)
    with uproot.open({path: "Events"}) as tree:
        return summary, tree["genWeight"].array().tolist(), hcol.read_particles(path)


def test_lhe_events_are_showered_with_their_weights(tmp_path):
    summary, weights, particles = shard(tmp_path, lhe=save(tmp_path / "a.lhe", LHE))
    assert weights == pytest.approx(WEIGHTS)
    assert summary.events_generated == 12 and summary.cross_section_pb == pytest.approx(2)
    assert ak.min(ak.num(particles)) > 10
    assert np.median(total_mass(particles)) == pytest.approx(240, rel=0.05)
    assert len(shard(tmp_path, events=5, lhe=tmp_path / "a.lhe")[2]) == 5


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
@pytest.mark.parametrize("mev", [False, True])
def test_hepmc_events_in_any_units(tmp_path, version, mev):
    path = save(tmp_path / "a.hepmc", hepmc_text(tmp_path, version, mev))
    summary, weights, particles = shard(tmp_path, hepmc=path)
    assert weights == WEIGHTS
    assert (summary.cross_section_pb, summary.cross_section_error_pb) == (21, 0.5)
    assert particles.charge.tolist() == [[-1, 1, -1]] * 12
    np.testing.assert_allclose(particles.px, [[-20, 10, 10]] * 12, rtol=0.01)
    np.testing.assert_allclose(particles.d0, [[0, 2.985, -2.985]] * 12, atol=0.03)
    np.testing.assert_allclose(particles.dz, 0, atol=0.03)


def test_a_hepmc_vertex_without_a_position_is_where_its_parent_was_born(tmp_path):
    text = hepmc_text(tmp_path)
    lines = [line.split(" @")[0] if line.startswith("V -2") else line for line in text.splitlines()]
    with ExitStack() as cleanup:
        truth = HepMCSource(save(tmp_path / "a.hepmc", "\n".join(lines)), cleanup).take(1)
    assert truth.final.sum() == 3 and not truth.x.any() and not truth.z.any()


@pytest.mark.parametrize("kind", ["lhe", "hepmc"])
def test_files_as_people_save_them(tmp_path, kind):
    text = LHE if kind == "lhe" else hepmc_text(tmp_path)
    expected = shard(tmp_path, **{kind: save(tmp_path / "clean", text)})[2].tolist()
    for name in ("rún 1.txt", "rún 1.gz"):
        path = save(tmp_path / name, "\ufeff" + text.replace("\n", "\r\n"))
        assert shard(tmp_path, **{kind: path})[2].tolist() == expected


@pytest.mark.parametrize("kind", ["lhe", "hepmc"])
@pytest.mark.parametrize("fault", ["absent", "cut", "cut gzip", "foreign", "damaged"])
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, kind, fault):
    text = LHE if kind == "lhe" else hepmc_text(tmp_path)
    path = tmp_path / ("bad.gz" if fault == "cut gzip" else "bad.txt")
    if fault.startswith("cut"):
        whole = save(path, text).read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
    elif fault == "foreign":
        save(path, "not events\n")
    elif fault == "damaged":
        lines = text.splitlines(keepends=True)
        middle = next(i for i in range(len(lines) // 2, len(lines)) if "-11 " in lines[i])
        save(path, "".join(lines[:middle] + lines[middle + 1 :]))
    with pytest.raises(InputError, match=path.name):
        shard(tmp_path, **{kind: path})
    assert not list(tmp_path.glob("out/*"))
