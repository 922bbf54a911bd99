import re
from contextlib import ExitStack

import awkward as ak
import numpy as np
import pytest
from pydantic import ValidationError

from hcol.columns.pdg import charge_of
from hcol.columns.records import Records
from hcol.errors import InputError
from hcol.simulate import pythia as pythia_module
from hcol.simulate.pythia import PythiaSource, give_command, start_pythia
from hcol.simulate.settings import Generator, HiggsFactoryDetector
from tests.simulate.processes import (
    DRELL_YAN,
    LEPTONS,
    QUARKS,
    Z_PAIRS,
    Z_TO_QUARKS_OR_MUONS,
    higgs_strahlung,
    total_mass,
)

PARTONS_ONLY = ("HadronLevel:all = off",)


@pytest.fixture(scope="module")
def pythia():
    return start_pythia((), seed=1)


def generate(events, **settings):
    """The final particles, and the cross section."""
    source = PythiaSource(Generator(**settings), 1, ExitStack())
    truth = source.take(events)
    names = ("pdg", "final", "px", "py", "pz", "energy")
    entries = Records(truth.offsets, {name: getattr(truth, name) for name in names}).to_awkward()
    return entries[entries.final], source.cross_section()[0]


def hard_muons(particles):
    return particles[(abs(particles.pdg) == 13) & (particles.energy > 10)]


@pytest.mark.parametrize(
    "line",
    [
        "HiggsSM:gg2HH = on",
        "HiggsSM:gg2H = onn",
        "HiggsSM:gg2H",
        "Beams:eCM = 13 TeV",
        "Beams:eCM = 13,000",
        "Beams:idA = 11.5",
        "Tune:pp = 99",
        "23:onMode = of",
        "23:onIfAny = 11, 13",
        "25:m0 = 125GeV",
        "999888:onMode = off",
        "Random:seed = 5",
        "Beams::LHEF = events.lhe",
        "Init:plugins = {libmine.so::Hooks}",
        "Init::plugins+= {libmine.so::Hooks}",
        "HiggsSM:gg2H = on\nBeams:eCM = 100",
    ],
)
def test_a_bad_command_is_named(pythia, line):
    with pytest.raises(InputError, match=re.escape(repr(line))):
        give_command(pythia, line)


@pytest.mark.parametrize(
    "line", ["Beams:eCM=91", " beams:ecm 9.1E1 ", "Beams:eCM = 91. ! the Z pole\r\n"]
)
def test_commands_as_people_type_them(pythia, line):
    for given in ("Beams:eCM = 100", "", "! a comment", "HiggsSM:ff2Hff(t:WW) = On", line):
        give_command(pythia, given)
    assert pythia.parm("Beams:eCM") == 91


def test_commands_without_a_process_are_refused():
    with pytest.raises(InputError, match=r"cannot start.*Beams:eCM"):
        generate(1, pythia=LEPTONS)


def test_charges_agree_with_pythias_table(pythia):
    table, codes = pythia.particleData, [11]
    while following := table.nextId(codes[-1]):
        codes.append(following)
    codes = [code for code in codes if table.isHadron(code) or code <= 16 or code > 10**9]
    codes += [22, 23, 24, *(-code for code in codes if table.isParticle(-code))]
    assert len(codes) > 500
    assert charge_of(np.array(codes)).tolist() == [table.charge(code) for code in codes]


def test_mixed_decays_and_their_cross_section():
    commands = (*Z_PAIRS, *Z_TO_QUARKS_OR_MUONS, *PARTONS_ONLY)
    particles, mixed = generate(
        300, pythia=commands, require=[{"of": 23, "to": [13]}, {"of": 23, "to": QUARKS}]
    )
    assert np.mean(ak.num(hard_muons(particles)) == 2) > 0.95
    _, unfiltered = generate(300, pythia=commands)
    muons = 0.0336 / (0.0336 + 0.698)
    assert mixed / unfiltered == pytest.approx(2 * muons * (1 - muons), rel=0.2)


def test_muons_come_from_the_z_beside_the_higgs():
    particles, _ = generate(
        60,
        pythia=(*higgs_strahlung("23 23", "1 2 3 4 5 13"), *PARTONS_ONLY),
        require=[
            {"of": 23, "to": [13], "parent": 0},
            {"of": 23, "to": QUARKS, "parent": 25, "count": 2},
        ],
    )
    rest = particles[(abs(particles.pdg) < 6) | (particles.pdg == 21)]
    assert np.mean(abs(total_mass(rest) - 125) < 1) > 0.85


def test_lepton_filter_keeps_the_selected_cross_section():
    def selected(particles):
        muons = hard_muons(particles)
        pt = np.hypot(muons.px, muons.py)
        muons = muons[(pt > 20) & (abs(np.arcsinh(muons.pz / pt)) < 2.4)]
        return np.mean((ak.num(muons) == 2) & (abs(total_mass(muons) - 130) < 20))

    commands = (*DRELL_YAN, *PARTONS_ONLY)
    cuts = {"pdg": 13, "min_pt": 20, "max_eta": 2.4, "pair_mass": (110, 150)}
    filtered, filtered_pb = generate(400, pythia=commands, lepton_filter=cuts)
    everything, total_pb = generate(1500, pythia=commands)
    assert selected(filtered) > 0.99
    assert filtered_pb == pytest.approx(selected(everything) * total_pb, rel=0.15)


def test_a_demand_that_nothing_meets_is_an_error(monkeypatch):
    monkeypatch.setattr(pythia_module, "_MAX_VETOES", 100)
    with pytest.raises(InputError, match="`require`"):
        generate(1, pythia=Z_PAIRS, require=[{"of": 25, "to": [5]}])


@pytest.mark.parametrize("settings", [{}, {"hepmc": "a.hepmc", "lhe": "a.lhe"}])
def test_a_generator_has_exactly_one_source(settings):
    with pytest.raises(ValidationError):
        Generator(**settings)


def test_one_changed_setting_keeps_the_other_higgs_factory_defaults():
    detector = HiggsFactoryDetector(impact={"constant": 0.003})
    assert (detector.impact.constant, detector.impact.scattering) == (0.003, 0.01)
    assert HiggsFactoryDetector(**detector.model_dump()) == detector
