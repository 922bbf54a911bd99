import pytest

from hcol.errors import InputError
from hcol_holistic.herwig_samples import PROCESSES, HerwigInstallation, copy_events

pyhepmc = pytest.importorskip("pyhepmc", reason="needs the `sim` extra")


def z_pair(number, *fermions):
    event = pyhepmc.GenEvent()
    event.event_number = number
    for fermion in fermions:
        decay = pyhepmc.GenVertex()
        decay.add_particle_in(pyhepmc.GenParticle((0, 0, 0, 90), 23, 2))
        for sign in (1, -1):
            decay.add_particle_out(pyhepmc.GenParticle((sign * 45, 0, 0, 45), sign * fermion, 1))
        event.add_vertex(decay)
    event.cross_section = pyhepmc.GenCrossSection()
    event.cross_section.set_cross_section(1.0, 0.1)
    return event


def test_only_mixed_z_decays_are_copied_and_without_a_cross_section(tmp_path):
    made, kept = tmp_path / "made.hepmc", tmp_path / "kept.hepmc.gz"
    with pyhepmc.open(made, "w") as writer:
        for number, fermions in enumerate([(13, 13), (13, 2), (1, 5), (4, 13), (13, 3)]):
            writer.write(z_pair(number, *fermions))
    assert copy_events(made, kept, PROCESSES["ZZ_mumuqq"], events=2) == 2
    with pyhepmc.open(kept) as reader:
        assert [(e.event_number, e.cross_section) for e in reader] == [(1, None), (3, None)]


def test_a_folder_without_herwig_is_named(tmp_path):
    with pytest.raises(InputError, match="--herwig"):
        HerwigInstallation(tmp_path, tmp_path)
